//===- SimplifyViews.cpp - Shorten chains of views ------------------------===//

#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Simplify/Patterns.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

LogicalResult foldView(Operation *op, PatternRewriter &rewriter) {
  if (!isView(op))
    return failure();
  Value source = op->getOperand(0), result = op->getResult(0);
  if (TypedAttr element = getSplatElement(source)) {
    rewriter.replaceOp(
        op, createSplat(rewriter, op->getLoc(), typeOf(result), element));
    return success();
  }
  if (countElements(source) != countElements(result) ||
      countElements(result) == 0)
    return failure();
  if (source.getType() != result.getType() && isa<ReshapeOp>(op))
    return failure();

  // Any view that keeps the order of the elements is a reshape.
  IndexPool pool;
  Point point = pool.getPoint(shapeOf(result));
  if (linearize(point, shapeOf(result)) !=
      linearize(getOperandPoint(op, point), shapeOf(source)))
    return failure();
  if (source.getType() == result.getType())
    rewriter.replaceOp(op, source);
  else
    rewriter.replaceOpWithNewOp<ReshapeOp>(op, result.getType(), source);
  return success();
}

LogicalResult mergeReshapes(ReshapeOp op, PatternRewriter &rewriter) {
  auto inner = op.getOperand().getDefiningOp<ReshapeOp>();
  if (!inner)
    return failure();
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, op.getType(), inner.getOperand());
  return success();
}

LogicalResult mergeTransposes(TransposeOp op, PatternRewriter &rewriter) {
  auto inner = op.getOperand().getDefiningOp<TransposeOp>();
  if (!inner)
    return failure();
  rewriter.replaceOpWithNewOp<TransposeOp>(
      op, inner.getOperand(),
      pick(inner.getPermutation(), op.getPermutation()));
  return success();
}

LogicalResult mergeSlices(SliceOp op, PatternRewriter &rewriter) {
  auto inner = op.getOperand().getDefiningOp<SliceOp>();
  if (!inner || countElements(op) == 0)
    return failure();
  SmallVector<int64_t> starts, limits, strides;
  for (auto [dim, size] : llvm::enumerate(shapeOf(op))) {
    int64_t innerStride = inner.getStrides()[dim];
    starts.push_back(inner.getStartIndices()[dim] +
                     op.getStartIndices()[dim] * innerStride);
    strides.push_back(size == 1 ? 1 : op.getStrides()[dim] * innerStride);
    limits.push_back(starts.back() + (size - 1) * strides.back() + 1);
  }
  rewriter.replaceOpWithNewOp<SliceOp>(op, inner.getOperand(), starts, limits,
                                       strides);
  return success();
}

/// Whether `op`, or a short chain of elementwise ops that only it reads, is
/// transcendental.
bool holdsTranscendental(Operation *op, int64_t depth = 8) {
  return op && depth > 0 && isElementwise(op) &&
         (isTranscendental(op) ||
          llvm::any_of(op->getOperands(), [&](Value operand) {
            return operand.hasOneUse() &&
                   holdsTranscendental(operand.getDefiningOp(), depth - 1);
          }));
}

/// `concatenate(f(a), f(b))` is `f(concatenate(a, b))`, whose kernel holds the
/// long code of a transcendental `f` only once. The parts may be reshaped.
LogicalResult computeAfterConcatenation(ConcatenateOp op,
                                        PatternRewriter &rewriter) {
  // With fewer parts, `f` is better fused with what makes each of them.
  constexpr size_t kFewestParts = 16;
  if (op.getInputs().size() < kFewestParts)
    return failure();
  SmallVector<Operation *> producers;
  for (Value part : op.getInputs()) {
    Operation *producer = part.getDefiningOp();
    if (isa_and_present<ReshapeOp, BroadcastInDimOp>(producer) &&
        countElements(producer->getOperand(0)) == countElements(part) &&
        (isa<ReshapeOp>(producer) ||
         llvm::is_sorted(
             cast<BroadcastInDimOp>(producer).getBroadcastDimensions())))
      producer = producer->getOperand(0).getDefiningOp();
    if (!holdsTranscendental(producer) || !producer->hasOneUse())
      return failure();
    Operation *first = producers.empty() ? producer : producers.front();
    if (producer->getName() != first->getName() ||
        producer->getAttrDictionary() != first->getAttrDictionary() ||
        elementTypeOf(producer->getOperand(0)) !=
            elementTypeOf(first->getOperand(0)))
      return failure();
    producers.push_back(producer);
  }

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  SmallVector<Value> operands;
  for (unsigned index : llvm::seq(producers.front()->getNumOperands())) {
    SmallVector<Value> parts;
    for (auto [producer, part] : llvm::zip_equal(producers, op.getInputs())) {
      Value source = producer->getOperand(index);
      parts.push_back(
          ReshapeOp::create(b, typeOf(source).clone(shapeOf(part)), source));
    }
    operands.push_back(ConcatenateOp::create(b, parts, op.getDimension()));
  }
  Operation *whole = b.clone(*producers.front());
  whole->setOperands(operands);
  whole->getResult(0).setType(op.getType());
  rewriter.replaceOp(op, whole);
  return success();
}

/// A kernel has a branch for each operand of a concatenation. Grouping can
/// share a tree of short concatenations among several kernels.
LogicalResult splitConcatenation(ConcatenateOp op, PatternRewriter &rewriter) {
  constexpr size_t kMostOperands = 64, kPartOperands = 16;
  if (op.getInputs().size() <= kMostOperands)
    return failure();
  SmallVector<Value> parts;
  for (ValueRange rest = op.getInputs(); !rest.empty();) {
    ValueRange part = rest.take_front(kPartOperands);
    rest = rest.drop_front(part.size());
    parts.push_back(
        ConcatenateOp::create(rewriter, op.getLoc(), part, op.getDimension()));
  }
  rewriter.replaceOpWithNewOp<ConcatenateOp>(op, parts, op.getDimension());
  return success();
}

LogicalResult mergeBroadcasts(BroadcastInDimOp op, PatternRewriter &rewriter) {
  auto inner = op.getOperand().getDefiningOp<BroadcastInDimOp>();
  if (!inner)
    return failure();
  rewriter.replaceOpWithNewOp<BroadcastInDimOp>(
      op, op.getType(), inner.getOperand(),
      pick(op.getBroadcastDimensions(), inner.getBroadcastDimensions()));
  return success();
}

LogicalResult foldTransposedBroadcast(TransposeOp op,
                                      PatternRewriter &rewriter) {
  auto inner = op.getOperand().getDefiningOp<BroadcastInDimOp>();
  if (!inner)
    return failure();
  rewriter.replaceOpWithNewOp<BroadcastInDimOp>(
      op, op.getType(), inner.getOperand(),
      pick(invertPermutationVector(op.getPermutation()),
           inner.getBroadcastDimensions()));
  return success();
}

/// A reduction that may take its elements in any order takes them as they lie.
LogicalResult reduceBeforeTranspose(ReduceOp op, PatternRewriter &rewriter) {
  auto transpose = op.getOperand(0).getDefiningOp<TransposeOp>();
  if (!transpose || !getIdentity(op.getBody()))
    return failure();
  ArrayRef<int64_t> order = transpose.getPermutation();
  auto dims = pick(order, op.getDimensions());
  llvm::sort(dims);
  auto reduce = ReduceOp::create(rewriter, op.getLoc(), transpose.getOperand(),
                                 op.getInitValues(), dims);
  reduce.getBody().takeBody(op.getBody());
  auto kept = pick(order, getOtherDims(std::ssize(order), op.getDimensions()));
  auto ranks = llvm::map_to_vector(kept, [&](int64_t dim) -> int64_t {
    return llvm::count_if(kept, [&](int64_t other) { return other < dim; });
  });
  rewriter.replaceOpWithNewOp<TransposeOp>(op, reduce.getResult(0), ranks);
  return success();
}

} // namespace

void addViewPatterns(RewritePatternSet &patterns) {
  addForAnyOp(patterns, {foldView});
  patterns.add(mergeReshapes)
      .add(mergeTransposes)
      .add(mergeSlices)
      .add(computeAfterConcatenation, /*benefit=*/2)
      .add(splitConcatenation)
      .add(mergeBroadcasts)
      .add(foldTransposedBroadcast)
      .add(reduceBeforeTranspose);
}

} // namespace weir::simplifier
