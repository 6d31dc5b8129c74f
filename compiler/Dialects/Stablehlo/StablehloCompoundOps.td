//===- StablehloCompoundOps.td - StableHLO beyond the core ----------------===//
// The import passes and `decompose` rewrite these ops into core ops, so no
// later pass knows of them.

include "compiler/Dialects/Stablehlo/StablehloBase.td"

def IntVector : 1DTensorOf<[WideInteger]>;

// Calls, branches and tuples

def CompositeOp : Stablehlo_Op<"composite"> {
  let arguments = (ins Variadic<TensorOrTuple>:$inputs, StrAttr:$name,
      OptionalAttr<DictionaryAttr>:$composite_attributes,
      FlatSymbolRefAttr:$decomposition);
  let results = (outs Variadic<TensorOrTuple>:$results);
  let regions = (region VariadicRegion<AnyRegion>:$bodies);
  let assemblyFormat = Typed<"$name $inputs (` ` `(` $bodies^ `)`)?">.format;
}

def CustomCallOp : Op<Stablehlo_Dialect, "custom_call"> {
  let arguments = (ins Variadic<TensorOrTuple>:$inputs,
                       SymbolNameAttr:$call_target_name);
  let results = (outs Variadic<TensorOrTuple>:$results);
  let assemblyFormat = Typed<"$call_target_name `(` $inputs `)`">.format;
}

def IfOp : Stablehlo_Op<"if"> {
  let description = "V1: each branch takes nothing and gives the results.";
  let arguments = (ins 0DTensorOf<[I1]>:$pred);
  let results = (outs Variadic<TensorOrTuple>:$results);
  let regions = (region SizedRegion<1>:$true_branch,
                        SizedRegion<1>:$false_branch);
  let hasRegionVerifier = 1;
}

def OptimizationBarrierOp : Stablehlo_Op<"optimization_barrier",
    [AllTypesMatch<["inputs", "results"]>]> {
  let arguments = (ins Variadic<TensorOrTuple>:$inputs);
  let results = (outs Variadic<TensorOrTuple>:$results);
  let assemblyFormat = "attr-dict ($inputs^ `:` type($inputs)):(`(` `)`)?";
}

def TupleOp : Stablehlo_Op<"tuple", [TypesMatchWith<
    "the result holds the inputs", "result", "inputs",
    "llvm::cast<TupleType>($_self).getTypes()", "llvm::equal">]> {
  let arguments = (ins Variadic<TensorOrTuple>:$inputs);
  let results = (outs AnyTuple:$result);
  let assemblyFormat = "$inputs attr-dict `:` type($result)";
}

def GetTupleElementOp : Stablehlo_CheckedOp<"get_tuple_element"> {
  let description = "V1: the tuple has the result's type at `index`.";
  let arguments = (ins AnyTuple:$operand, I32Attr:$index);
  let results = (outs TensorOrTuple:$result);
  let assemblyFormat = Typed<"$operand `` `[` $index `]`">.format;
}

// Elementwise ops

def ClampOp : Stablehlo_PlainOp<"clamp", [SameOperandsAndResultElementType,
    AllTypesMatch<["operand", "result"]>]> {
  let description = "V1: each bound is a scalar or has the operand's shape.";
  let arguments = (ins Tensor:$min, Tensor:$operand, Tensor:$max);
  let hasVerifier = 1;
}

def ComplexOp : Stablehlo_CheckedOp<"complex",
    [Elementwise, AllTypesMatch<["lhs", "rhs"]>]> {
  let description = "V1: the operands have the type of the result's parts.";
  let arguments = (ins FloatTensor:$lhs, FloatTensor:$rhs);
  let results = (outs ComplexTensor:$result);
  let hasCustomAssemblyFormat = 1;
}

class Stablehlo_PartOp<string mnemonic>
    : Stablehlo_PlainOp<mnemonic, [Elementwise]> {
  let description = "V1: the result has the type of the operand's parts.";
  let arguments = (ins InexactTensor:$operand);
  let results = (outs FloatTensor:$result);
  let hasVerifier = 1;
}
def RealOp : Stablehlo_PartOp<"real">;
def ImagOp : Stablehlo_PartOp<"imag">;

def MapOp : Stablehlo_Op<"map", [SameOperandsAndResultShape]> {
  let description = [{
    V1: the body takes a scalar for each input, and gives one of the result.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, IntsAttr:$dimensions);
  let regions = (region SizedRegion<1>:$computation);
  let hasRegionVerifier = 1;
}

// Shapes
// `resolve-shapes` rewrites the ops up to real_dynamic_slice to a core op,
// whose rules then apply. Results are static, so shape operands are redundant.

def BroadcastOp : Stablehlo_Op<"broadcast"> {
  let arguments = (ins Tensor:$operand, IntsAttr:$broadcast_sizes);
  let assemblyFormat =
      Typed<"$operand `,` `sizes` `=` $broadcast_sizes">.format;
}

def DotOp : Stablehlo_Op<"dot"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs);
  let hasCustomAssemblyFormat = 1;
}

def DynamicBroadcastInDimOp : Stablehlo_Op<"dynamic_broadcast_in_dim"> {
  let arguments = (ins Tensor:$operand, IntTensor:$output_dimensions,
                       IntsAttr:$broadcast_dimensions);
  let assemblyFormat = Typed<[{
    $operand `,` $output_dimensions `,` `dims` `=` $broadcast_dimensions
  }]>.format;
}

def DynamicIotaOp : Stablehlo_Op<"dynamic_iota"> {
  let arguments = (ins IntTensor:$output_shape, IntAttr:$iota_dimension);
  let assemblyFormat =
      Typed<"$output_shape `,` `dim` `=` $iota_dimension">.format;
}

def DynamicReshapeOp : Stablehlo_PlainOp<"dynamic_reshape"> {
  let arguments = (ins Tensor:$operand, IntTensor:$output_shape);
}

def DynamicPadOp : Stablehlo_PlainOp<"dynamic_pad"> {
  let arguments = (ins Tensor:$operand, ScalarTensor:$padding_value,
      IntVector:$edge_padding_low, IntVector:$edge_padding_high,
      IntVector:$interior_padding);
}

def DynamicGatherOp : Stablehlo_Op<"dynamic_gather"> {
  let arguments = (ins Tensor:$operand, IntTensor:$start_indices,
      IntVector:$slice_sizes, GatherDimensionNumbersAttr:$dimension_numbers);
}

def DynamicConvOp : Stablehlo_Op<"dynamic_conv"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, IntTensor:$padding,
      OptionalAttr<IntsAttr>:$window_strides,
      OptionalAttr<IntsAttr>:$lhs_dilation,
      OptionalAttr<IntsAttr>:$rhs_dilation,
      OptionalAttr<DenseBoolArrayAttr>:$window_reversal,
      ConvDimensionNumbersAttr:$dimension_numbers,
      IntAttr:$feature_group_count, IntAttr:$batch_group_count);
}

def RealDynamicSliceOp : Stablehlo_PlainOp<"real_dynamic_slice",
    [AllTypesMatch<["start_indices", "limit_indices", "strides"]>]> {
  let arguments = (ins Tensor:$operand, IntVector:$start_indices,
      IntVector:$limit_indices, IntVector:$strides);
}

def GetDimensionSizeOp : Stablehlo_CheckedOp<"get_dimension_size"> {
  let description = "V1: `dimension` is one of the operand's.";
  let arguments = (ins Tensor:$operand, IntAttr:$dimension);
  let results = (outs 0DTensorOf<[I32]>:$result);
  let assemblyFormat = Typed<"$operand `,` `dim` `=` $dimension">.format;
}

class Stablehlo_IdOp<string mnemonic> : Stablehlo_PlainOp<mnemonic> {
  let results = (outs 0DTensorOf<[UI32]>:$result);
}
def PartitionIdOp : Stablehlo_IdOp<"partition_id">;
def ReplicaIdOp : Stablehlo_IdOp<"replica_id">;

// Algorithms

def SelectAndScatterOp : Stablehlo_ScalarBodyOp<"select_and_scatter",
    [AllElementTypesMatch<["operand", "source", "init_value"]>,
     AllShapesMatch<["operand", "result"]>]> {
  let description = [{
    V1: `select` takes two scalars of the operand and gives a boolean.
    V2: `scatter` combines two scalars, and gives the result its element type.
    V3: each dimension has a positive size and stride, and two pads.
    V4: `source` has one element for each position of the window.
  }];
  let arguments = (ins Tensor:$operand, Tensor:$source,
      ScalarTensor:$init_value, IntsAttr:$window_dimensions,
      OptionalAttr<IntsAttr>:$window_strides,
      OptionalAttr<I64ElementsAttr>:$padding);
  let regions = (region SizedRegion<1>:$select, SizedRegion<1>:$scatter);
}

class Stablehlo_BatchNormOp<string mnemonic>
    : Stablehlo_CheckedOp<mnemonic, [SameOperandsAndResultElementType]> {
  let description = [{
    V1: `feature_index` is a dimension of the operand.
    V2: the first result and `grad_output` have the operand's shape. All else
    has one element for each feature.
  }];
}
defvar BatchNormAttrs = (ins F32Attr:$epsilon, IntAttr:$feature_index);

def BatchNormInferenceOp : Stablehlo_BatchNormOp<"batch_norm_inference"> {
  let arguments = !con((ins FloatTensor:$operand, FloatTensor:$scale,
      FloatTensor:$offset, FloatTensor:$mean, FloatTensor:$variance),
      BatchNormAttrs);
  let results = (outs FloatTensor:$result);
}

def BatchNormTrainingOp : Stablehlo_BatchNormOp<"batch_norm_training"> {
  let arguments = !con((ins FloatTensor:$operand, FloatTensor:$scale,
      FloatTensor:$offset), BatchNormAttrs);
  let results = (outs FloatTensor:$output, FloatTensor:$batch_mean,
                      FloatTensor:$batch_var);
}

def BatchNormGradOp : Stablehlo_BatchNormOp<"batch_norm_grad"> {
  let arguments = !con((ins FloatTensor:$operand, FloatTensor:$scale,
      FloatTensor:$mean, FloatTensor:$variance, FloatTensor:$grad_output),
      BatchNormAttrs);
  let results = (outs FloatTensor:$grad_operand, FloatTensor:$grad_scale,
                      FloatTensor:$grad_offset);
}

def CholeskyOp : Stablehlo_CheckedOp<"cholesky", [SameOperandsAndResultType]> {
  let description = "V1: the last two dimensions are equal.";
  let arguments = (ins InexactTensor:$a, FlagAttr:$lower);
  let results = (outs InexactTensor:$result);
  let assemblyFormat =
      "$a (`,` `lower` `=` $lower^)? attr-dict `:` type($result)";
}

def TriangularSolveOp : Stablehlo_CheckedOp<"triangular_solve",
    [SameOperandsAndResultElementType, AllTypesMatch<["b", "result"]>]> {
  let description = [{
    V1: the last two dimensions of `a` are equal.
    V2: `b` has the same batch, and can be multiplied by `a` on the given side.
  }];
  let arguments = (ins InexactTensor:$a, InexactTensor:$b, BoolAttr:$left_side,
      BoolAttr:$lower, BoolAttr:$unit_diagonal, TransposeAttr:$transpose_a);
  let results = (outs InexactTensor:$result);
}

def FftOp : Stablehlo_CheckedOp<"fft"> {
  let description = [{
    V1: `fft_length` has one to three entries, and no more than the rank.
    V2: the signal ends in `fft_length`, and is real only for RFFT and IRFFT.
    V3: the spectrum is complex. A real signal's has `n / 2 + 1` in place of the
    last length `n`.
  }];
  let arguments = (ins InexactTensor:$operand, FftTypeAttr:$fft_type,
                       IntsAttr:$fft_length);
  let results = (outs InexactTensor:$result);
  let assemblyFormat = Typed<[{
    $operand `,` `type` `=` $fft_type `,` `length` `=` $fft_length
  }]>.format;
}

def RngBitGeneratorOp : Stablehlo_CheckedOp<"rng_bit_generator",
    [AllTypesMatch<["initial_state", "output_state"]>]> {
  let description = "V1: the state has two words, or for Philox two or three.";
  let arguments = (ins RngAlgorithmAttr:$rng_algorithm,
                       1DTensorOf<[UI64]>:$initial_state);
  let results = (outs Tensor:$output_state,
                      StaticShapeTensorOf<[WideInteger, AnyFloat]>:$output);
  let assemblyFormat =
      Typed<"$initial_state `,` `algorithm` `=` $rng_algorithm">.format;
}

def RngOp : Stablehlo_CheckedOp<"rng",
    [AllElementTypesMatch<["a", "b", "result"]>]> {
  let description = "V1: the distribution is UNIFORM, or for floats NORMAL.";
  let arguments = (ins 0DTensorOf<[AnyInteger, AnyFloat]>:$a, ScalarTensor:$b,
                       IntVector:$shape, RngDistributionAttr:$rng_distribution);
  let assemblyFormat = Typed<
      "$a `,` $b `,` $shape `,` `distribution` `=` $rng_distribution">.format;
}
