//===- CodegenOps.cpp - Targets' decisions about kernels ------------------===//

#include "compiler/Dialects/Codegen/CodegenOps.h"

#include "compiler/Dialects/Codegen/CodegenDialect.cpp.inc"
#include "compiler/Dialects/Codegen/CodegenEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Codegen/CodegenAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Codegen/CodegenOps.cpp.inc"

namespace weir::codegen {

void CodegenDialect::initialize() {
  addAttributes<CpuConfigAttr, GpuConfigAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Codegen/CodegenOps.cpp.inc"
      >();
}

} // namespace weir::codegen
