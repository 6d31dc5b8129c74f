//===- FusionOps.cpp - Dispatches, views and values made at load ----------===//

#include "compiler/Fusion/FusionOps.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "compiler/Fusion/FusionDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Fusion/FusionAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Fusion/FusionOps.cpp.inc"

namespace weir::fusion {

void FusionDialect::initialize() {
  addAttributes<LayoutAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/Fusion/FusionOps.cpp.inc"
      >();
}

SmallVector<int64_t> LayoutAttr::getCounts(ArrayRef<int64_t> shape) const {
  SmallVector<int64_t> counts(shape);
  counts[getDim()] = llvm::divideCeilSigned(shape[getDim()], getBlock());
  if (getWindow() != 0)
    counts[getOrder()[1]] = counts[getOrder()[2]] = getWindow();
  return counts;
}

int64_t getSizeBytes(Type tensorType) {
  auto type = cast<RankedTensorType>(tensorType);
  SmallVector<int64_t> shape(type.getShape());
  if (auto layout = dyn_cast_or_null<LayoutAttr>(type.getEncoding())) {
    shape = layout.getCounts(shape);
    shape.push_back(layout.getBlock());
    // Five of the nine taps of each filter follow the transformed ones.
    if (int64_t window = layout.getWindow()) {
      shape[layout.getOrder()[1]] = window * window + 5;
      shape[layout.getOrder()[2]] = 1;
    }
  }
  return ShapedType::getNumElements(shape) *
         getElementBytes(type.getElementType());
}

LogicalResult DispatchOp::verifyRegions() {
  auto sameShapes = [](ValueRange left, ValueRange right) {
    return llvm::equal(llvm::map_range(left, shapeOf),
                       llvm::map_range(right, shapeOf));
  };
  Block &body = getBody().front();
  if (!sameShapes(body.getArguments(), getInputs()) ||
      !sameShapes(body.getTerminator()->getOperands(), getResults()))
    return emitOpError("D1: the body's shapes differ from the op's");

  auto fits = [&](uint64_t result, uint64_t operand) {
    return result < getNumResults() && operand < getNumOperands() &&
           getSizeBytes(getResult(result).getType()) ==
               getSizeBytes(getOperand(operand).getType());
  };
  ArrayRef<int64_t> tied = getTied(), reusable = getReusable();
  bool valid = (tied.empty() || tied.size() == getNumResults()) &&
               reusable.size() % 2 == 0;
  for (size_t i = 0; valid && i < tied.size(); ++i)
    valid = fits(i, tied[i]);
  for (size_t i = 0; valid && i < reusable.size(); i += 2)
    valid = fits(reusable[i], reusable[i + 1]);
  if (!valid)
    return emitOpError("D2: a result shares an operand of another size");
  return success();
}

LogicalResult ViewOp::verify() {
  uint64_t available = getSizeBytes(getSource().getType());
  uint64_t size = getSizeBytes(getType());
  if (getOffset() > available || size > available - getOffset())
    return emitOpError("V1: ") << size << " bytes at " << getOffset()
                               << " do not fit in " << available;
  return success();
}

} // namespace weir::fusion
