//===- Combiners.cpp - What the body of a reduction does ------------------===//

#include "compiler/Dialects/Stablehlo/Combiners.h"

namespace weir {
using namespace stablehlo;

Operation *getCombiner(Region &body) {
  Block &block = body.front();
  Operation *op = block.getTerminator()->getOperand(0).getDefiningOp();
  bool plain = op && block.getNumArguments() == 2 &&
               op->getNumOperands() == 2 &&
               llvm::is_contained(op->getOperands(), block.getArgument(0)) &&
               llvm::is_contained(op->getOperands(), block.getArgument(1));
  return plain ? op : nullptr;
}

TypedAttr getIdentity(Region &body) {
  Operation *op = getCombiner(body);
  return op ? getIdentity(op) : nullptr;
}

TypedAttr getIdentity(Operation *op) {
  if (!isa<AddOp, MulOp, MaxOp, MinOp, AndOp, OrOp, XorOp>(op))
    return nullptr;
  Type type = typeOf(op->getResult(0)).getElementType();
  if (auto floatType = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &format = floatType.getFloatSemantics();
    if (!APFloat::semanticsHasSignedRepr(format))
      return nullptr;
    if (isa<AddOp, MulOp>(op))
      return FloatAttr::get(type, isa<AddOp>(op) ? -0.0 : 1.0);
    if (!isa<MaxOp, MinOp>(op))
      return nullptr;
    return FloatAttr::get(type,
                          APFloat::semanticsHasInf(format)
                              ? APFloat::getInf(format, isa<MaxOp>(op))
                              : APFloat::getLargest(format, isa<MaxOp>(op)));
  }
  unsigned width = type.getIntOrFloatBitWidth();
  bool isSigned = !type.isUnsignedInteger() && width > 1;
  std::optional<APInt> identity;
  if (isa<AddOp, OrOp, XorOp>(op) || (isa<MaxOp>(op) && !isSigned))
    identity = APInt::getZero(width);
  else if (isa<AndOp>(op) || (isa<MinOp>(op) && !isSigned))
    identity = APInt::getAllOnes(width);
  else if (isa<MulOp>(op))
    identity = APInt(width, 1);
  else if (isa<MaxOp>(op))
    identity = APInt::getSignedMinValue(width);
  else if (isa<MinOp>(op))
    identity = APInt::getSignedMaxValue(width);
  return identity ? IntegerAttr::get(type, *identity) : nullptr;
}

int64_t getRowSize(stablehlo::ReduceOp op) {
  int64_t rowSize = 1;
  for (auto [dim, size] : llvm::enumerate(shapeOf(op.getInputs().front()))) {
    if (llvm::is_contained(op.getDimensions(), static_cast<int64_t>(dim)))
      rowSize *= size;
    else if (size != 1 && rowSize != 1)
      return 0;
  }
  return rowSize;
}

} // namespace weir
