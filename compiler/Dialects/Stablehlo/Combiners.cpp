//===- Combiners.cpp - What the body of a reduction does ------------------===//

#include "compiler/Dialects/Stablehlo/Combiners.h"

#include "mlir/IR/Builders.h"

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
  APInt identity = APInt::getZero(width);
  if (isa<MulOp>(op))
    identity = 1;
  else if (isa<AndOp>(op) || (isa<MinOp>(op) && !isSigned))
    identity = APInt::getAllOnes(width);
  else if (isa<MinOp>(op))
    identity = APInt::getSignedMaxValue(width);
  else if (isa<MaxOp>(op) && isSigned)
    identity = APInt::getSignedMinValue(width);
  return IntegerAttr::get(type, identity);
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

/// Whether widening would help: a body that only selects has nothing to round,
/// and a body that converts or bitcasts depends on its types.
static bool accumulatesNarrowFloats(Block &body) {
  auto isNarrowArithmetic = [](Operation &op) {
    return isa<AddOp, MulOp>(op) && isNarrowFloat(op.getResult(0));
  };
  return llvm::any_of(body, isNarrowArithmetic) &&
         llvm::none_of(body, llvm::IsaPred<ConvertOp, BitcastConvertOp>);
}

bool widenAccumulators(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  auto widen = [&](ValueRange values) {
    for (Value value : llvm::make_filter_range(values, isNarrowFloat))
      value.setType(typeOf(value).clone(b.getF32Type()));
  };
  if (isa<DotGeneralOp, ConvolutionOp>(op)) {
    bool isNarrow = isNarrowFloat(op->getResult(0));
    widen(op->getResults());
    return isNarrow;
  }
  if (!isa<ReduceOp, ReduceWindowOp>(op) ||
      !accumulatesNarrowFloats(op->getRegion(0).front()))
    return false;

  for (OpOperand &operand : op->getOpOperands())
    if (isNarrowFloat(operand.get()))
      operand.set(ConvertOp::create(b, operand.get(), b.getF32Type()));
  Block &body = op->getRegion(0).front();
  widen(body.getArguments());
  for (Operation &scalar : body) {
    auto constant = dyn_cast<ConstantOp>(scalar);
    if (constant && isNarrowFloat(constant)) {
      b.setInsertionPointAfter(constant);
      auto wide = ConvertOp::create(b, constant, b.getF32Type());
      constant.getResult().replaceAllUsesExcept(wide, wide);
    } else {
      widen(scalar.getResults());
    }
  }
  widen(op->getResults());
  return true;
}

} // namespace weir
