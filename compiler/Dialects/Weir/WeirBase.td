//===- WeirBase.td - The dialect of Weir's own ops ------------------------===//
// An op that few files need has a file of its own, to keep builds short.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Weir_Dialect : Dialect {
  let name = "weir";
  let cppNamespace = "::weir";
  let summary = "What Weir adds to a StableHLO program";
  let extraClassDeclaration = [{
    /// The only attribute is `SizeAttr`, in Size.h.
    mlir::Attribute parseAttribute(mlir::DialectAsmParser &parser,
                                   mlir::Type type) const override;
    void printAttribute(mlir::Attribute size,
                        mlir::DialectAsmPrinter &printer) const override;

  private:
    void addSizeAttr();
  }];
}

class Weir_Op<string mnemonic, list<Trait> traits = []>
    : Op<Weir_Dialect, mnemonic, traits>;
