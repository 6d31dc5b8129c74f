//===- ChloBase.td - The CHLO dialect and its kinds of ops ----------------===//

include "compiler/Dialects/Stablehlo/Constraints.td"

def Chlo_Dialect : Dialect {
  let name = "chlo";
  let cppNamespace = "::weir::chlo";
  let summary = "Functions that frameworks use beside StableHLO's";
  let extraClassDeclaration = [{
    /// Ops that Weir lacks, and their attributes, are read so that they can be
    /// refused by name.
    mlir::Attribute parseAttribute(mlir::DialectAsmParser &parser,
                                   mlir::Type type) const override;
    std::optional<ParseOpHook>
    getParseOperationHook(llvm::StringRef name) const override;

  private:
    void addCompoundOps();
  }];
}

class Chlo_Op<string mnemonic, list<Trait> traits = []>
    : TensorOp<Chlo_Dialect, mnemonic, traits>;
class Chlo_UnaryOp<string mnemonic, Type type>
    : UnaryOp<Chlo_Dialect, mnemonic, type>;
