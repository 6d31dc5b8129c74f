//===- Simplify.cpp - Algebraic simplification ----------------------------===//
// Frameworks export long chains of views (reshapes, transposes, slices and
// broadcasts) and repeat their constants. Shorter chains fuse better, and equal
// layers must look equal to be compiled once.
// Expects: core ops. Ensures: no equal or dead ops. An empty operand is a
// constant, except for control flow, transfers and barriers.

#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// `transpose(a @ b)` is `b' @ a'`, whose consumers can then fuse with it.
Replacement swapTransposedDot(ImplicitLocOpBuilder &b, TransposeOp op) {
  auto dot = op.getOperand().getDefiningOp<DotGeneralOp>();
  if (!dot || !dot->hasOneUse())
    return {};
  DotDimensionNumbersAttr dims = dot.getDotDimensionNumbers();
  int64_t batch = std::ssize(dims.getLhsBatchingDimensions());
  int64_t rows = typeOf(dot.getLhs()).getRank() - batch -
                 std::ssize(dims.getLhsContractingDimensions());
  auto swapped = llvm::to_vector(llvm::seq(op.getType().getRank()));
  std::rotate(swapped.begin() + batch, swapped.begin() + batch + rows,
              swapped.end());
  if (op.getPermutation() != ArrayRef(swapped))
    return {};
  return inheritRounding(
      dot, DotGeneralOp::create(
               b, dot.getLoc(), op.getType(), dot.getRhs(), dot.getLhs(),
               DotDimensionNumbersAttr::get(
                   op.getContext(), dims.getRhsBatchingDimensions(),
                   dims.getLhsBatchingDimensions(),
                   dims.getRhsContractingDimensions(),
                   dims.getLhsContractingDimensions())));
}

/// A dot product of two vectors has no M or N to tile, so it becomes a reduce.
Replacement reduceForInnerProduct(ImplicitLocOpBuilder &b, DotGeneralOp op) {
  DotDimensionNumbersAttr dims = op.getDotDimensionNumbers();
  ArrayRef<int64_t> shape = shapeOf(op.getLhs());
  int64_t batches = product(pick(shape, dims.getLhsBatchingDimensions()));
  Type type = op.getType().getElementType();
  if (countElements(op) != batches || batches == 0 || getElementBytes(type) < 4)
    return {};

  // Both sides have the same padding, so one mask on the products will do.
  Extents extents = getWhole(shape);
  if (hasZeroPadding(op))
    extents = readExtents(op.getLhs().getDefiningOp<MaskOp>().getExtents());
  Shape lhsOrder = joinDims(dims.getLhsBatchingDimensions(),
                            dims.getLhsContractingDimensions());
  auto align = [&](Value side, Shape order) {
    order.append(getOtherDims(rankOf(side), order));
    side = ConvertOp::create(b, TransposeOp::create(b, side, order), type);
    return Expr(b, side).reshape(pick(shape, lhsOrder));
  };
  Expr lhs = align(op.getLhs(), lhsOrder);
  Expr rhs = align(op.getRhs(), joinDims(dims.getRhsBatchingDimensions(),
                                         dims.getRhsContractingDimensions()));
  Expr products(b, mask(b, lhs * rhs, pick(extents, lhsOrder),
                        Expr::full(b, getScalarType(type), 0)));
  auto summed =
      llvm::seq(std::ssize(dims.getLhsBatchingDimensions()), lhs.rank());
  return products.sum(llvm::to_vector(summed)).reshape(shapeOf(op));
}

/// The top-k kernel keeps a sorted list, and each insertion takes O(k) time.
/// So a large `k` is better served by a sort.
Replacement sortForLargeTopK(ImplicitLocOpBuilder &b, chlo::TopKOp op) {
  constexpr int64_t kMaxK = 128;
  if (op.getK() <= kMaxK)
    return {};
  Expr x(b, op.getOperand());
  Expr indices = Expr::iota(b, x.type().clone(b.getI32Type()), x.rank() - 1);
  auto compare = [&](ValueRange pairs) {
    auto greater =
        CompareOp::create(b, pairs[0], pairs[1], ComparisonDirection::GT);
    if (x.element().isFloat())
      greater.setCompareType(ComparisonType::TOTALORDER);
    return Values{greater};
  };
  return sortAndSlice(b, {x, indices}, x.rank() - 1, shapeOf(op.getValues()),
                      compare);
}

/// A contraction over no elements gives zeros.
Replacement foldEmptyContraction(ImplicitLocOpBuilder &b, Operation *op) {
  if (!llvm::is_contained(llvm::map_range(op->getOperands(), countElements),
                          0) ||
      countElements(op->getResult(0)) == 0)
    return {};
  return Expr::full(b, typeOf(op->getResult(0)), 0);
}

/// An update of no element gives the old tensor, and a dynamic_update_slice of
/// all elements gives the update.
Replacement foldUpdate(ImplicitLocOpBuilder &, Operation *op) {
  Value update =
      isa<ScatterOp>(op) ? op->getOperands().back() : op->getOperand(1);
  if (countElements(update) == 0)
    return Values(getTiedOperands(op));
  if (!isa<ScatterOp>(op) && update.getType() == op->getOperand(0).getType())
    return update;
  return {};
}

Replacement foldEmptyOperands(ImplicitLocOpBuilder &b, Operation *op) {
  if (isa<TransferOp, BarrierOp, FusionBarrierOp>(op))
    return {};
  Replacement changed;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    bool carried =
        op->hasTrait<OpTrait::IsTerminator>() || isa<WhileOp, RepeatOp>(op);
    if (countElements(value) != 0 || value.getDefiningOp<ConstantOp>() ||
        (carried &&
         !(value.getDefiningOp() && isComputation(value.getDefiningOp()))))
      continue;
    operand.set(ConstantOp::create(
        b, DenseElementsAttr::get(typeOf(value), ArrayRef<Attribute>())));
    changed = Values(op->getResults());
  }
  return changed;
}

} // namespace

LogicalResult simplify(ModuleOp module) {
  Rewrites rewrites;
  rewrites.add<TransposeOp>(swapTransposedDot);
  rewrites.add<DotGeneralOp>(reduceForInnerProduct);
  rewrites.add<chlo::TopKOp>(sortForLargeTopK);
  rewrites.addForAnyOp(foldEmptyOperands);
  addViewRewrites(rewrites);
  addElementwiseRewrites(rewrites);
  addConvolutionRewrites(rewrites);
  rewrites.add<DotGeneralOp, ConvolutionOp>(foldEmptyContraction);
  rewrites.add<DynamicUpdateSliceOp, ScatterOp>(foldUpdate);
  // Each rewrite leaves a correct program, so stopping early is no failure.
  (void)applyPatternsGreedily(
      module, rewrites.getPatterns(module.getContext()),
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .enableConstantCSE(false)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled));

  mergeEqualOps(module);
  return success();
}

} // namespace weir::simplifier
