//===- ChloBase.td - The CHLO dialect and its kinds of ops ----------------===//

#ifndef WEIR_IMPORT_CHLOBASE_TD
#define WEIR_IMPORT_CHLOBASE_TD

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
    : Op<Chlo_Dialect, mnemonic, traits # [Pure]>;

// Written `%a, %b : type, type -> type`.
class Chlo_ElementwiseOp<string mnemonic, list<Trait> traits = []>
    : Chlo_Op<mnemonic, traits # [Elementwise]> {
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    ParseResult $cppClass::parse(OpAsmParser &parser, OperationState &state) {
      return parsePlainOp(parser, state);
    }
    void $cppClass::print(OpAsmPrinter &printer) {
      printArrowOp(printer, *this);
    }
  }];
}

class Chlo_UnaryOp<string mnemonic, Type type>
    : Chlo_ElementwiseOp<mnemonic, [SameOperandsAndResultType]> {
  let arguments = (ins type:$operand);
  let results = (outs type:$result);
}

#endif // WEIR_IMPORT_CHLOBASE_TD
