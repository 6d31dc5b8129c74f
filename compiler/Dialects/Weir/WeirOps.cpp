//===- WeirOps.cpp - What Weir adds to a StableHLO program ----------------===//

#include "compiler/Dialects/Weir/WeirOps.h"

#include "mlir/IR/Builders.h"

#include "compiler/Dialects/Weir/WeirDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/WeirOps.cpp.inc"

namespace weir {

void WeirDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Weir/WeirOps.cpp.inc"
      >();
}

LogicalResult RepeatOp::verifyRegions() {
  Block &body = getBody().front();
  if (!llvm::equal(body.getArgumentTypes(), getResultTypes()) ||
      !llvm::equal(body.getTerminator()->getOperandTypes(), getResultTypes()))
    return emitOpError("R1: the body must take and return ")
           << getResultTypes();
  return success();
}

int64_t getElementBytes(Type elementType) {
  if (auto complex = dyn_cast<ComplexType>(elementType))
    return 2 * getElementBytes(complex.getElementType());
  return (elementType.getIntOrFloatBitWidth() + 7) / 8;
}

} // namespace weir
