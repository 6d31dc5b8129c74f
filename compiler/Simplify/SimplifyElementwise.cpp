//===- SimplifyElementwise.cpp - Do less for each element -----------------===//

#include "compiler/Simplify/Patterns.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// Applies `op`, whose operands are splats and views, to the views' sources.
Value applyToSources(Operation *op, ArrayRef<int64_t> shape,
                     PatternRewriter &rewriter) {
  auto sources = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    TypedAttr element = getSplatElement(operand);
    return element ? createSplat(rewriter, op->getLoc(),
                                 typeOf(operand).clone(shape), element)
                   : operand.getDefiningOp()->getOperand(0);
  });
  Operation *clone = rewriter.clone(*op);
  clone->setOperands(sources);
  clone->getResult(0).setType(typeOf(op->getResult(0)).clone(shape));
  return clone->getResult(0);
}

/// `f(broadcast(x))` is `broadcast(f(x))`, which computes fewer elements.
LogicalResult computeBeforeBroadcast(Operation *op, PatternRewriter &rewriter) {
  if (!isElementwise(op) || countElements(op->getResult(0)) <= 1)
    return failure();
  ArrayRef<int64_t> shape, dims;
  bool found = false;
  for (Value operand : op->getOperands()) {
    if (getSplatElement(operand))
      continue;
    auto broadcast = operand.getDefiningOp<BroadcastInDimOp>();
    if (!broadcast || (found && (shape != shapeOf(broadcast.getOperand()) ||
                                 dims != broadcast.getBroadcastDimensions())))
      return failure();
    shape = shapeOf(broadcast.getOperand());
    dims = broadcast.getBroadcastDimensions();
    found = true;
  }

  rewriter.replaceOpWithNewOp<BroadcastInDimOp>(
      op, op->getResult(0).getType(), applyToSources(op, shape, rewriter),
      dims);
  return success();
}

/// `f(transpose(x))` is `transpose(f(x))`, in which `f` can fuse with the op
/// that makes `x`, and the transpose with the op that uses it.
LogicalResult computeBeforeTranspose(Operation *op, PatternRewriter &rewriter) {
  if (!isElementwise(op))
    return failure();
  auto others = llvm::filter_to_vector(op->getOperands(), [](Value operand) {
    return !getSplatElement(operand);
  });
  auto transpose =
      others.size() == 1 ? others[0].getDefiningOp<TransposeOp>() : nullptr;
  if (!transpose || !transpose->hasOneUse() || isFree(op) ||
      !transpose.getOperand().hasOneUse() ||
      !transpose.getOperand().getDefiningOp())
    return failure();
  Value inner = applyToSources(op, shapeOf(transpose.getOperand()), rewriter);
  rewriter.replaceOpWithNewOp<TransposeOp>(op, inner,
                                           transpose.getPermutation());
  return success();
}

LogicalResult foldIdentity(Operation *op, PatternRewriter &rewriter) {
  TypedAttr identity = op->getNumOperands() == 2 ? getIdentity(op) : nullptr;
  for (int side = 0; identity && side < 2; ++side)
    if (getSplatElement(op->getOperand(side)) == identity) {
      rewriter.replaceOp(op, op->getOperand(1 - side));
      return success();
    }
  return failure();
}

LogicalResult foldSelect(SelectOp op, PatternRewriter &rewriter) {
  auto condition =
      dyn_cast_or_null<BoolAttr>(getSplatElement(op.getOperand(0)));
  if (!condition)
    return failure();
  rewriter.replaceOp(op, op.getOperand(condition.getValue() ? 1 : 2));
  return success();
}

LogicalResult foldConvert(ConvertOp op, PatternRewriter &rewriter) {
  Value source = op.getOperand();
  Type type = op.getType().getElementType();
  // To convert a narrow float to its own type rounds what was kept wider.
  if (source.getType() == op.getType() &&
      (!isa<FloatType>(type) || type.getIntOrFloatBitWidth() >= 32)) {
    rewriter.replaceOp(op, source);
    return success();
  }
  auto element = dyn_cast_or_null<FloatAttr>(getSplatElement(source));
  if (!element || !isa<FloatType>(type))
    return failure();
  APFloat value = element.getValue();
  bool inexact = false;
  value.convert(cast<FloatType>(type).getFloatSemantics(),
                APFloat::rmNearestTiesToEven, &inexact);
  rewriter.replaceOp(op, createSplat(rewriter, op.getLoc(), op.getType(),
                                     FloatAttr::get(type, value)));
  return success();
}

LogicalResult multiplyForSmallPower(PowOp op, PatternRewriter &rewriter) {
  auto exponent = dyn_cast_or_null<FloatAttr>(getSplatElement(op.getRhs()));
  double power = exponent ? exponent.getValueAsDouble() : 0;
  if (power != 1 && power != 2 && power != 3)
    return failure();
  Value result = op.getLhs();
  for (int i = 1; i < power; ++i)
    result = MulOp::create(rewriter, op.getLoc(), result, op.getLhs());
  rewriter.replaceOp(op, result);
  return success();
}

} // namespace

void addElementwisePatterns(RewritePatternSet &patterns) {
  addForAnyOp(patterns,
              {computeBeforeBroadcast, computeBeforeTranspose, foldIdentity});
  patterns.add(foldSelect).add(foldConvert).add(multiplyForSmallPower);
}

} // namespace weir::simplifier
