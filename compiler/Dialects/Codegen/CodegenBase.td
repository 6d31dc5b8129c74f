//===- CodegenBase.td - What targets add to dispatches --------------------===//

#ifndef WEIR_CODEGEN_CODEGENBASE_TD
#define WEIR_CODEGEN_CODEGENBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Codegen_Dialect : Dialect {
  let name = "codegen";
  let cppNamespace = "::weir::codegen";
  let summary = "Targets' decisions about kernels";
  let useDefaultAttributePrinterParser = 1;
}

#endif // WEIR_CODEGEN_CODEGENBASE_TD
