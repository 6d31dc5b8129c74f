//===- SimplifyElementwise.cpp - Do less for each element -----------------===//

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// Applies `op`, whose operands are splats and views, to the views' sources.
Value applyToSources(ImplicitLocOpBuilder &b, Operation *op,
                     ArrayRef<int64_t> shape) {
  auto sources = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    TypedAttr element = getSplatElement(operand);
    if (!element)
      return operand.getDefiningOp()->getOperand(0);
    auto splat = DenseElementsAttr::get(typeOf(operand).clone(shape), element);
    return Value(ConstantOp::create(b, splat));
  });
  Operation *clone = b.clone(*op);
  clone->setOperands(sources);
  clone->getResult(0).setType(typeOf(op->getResult(0)).clone(shape));
  return clone->getResult(0);
}

/// `f(broadcast(x))` is `broadcast(f(x))`, which computes fewer elements.
Replacement computeBeforeBroadcast(ImplicitLocOpBuilder &b, Operation *op) {
  if (!isElementwise(op) || countElements(op->getResult(0)) <= 1)
    return {};
  ArrayRef<int64_t> shape, dims;
  bool found = false;
  for (Value operand : op->getOperands()) {
    if (getSplatElement(operand))
      continue;
    auto broadcast = operand.getDefiningOp<BroadcastInDimOp>();
    if (!broadcast || (found && (shape != shapeOf(broadcast.getOperand()) ||
                                 dims != broadcast.getBroadcastDimensions())))
      return {};
    shape = shapeOf(broadcast.getOperand());
    dims = broadcast.getBroadcastDimensions();
    found = true;
  }

  return BroadcastInDimOp::create(b, op->getResult(0).getType(),
                                  applyToSources(b, op, shape), dims);
}

/// `f(transpose(x))` is `transpose(f(x))`, in which `f` can fuse with the op
/// that makes `x`, and the transpose with the op that uses it.
Replacement computeBeforeTranspose(ImplicitLocOpBuilder &b, Operation *op) {
  if (!isElementwise(op))
    return {};
  auto others = llvm::filter_to_vector(op->getOperands(), [](Value operand) {
    return !getSplatElement(operand);
  });
  auto transpose =
      others.size() == 1 ? others[0].getDefiningOp<TransposeOp>() : nullptr;
  if (!transpose || !transpose->hasOneUse() || isFree(op) ||
      !transpose.getOperand().hasOneUse() ||
      !transpose.getOperand().getDefiningOp())
    return {};
  Value inner = applyToSources(b, op, shapeOf(transpose.getOperand()));
  return TransposeOp::create(b, inner, transpose.getPermutation());
}

Replacement foldIdentity(ImplicitLocOpBuilder &, Operation *op) {
  TypedAttr identity = op->getNumOperands() == 2 ? getIdentity(op) : nullptr;
  for (int side = 0; identity && side < 2; ++side)
    if (getSplatElement(op->getOperand(side)) == identity)
      return op->getOperand(1 - side);
  return {};
}

Replacement foldSelect(ImplicitLocOpBuilder &, SelectOp op) {
  auto condition =
      dyn_cast_or_null<BoolAttr>(getSplatElement(op.getOperand(0)));
  if (!condition)
    return {};
  return op.getOperand(condition.getValue() ? 1 : 2);
}

Replacement foldConvert(ImplicitLocOpBuilder &b, ConvertOp op) {
  Value source = op.getOperand();
  Type type = op.getType().getElementType();
  // Converting a narrow float to its own type rounds away its excess precision.
  if (source.getType() == op.getType() &&
      (!isa<FloatType>(type) || type.getIntOrFloatBitWidth() >= 32))
    return source;
  auto element = dyn_cast_or_null<FloatAttr>(getSplatElement(source));
  if (!element || !isa<FloatType>(type))
    return {};
  APFloat value = element.getValue();
  bool inexact = false;
  value.convert(cast<FloatType>(type).getFloatSemantics(),
                APFloat::rmNearestTiesToEven, &inexact);
  return ConstantOp::create(b, DenseElementsAttr::get(op.getType(), value));
}

Replacement multiplyForSmallPower(ImplicitLocOpBuilder &b, PowOp op) {
  auto exponent = dyn_cast_or_null<FloatAttr>(getSplatElement(op.getRhs()));
  double power = exponent ? exponent.getValueAsDouble() : 0;
  if (power != 1 && power != 2 && power != 3)
    return {};
  Value result = op.getLhs();
  for (int i = 1; i < power; ++i)
    result = MulOp::create(b, result, op.getLhs());
  return result;
}

} // namespace

void addElementwiseRewrites(Rewrites &rewrites) {
  rewrites.add<SelectOp>(foldSelect);
  rewrites.add<ConvertOp>(foldConvert);
  rewrites.add<PowOp>(multiplyForSmallPower);
  rewrites.addForAnyOp(computeBeforeBroadcast);
  rewrites.addForAnyOp(computeBeforeTranspose);
  rewrites.addForAnyOp(foldIdentity);
}

} // namespace weir::simplifier
