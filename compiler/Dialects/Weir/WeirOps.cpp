//===- WeirOps.cpp - What Weir adds to a StableHLO program ----------------===//

#include "compiler/Dialects/Weir/WeirOps.h"

#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Dialects/Weir/Dequantize.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Dialects/Weir/Extents.h"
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
  addOperations<AttentionOp, DequantizeOp>();
  addOperations<ExpertDotOp, LiveRowsOp>();
  addSizeAttr();
}

LogicalResult RepeatOp::verifyRegions() {
  Block &body = getBody().front();
  if (!llvm::equal(body.getArgumentTypes(), getResultTypes()) ||
      !llvm::equal(body.getTerminator()->getOperandTypes(), getResultTypes()))
    return emitOpError("R1: the body must take and return ")
           << getResultTypes();
  return success();
}

LogicalResult MaskOp::verify() {
  if (!llvm::equal(getCapacity(readExtents(getExtents())), shapeOf(*this),
                   std::less_equal()))
    return emitOpError("M1: the extents do not fit in ") << getType();
  return success();
}

LogicalResult RegroupOp::verify() {
  auto getOthers = [&](Value tensor, size_t count) {
    SmallVector<int64_t> shape(shapeOf(tensor));
    if (getDim() + count <= shape.size())
      shape.erase(shape.begin() + getDim(), shape.begin() + getDim() + count);
    return shape;
  };
  if (getOthers(getSource(), getFrom().size()) !=
      getOthers(*this, getTo().size()))
    return emitOpError("G1: the dimensions that stay are not equal");
  return success();
}

int64_t getElementBytes(Type elementType) {
  if (auto complex = dyn_cast<ComplexType>(elementType))
    return 2 * getElementBytes(complex.getElementType());
  return (elementType.getIntOrFloatBitWidth() + 7) / 8;
}

} // namespace weir
