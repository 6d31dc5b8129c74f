//===- StablehloBase.td - Types, attributes and kinds of StableHLO ops ----===//

include "compiler/Dialects/Stablehlo/Constraints.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

def Stablehlo_Dialect : Dialect {
  let name = "stablehlo";
  let cppNamespace = "::weir::stablehlo";
  let summary = "StableHLO, as its specification defines it, for static shapes";
  let extraClassDeclaration = [{
    /// Attributes that only the importer reads, or that cannot change a result,
    /// such as precisions and layouts, are kept as opaque text.
    mlir::Attribute parseAttribute(mlir::DialectAsmParser &parser,
                                   mlir::Type type) const override;
    void printAttribute(mlir::Attribute attr,
                        mlir::DialectAsmPrinter &printer) const override;
    /// Tokens, and ops that Weir lacks, are parsed so that they can be refused
    /// by name.
    mlir::Type parseType(mlir::DialectAsmParser &parser) const override;
    std::optional<ParseOpHook>
    getParseOperationHook(llvm::StringRef name) const override;

  private:
    void addCompoundOps();
  }];
}

// Attributes

class Stablehlo_Enum<string name, list<string> cases>
    : I32EnumAttr<name, name, !foreach(i, !range(cases),
                                       I32EnumAttrCase<cases[i], i>)> {
  let cppNamespace = "::weir::stablehlo";
  let genSpecializedAttr = 0;
}

def ComparisonDirection : Stablehlo_Enum<"ComparisonDirection",
    ["EQ", "NE", "GE", "GT", "LE", "LT"]>;
def ComparisonType : Stablehlo_Enum<"ComparisonType",
    ["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]>;
def FftType : Stablehlo_Enum<"FftType", ["FFT", "IFFT", "RFFT", "IRFFT"]>;
def RngAlgorithm : Stablehlo_Enum<"RngAlgorithm",
    ["DEFAULT", "THREE_FRY", "PHILOX"]>;
def RngDistribution : Stablehlo_Enum<"RngDistribution", ["UNIFORM", "NORMAL"]>;
def Transpose : Stablehlo_Enum<"Transpose",
    ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]>;

def ComparisonDirectionAttr
    : EnumAttr<Stablehlo_Dialect, ComparisonDirection, "comparison_direction">;
def ComparisonTypeAttr
    : EnumAttr<Stablehlo_Dialect, ComparisonType, "comparison_type">;
def FftTypeAttr : EnumAttr<Stablehlo_Dialect, FftType, "fft_type">;
def RngAlgorithmAttr
    : EnumAttr<Stablehlo_Dialect, RngAlgorithm, "rng_algorithm">;
def RngDistributionAttr
    : EnumAttr<Stablehlo_Dialect, RngDistribution, "rng_distribution">;
def TransposeAttr : EnumAttr<Stablehlo_Dialect, Transpose, "transpose">;

def Dims : OptionalArrayRefParameter<"int64_t"> {
  let parser = "parseIntegers($_parser)";
  let printer = "$_printer << '[' << $_self << ']'";
}
def Dim : DefaultValuedParameter<"int64_t", "0">;

class Stablehlo_Dimensions<string name, string keyword>
    : AttrDef<Stablehlo_Dialect, name> {
  let mnemonic = keyword;
  let assemblyFormat = "`<` struct(params) `>`";
}

def DotDimensionNumbersAttr
    : Stablehlo_Dimensions<"DotDimensionNumbers", "dot"> {
  let parameters = (ins Dims:$lhs_batching_dimensions,
                        Dims:$rhs_batching_dimensions,
                        Dims:$lhs_contracting_dimensions,
                        Dims:$rhs_contracting_dimensions);
}

def GatherDimensionNumbersAttr
    : Stablehlo_Dimensions<"GatherDimensionNumbers", "gather"> {
  let parameters = (ins Dims:$offset_dims, Dims:$collapsed_slice_dims,
                        Dims:$operand_batching_dims,
                        Dims:$start_indices_batching_dims,
                        Dims:$start_index_map, Dim:$index_vector_dim);
}

def ScatterDimensionNumbersAttr
    : Stablehlo_Dimensions<"ScatterDimensionNumbers", "scatter"> {
  let parameters = (ins Dims:$update_window_dims, Dims:$inserted_window_dims,
                        Dims:$input_batching_dims,
                        Dims:$scatter_indices_batching_dims,
                        Dims:$scatter_dims_to_operand_dims,
                        Dim:$index_vector_dim);
}

def ConvDimensionNumbersAttr
    : AttrDef<Stablehlo_Dialect, "ConvDimensionNumbers"> {
  let mnemonic = "conv";
  let parameters = (ins "int64_t":$input_batch_dimension,
                        "int64_t":$input_feature_dimension,
                        Dims:$input_spatial_dimensions,
                        "int64_t":$kernel_input_feature_dimension,
                        "int64_t":$kernel_output_feature_dimension,
                        Dims:$kernel_spatial_dimensions,
                        "int64_t":$output_batch_dimension,
                        "int64_t":$output_feature_dimension,
                        Dims:$output_spatial_dimensions);
  let hasCustomAssemblyFormat = 1;
}

// Kinds of ops

class Stablehlo_Op<string mnemonic, list<Trait> traits = []>
    : TensorOp<Stablehlo_Dialect, mnemonic, traits>;

// An op whose verifier checks the numbered rules in its description.
class Stablehlo_CheckedOp<string mnemonic, list<Trait> traits = []>
    : Stablehlo_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

class Stablehlo_PlainOp<string mnemonic, list<Trait> traits = []>
    : PlainOp<Stablehlo_Dialect, mnemonic, traits>;
class Stablehlo_UnaryOp<string mnemonic, Type type>
    : UnaryOp<Stablehlo_Dialect, mnemonic, type>;
class Stablehlo_BinaryOp<string mnemonic, Type type>
    : BinaryOp<Stablehlo_Dialect, mnemonic, type>;

// An op whose regions are functions of scalars, which capture nothing.
class Stablehlo_ScalarBodyOp<string mnemonic, list<Trait> traits = []>
    : Stablehlo_Op<mnemonic, traits # [IsolatedFromAbove]> {
  let hasRegionVerifier = 1;
}
