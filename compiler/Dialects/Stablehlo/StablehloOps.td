//===- StablehloOps.td - The core of StableHLO ----------------------------===//
// The core is the set of ops that have kernels, and that every pass after
// `check-core` handles. Where the specification allows more than those passes
// meet, the description says so under "In the core". V1, V2... are the rules
// that an op's verifier checks, and that its errors cite.

include "compiler/Dialects/Stablehlo/StablehloBase.td"

def ConstantOp : Stablehlo_Op<"constant",
    [ConstantLike, AllTypesMatch<["value", "result"]>]> {
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
}

def IotaOp : Stablehlo_CheckedOp<"iota"> {
  let description = "V1: `iota_dimension` is a dimension of the result.";
  let arguments = (ins IntAttr:$iota_dimension);
  let results = (outs NumberTensor:$result);
  let assemblyFormat = "`dim` `=` $iota_dimension attr-dict `:` type($result)";
}

// Elementwise ops

def CbrtOp : Stablehlo_UnaryOp<"cbrt", InexactTensor>;
def CeilOp : Stablehlo_UnaryOp<"ceil", FloatTensor>;
def ClzOp : Stablehlo_UnaryOp<"count_leading_zeros", IntTensor>;
def CosineOp : Stablehlo_UnaryOp<"cosine", InexactTensor>;
def ExpOp : Stablehlo_UnaryOp<"exponential", InexactTensor>;
def Expm1Op : Stablehlo_UnaryOp<"exponential_minus_one", InexactTensor>;
def FloorOp : Stablehlo_UnaryOp<"floor", FloatTensor>;
def LogOp : Stablehlo_UnaryOp<"log", InexactTensor>;
def Log1pOp : Stablehlo_UnaryOp<"log_plus_one", InexactTensor>;
def LogisticOp : Stablehlo_UnaryOp<"logistic", InexactTensor>;
def NegOp : Stablehlo_UnaryOp<"negate", NumberTensor>;
def NotOp : Stablehlo_UnaryOp<"not", BitsTensor>;
def PopulationCountOp : Stablehlo_UnaryOp<"popcnt", IntTensor>;
def RoundOp : Stablehlo_UnaryOp<"round_nearest_afz", FloatTensor>;
def RoundNearestEvenOp : Stablehlo_UnaryOp<"round_nearest_even", FloatTensor>;
def RsqrtOp : Stablehlo_UnaryOp<"rsqrt", InexactTensor>;
def SignOp : Stablehlo_UnaryOp<"sign", NumberTensor>;
def SineOp : Stablehlo_UnaryOp<"sine", InexactTensor>;
def SqrtOp : Stablehlo_UnaryOp<"sqrt", InexactTensor>;
def TanOp : Stablehlo_UnaryOp<"tan", InexactTensor>;
def TanhOp : Stablehlo_UnaryOp<"tanh", InexactTensor>;

def AddOp : Stablehlo_BinaryOp<"add", Tensor>;
def AndOp : Stablehlo_BinaryOp<"and", BitsTensor>;
def Atan2Op : Stablehlo_BinaryOp<"atan2", InexactTensor>;
def DivOp : Stablehlo_BinaryOp<"divide", NumberTensor>;
def MaxOp : Stablehlo_BinaryOp<"maximum", Tensor>;
def MinOp : Stablehlo_BinaryOp<"minimum", Tensor>;
def MulOp : Stablehlo_BinaryOp<"multiply", Tensor>;
def OrOp : Stablehlo_BinaryOp<"or", BitsTensor>;
def PowOp : Stablehlo_BinaryOp<"power", NumberTensor>;
def RemOp : Stablehlo_BinaryOp<"remainder", NumberTensor>;
def ShiftLeftOp : Stablehlo_BinaryOp<"shift_left", IntTensor>;
def ShiftRightArithmeticOp
    : Stablehlo_BinaryOp<"shift_right_arithmetic", IntTensor>;
def ShiftRightLogicalOp : Stablehlo_BinaryOp<"shift_right_logical", IntTensor>;
def SubtractOp : Stablehlo_BinaryOp<"subtract", NumberTensor>;
def XorOp : Stablehlo_BinaryOp<"xor", BitsTensor>;

def AbsOp : Stablehlo_PlainOp<"abs", [Elementwise]> {
  let description = "V1: the result has the type of the operand's real part.";
  let arguments = (ins NumberTensor:$operand);
  let results = (outs NumberTensor:$result);
  let builders = [OpBuilder<(ins "Value":$operand), [{
    build($_builder, $_state, getPartType(typeOf(operand)), operand);
  }]>];
  let hasVerifier = 1;
}

def IsFiniteOp : Stablehlo_PlainOp<"is_finite", [Elementwise]> {
  let arguments = (ins FloatTensor:$operand);
  let results = (outs BoolTensor:$result);
}

def ConvertOp : Stablehlo_PlainOp<"convert", [Elementwise]> {
  let arguments = (ins Tensor:$operand);
  let builders = [OpBuilder<(ins "Value":$operand, "Type":$elementType), [{
    build($_builder, $_state, typeOf(operand).clone(elementType), operand);
  }]>];
}

def BitcastConvertOp : Stablehlo_PlainOp<"bitcast_convert", [Elementwise]> {
  let description = [{
    V1: the shapes are equal, but for a last dimension of the narrower type
    that makes up one element of the wider.
    In the core the widths are equal.
  }];
  let arguments = (ins Tensor:$operand);
  let hasVerifier = 1;
}

def ReducePrecisionOp : Stablehlo_Op<"reduce_precision",
    [Elementwise, SameOperandsAndResultType]> {
  let arguments = (ins FloatTensor:$operand,
      ConfinedAttr<I32Attr, [IntPositive]>:$exponent_bits,
      ConfinedAttr<I32Attr, [IntNonNegative]>:$mantissa_bits);
  let results = (outs FloatTensor:$result);
  let assemblyFormat = [{
    $operand `,` `format` `=` custom<FloatFormat>($exponent_bits, $mantissa_bits)
    attr-dict `:` type($result)
  }];
}

def CompareOp : Stablehlo_CheckedOp<"compare",
    [Elementwise, AllTypesMatch<["lhs", "rhs"]>]> {
  let description = [{
    V1: `compare_type` agrees with the element type, or is TOTALORDER for
    floats. So only TOTALORDER changes the result.
  }];
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
                       ComparisonDirectionAttr:$comparison_direction,
                       OptionalAttr<ComparisonTypeAttr>:$compare_type);
  let results = (outs BoolTensor:$result);
  let builders = [OpBuilder<(ins "Value":$lhs, "Value":$rhs,
                                 "ComparisonDirection":$direction), [{
    build($_builder, $_state, typeOf(lhs).clone($_builder.getI1Type()), lhs,
          rhs, direction, ComparisonTypeAttr());
  }]>];
  let assemblyFormat = Typed<
      "$comparison_direction `,` $lhs `,` $rhs (`,` $compare_type^)?">.format;
}

def SelectOp : Stablehlo_CheckedOp<"select",
    [Elementwise, AllTypesMatch<["on_true", "on_false", "result"]>]> {
  let description = [{
    V1: `pred` is a scalar or has the result's shape. In the core it has the
    result's shape.
  }];
  let arguments = (ins BoolTensor:$pred, Tensor:$on_true, Tensor:$on_false);
  let hasCustomAssemblyFormat = 1;
}

// Data movement

class Stablehlo_MoveOp<string mnemonic, string format, list<Trait> traits = []>
    : Stablehlo_CheckedOp<mnemonic, traits> {
  let assemblyFormat = Typed<format>.format;
}

def BroadcastInDimOp : Stablehlo_MoveOp<"broadcast_in_dim",
    "$operand `,` `dims` `=` $broadcast_dimensions",
    [SameOperandsAndResultElementType]> {
  let description = [{
    V1: each dimension of the operand names a distinct one of the result.
    V2: the operand's size there is the result's, or 1.
  }];
  let arguments = (ins Tensor:$operand, IntsAttr:$broadcast_dimensions);
}

def ReshapeOp : Stablehlo_MoveOp<"reshape", "$operand",
    [SameOperandsAndResultElementType]> {
  let description = "V1: the number of elements stays the same.";
  let arguments = (ins Tensor:$operand);
}

def TransposeOp : Stablehlo_MoveOp<"transpose",
    "$operand `,` `dims` `=` $permutation"> {
  let description = [{
    V1: `permutation` names each dimension once.
    V2: the result's dimension `d` is the operand's `permutation[d]`.
  }];
  let arguments = (ins Tensor:$operand, IntsAttr:$permutation);
  let builders = [OpBuilder<(ins "Value":$operand,
                                 "ArrayRef<int64_t>":$permutation), [{
    Type type = typeOf(operand).clone(pick(shapeOf(operand), permutation));
    build($_builder, $_state, type, operand, permutation);
  }]>];
}

def SliceOp : Stablehlo_MoveOp<"slice",
    "$operand custom<Ranges>($start_indices, $limit_indices, $strides)"> {
  let description = [{
    V1: each dimension has a range inside it, with a positive stride.
    V2: the result holds the elements in the ranges.
  }];
  let arguments = (ins Tensor:$operand, IntsAttr:$start_indices,
                       IntsAttr:$limit_indices, IntsAttr:$strides);
  let builders = [OpBuilder<(ins "Value":$operand, "ArrayRef<int64_t>":$starts,
      "ArrayRef<int64_t>":$limits, "ArrayRef<int64_t>":$strides), [{
    Type type = typeOf(operand).clone(getSlicedShape(starts, limits, strides));
    build($_builder, $_state, type, operand, starts, limits, strides);
  }]>];
}

def ReverseOp : Stablehlo_CheckedOp<"reverse", [SameOperandsAndResultType]> {
  let description = "V1: `dimensions` are distinct dimensions of the operand.";
  let arguments = (ins Tensor:$operand, IntsAttr:$dimensions);
  let assemblyFormat =
      "$operand `,` `dims` `=` $dimensions attr-dict `:` type($result)";
}

def PadOp : Stablehlo_MoveOp<"pad", [{
    $operand `,` $padding_value `,` `low` `=` $edge_padding_low `,`
    `high` `=` $edge_padding_high `,` `interior` `=` $interior_padding }],
    [SameOperandsAndResultElementType]> {
  let description = [{
    V1: each dimension has three amounts; only those at the edges may be
    negative.
    V2: the result has the padded shape.
  }];
  let arguments = (ins Tensor:$operand, ScalarTensor:$padding_value,
      IntsAttr:$edge_padding_low, IntsAttr:$edge_padding_high,
      IntsAttr:$interior_padding);
  let builders = [OpBuilder<(ins "Value":$operand, "Value":$paddingValue,
      "ArrayRef<int64_t>":$low, "ArrayRef<int64_t>":$high,
      "ArrayRef<int64_t>":$interior), [{
    Type type = typeOf(operand).clone(
        getPaddedShape(shapeOf(operand), low, high, interior));
    build($_builder, $_state, type, operand, paddingValue, low, high, interior);
  }]>];
}

def ConcatenateOp : Stablehlo_MoveOp<"concatenate",
    "custom<OperandsThenComma>($inputs) `dim` `=` $dimension"> {
  let description = [{
    V1: there is an input, and `dimension` is one of its dimensions.
    V2: the inputs differ only in their size along `dimension`.
    V3: along `dimension`, the result's size is the sum of the inputs' sizes.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, IntAttr:$dimension);
  let builders = [OpBuilder<(ins "ValueRange":$inputs, "int64_t":$dimension), [{
    Type type = typeOf(inputs[0]).clone(getConcatenatedShape(inputs, dimension));
    build($_builder, $_state, type, inputs, dimension);
  }]>];
}

def DynamicSliceOp : Stablehlo_MoveOp<"dynamic_slice", [{
    $operand `,` custom<OperandsThenComma>($start_indices)
    `sizes` `=` $slice_sizes }]> {
  let description = [{
    V1: each dimension has a start index, and all are of one type.
    V2: the slice fits in the operand.
    V3: the result has the shape `slice_sizes`.
  }];
  let arguments = (ins Tensor:$operand, Variadic<IntScalarTensor>:$start_indices,
                       IntsAttr:$slice_sizes);
  let builders = [OpBuilder<(ins "Value":$operand, "ValueRange":$starts,
                                 "ArrayRef<int64_t>":$sizes), [{
    build($_builder, $_state, typeOf(operand).clone(sizes), operand, starts,
          sizes);
  }]>];
}

def DynamicUpdateSliceOp : Stablehlo_MoveOp<"dynamic_update_slice", "operands",
    [AllTypesMatch<["operand", "result"]>,
     AllElementTypesMatch<["operand", "update"]>]> {
  let description = [{
    V1: each dimension has a start index, and all are of one type.
    V2: the update fits in the operand.
  }];
  let arguments = (ins Tensor:$operand, Tensor:$update,
                       Variadic<IntScalarTensor>:$start_indices);
}

def GatherOp : Stablehlo_CheckedOp<"gather"> {
  let description = [{
    V1: each dimension of the operand is one of: offset, collapsed, batching.
    V2: the index vector names distinct, non-batching operand dimensions.
    V3: batching dimensions pair up with those of the indices, size for size.
    V4: the slice fits, and has size 1 where it is collapsed or batched.
    V5: the result interleaves the slice with the indices' other dimensions.
  }];
  let arguments = (ins Tensor:$operand, IntTensor:$start_indices,
      GatherDimensionNumbersAttr:$dimension_numbers, IntsAttr:$slice_sizes,
      FlagAttr:$indices_are_sorted);
}

def ScatterOp : Stablehlo_ScalarBodyOp<"scatter", [SameVariadicOperandSize]> {
  let description = [{
    V1 to V3: as for gather, with inserted dimensions for collapsed ones.
    V4: the inputs have one shape, and each has an update of its element type.
    V5: updates interleave a window that fits with the indices' other
    dimensions.
    V6: the body combines two scalars for each input, and gives the results
    their element types. In the core these are the inputs' too.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, IntTensor:$scatter_indices,
      Variadic<Tensor>:$updates,
      ScatterDimensionNumbersAttr:$scatter_dimension_numbers,
      FlagAttr:$indices_are_sorted, FlagAttr:$unique_indices);
  let results = (outs Variadic<Tensor>:$results);
  let regions = (region SizedRegion<1>:$update_computation);
}

// Reductions and contractions

def ReduceOp : Stablehlo_ScalarBodyOp<"reduce", [SameVariadicOperandSize]> {
  let description = [{
    V1: the inputs have one shape, and each an initial value of its type.
    V2: the body combines two scalars for each input, and gives the results
    their element types. In the core these are the inputs' too.
    V3: `dimensions` are distinct dimensions of the inputs.
    V4: the results have the other dimensions.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs,
      Variadic<ScalarTensor>:$init_values, IntsAttr:$dimensions);
  let results = (outs Variadic<Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let builders = [OpBuilder<(ins "ValueRange":$inputs, "ValueRange":$initValues,
                                 "ArrayRef<int64_t>":$dimensions), [{
    SmallVector<Type> types;
    for (Value x : inputs)
      types.push_back(typeOf(x).clone(dropDims(shapeOf(x), dimensions)));
    build($_builder, $_state, types, inputs, initValues, dimensions);
  }]>];
  let hasCustomAssemblyFormat = 1;
}

// These have an entry for each dimension of the window, also if the attribute
// is absent. In the core no padding is negative and input dilations are 1.
defvar WindowAccessors = [{
  Shape getStrides() { return getWindow(*this).strides; }
  Shape getDilations() { return getWindow(*this).dilations; }
  Shape getLowPadding() { return getWindow(*this).low; }
  Shape getHighPadding() { return getWindow(*this).high; }
}];

def ReduceWindowOp : Stablehlo_ScalarBodyOp<"reduce_window",
    [SameVariadicOperandSize]> {
  let description = [{
    V1, V2: as for reduce.
    V3: each dimension has a positive size, stride and dilations, and two pads.
    V4: the results have one element for each position of the window.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs,
      Variadic<ScalarTensor>:$init_values, IntsAttr:$window_dimensions,
      OptionalAttr<IntsAttr>:$window_strides,
      OptionalAttr<IntsAttr>:$base_dilations,
      OptionalAttr<IntsAttr>:$window_dilations,
      OptionalAttr<I64ElementsAttr>:$padding);
  let results = (outs Variadic<Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let extraClassDeclaration = WindowAccessors;
}

def SortOp : Stablehlo_ScalarBodyOp<"sort"> {
  let description = [{
    V1: the inputs have one shape, and the results have their types.
    V2: `dimension` is a dimension of the inputs; in the core, not negative.
    V3: the comparator takes two scalars for each input, and gives a boolean.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs,
      DefaultValuedOptionalAttr<IntAttr, "-1">:$dimension, FlagAttr:$is_stable);
  let results = (outs Variadic<Tensor>:$results);
  let regions = (region SizedRegion<1>:$comparator);
}

def DotGeneralOp : Stablehlo_CheckedOp<"dot_general"> {
  let description = [{
    V1: on each side, batching and contracting dimensions are distinct.
    V2: those dimensions have the same sizes on both sides.
    V3: the result has the batch, then the free dimensions of `lhs` and `rhs`.
    In the core both operands have one element type. The result may have another.
  }];
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
                       DotDimensionNumbersAttr:$dot_dimension_numbers);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` custom<DotDimensions>($dot_dimension_numbers, attr-dict)
    `:` functional-type(operands, results)
  }];
}

def ConvolutionOp : Stablehlo_CheckedOp<"convolution"> {
  let description = [{
    V1: the dimension numbers name each dimension of each tensor once.
    V2: at most one group count exceeds 1, and each divides what it groups.
    V3: each spatial dimension has a positive stride and dilations, and two
    pads.
    V4: the result has one element for each position of the window.
    In the core `batch_group_count` is 1, no window is reversed, and both
    operands have one element type. The result may have another.
  }];
  let arguments = (ins Tensor:$lhs, Tensor:$rhs,
      OptionalAttr<IntsAttr>:$window_strides,
      OptionalAttr<I64ElementsAttr>:$padding,
      OptionalAttr<IntsAttr>:$lhs_dilation,
      OptionalAttr<IntsAttr>:$rhs_dilation,
      OptionalAttr<DenseBoolArrayAttr>:$window_reversal,
      ConvDimensionNumbersAttr:$dimension_numbers,
      IntAttr:$feature_group_count, IntAttr:$batch_group_count);
  let assemblyFormat = [{
    `(` operands `)` `dim_numbers` `=` custom<ConvDimensions>($dimension_numbers)
    `,` `window` `=` custom<Window>($window_strides, $padding, $lhs_dilation,
                                    $rhs_dilation, $window_reversal)
    attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = WindowAccessors;
}

// Control flow

def WhileOp : Stablehlo_Op<"while", [AllTypesMatch<["inits", "results"]>]> {
  let description = [{
    V1: `cond` takes the carried values and gives a boolean.
    V2: `body` takes and gives the carried values.
  }];
  let arguments = (ins Variadic<TensorOrTuple>:$inits);
  let results = (outs Variadic<TensorOrTuple>:$results);
  let regions = (region SizedRegion<1>:$cond, SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
}

def CaseOp : Stablehlo_Op<"case"> {
  let description = [{
    An index out of range selects the last branch.
    V1: there is a branch, and each takes nothing and gives the results.
  }];
  let arguments = (ins 0DTensorOf<[I32]>:$index);
  let results = (outs Variadic<TensorOrTuple>:$results);
  let regions = (region VariadicRegion<SizedRegion<1>>:$branches);
  let hasRegionVerifier = 1;
}

def ReturnOp : Stablehlo_Op<"return", [Terminator]> {
  let arguments = (ins Variadic<TensorOrTuple>:$values);
  let results = (outs);
  let assemblyFormat = "$values attr-dict (`:` type($values)^)?";
}
