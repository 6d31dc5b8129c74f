//===- StreamOps.cpp - Asynchronous partitions and what joins them --------===//

#include "compiler/Dialects/Stream/StreamOps.h"

#include "mlir/IR/Builders.h"

#include "compiler/Dialects/Stream/StreamDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Stream/StreamOps.cpp.inc"

namespace weir::stream {

void StreamDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Stream/StreamOps.cpp.inc"
      >();
}

LogicalResult PartitionOp::verifyRegions() {
  Operation *yield = getBody().front().getTerminator();
  if (!llvm::equal(yield->getOperandTypes(), getResultTypes()))
    return emitOpError("S1: the body must yield ") << getResultTypes();
  return success();
}

LogicalResult TransferOp::verify() {
  if (getFrom() == getTo() ||
      (getRunner() != getFrom() && getRunner() != getTo()))
    return emitOpError("T1: needs two devices, one of which runs it");
  return success();
}

} // namespace weir::stream
