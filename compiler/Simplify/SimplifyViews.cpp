//===- SimplifyViews.cpp - Shorten chains of views ------------------------===//

#include "compiler/Simplify/Rewrites.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

Replacement foldView(ImplicitLocOpBuilder &b, Operation *op) {
  if (!isView(op))
    return {};
  Value source = op->getOperand(0), result = op->getResult(0);
  if (TypedAttr element = getSplatElement(source))
    return ConstantOp::create(b,
                              DenseElementsAttr::get(typeOf(result), element));
  if (countElements(source) != countElements(result) ||
      countElements(result) == 0)
    return {};
  if (source.getType() != result.getType() && isa<ReshapeOp>(op))
    return {};

  // Any view that keeps the order of the elements is a reshape.
  IndexPool pool;
  Point point = pool.getPoint(shapeOf(result));
  if (linearize(point, shapeOf(result)) !=
      linearize(getOperandPoint(op, point), shapeOf(source)))
    return {};
  return Expr(b, source).reshape(shapeOf(result));
}

Replacement mergeReshapes(ImplicitLocOpBuilder &b, ReshapeOp op) {
  auto inner = op.getOperand().getDefiningOp<ReshapeOp>();
  if (!inner)
    return {};
  return ReshapeOp::create(b, op.getType(), inner.getOperand());
}

Replacement mergeTransposes(ImplicitLocOpBuilder &b, TransposeOp op) {
  auto inner = op.getOperand().getDefiningOp<TransposeOp>();
  if (!inner)
    return {};
  return TransposeOp::create(b, inner.getOperand(),
                             pick(inner.getPermutation(), op.getPermutation()));
}

Replacement mergeSlices(ImplicitLocOpBuilder &b, SliceOp op) {
  auto inner = op.getOperand().getDefiningOp<SliceOp>();
  if (!inner || countElements(op) == 0)
    return {};
  Shape starts, limits, strides;
  for (auto [dim, size] : llvm::enumerate(shapeOf(op))) {
    int64_t innerStride = inner.getStrides()[dim];
    starts.push_back(inner.getStartIndices()[dim] +
                     op.getStartIndices()[dim] * innerStride);
    strides.push_back(size == 1 ? 1 : op.getStrides()[dim] * innerStride);
    limits.push_back(starts.back() + (size - 1) * strides.back() + 1);
  }
  return SliceOp::create(b, inner.getOperand(), starts, limits, strides);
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
Replacement computeAfterConcatenation(ImplicitLocOpBuilder &b,
                                      ConcatenateOp op) {
  // With fewer parts, `f` is better fused with the producer of each part.
  constexpr size_t kMinParts = 16;
  if (op.getInputs().size() < kMinParts)
    return {};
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
      return {};
    Operation *first = producers.empty() ? producer : producers.front();
    if (producer->getName() != first->getName() ||
        producer->getAttrDictionary() != first->getAttrDictionary() ||
        elementTypeOf(producer->getOperand(0)) !=
            elementTypeOf(first->getOperand(0)))
      return {};
    producers.push_back(producer);
  }

  Values operands;
  for (unsigned index : llvm::seq(producers.front()->getNumOperands())) {
    Values parts;
    for (auto [producer, part] : llvm::zip_equal(producers, op.getInputs()))
      parts.push_back(
          Expr(b, producer->getOperand(index)).reshape(shapeOf(part)));
    operands.push_back(ConcatenateOp::create(b, parts, op.getDimension()));
  }
  Operation *whole = b.clone(*producers.front());
  whole->setOperands(operands);
  whole->getResult(0).setType(op.getType());
  return whole->getResult(0);
}

/// A kernel has a branch for each operand of a concatenation. A long one
/// becomes a tree of short ones, which fusion can spread over several kernels.
Replacement splitConcatenation(ImplicitLocOpBuilder &b, ConcatenateOp op) {
  constexpr size_t kMaxOperands = 64, kPartOperands = 16;
  if (op.getInputs().size() <= kMaxOperands)
    return {};
  Values parts;
  for (ValueRange rest = op.getInputs(); !rest.empty();) {
    ValueRange part = rest.take_front(kPartOperands);
    rest = rest.drop_front(part.size());
    parts.push_back(ConcatenateOp::create(b, part, op.getDimension()));
  }
  return ConcatenateOp::create(b, parts, op.getDimension());
}

Replacement mergeBroadcasts(ImplicitLocOpBuilder &b, BroadcastInDimOp op) {
  auto inner = op.getOperand().getDefiningOp<BroadcastInDimOp>();
  if (!inner)
    return {};
  return BroadcastInDimOp::create(
      b, op.getType(), inner.getOperand(),
      pick(op.getBroadcastDimensions(), inner.getBroadcastDimensions()));
}

Replacement foldTransposedBroadcast(ImplicitLocOpBuilder &b, TransposeOp op) {
  auto inner = op.getOperand().getDefiningOp<BroadcastInDimOp>();
  if (!inner)
    return {};
  return BroadcastInDimOp::create(
      b, op.getType(), inner.getOperand(),
      pick(invertPermutationVector(op.getPermutation()),
           inner.getBroadcastDimensions()));
}

/// `reduce(transpose(x))` is `transpose(reduce(x))` if the body commutes, and
/// the reduce then reads `x` in memory order.
Replacement reduceBeforeTranspose(ImplicitLocOpBuilder &b, ReduceOp op) {
  auto transpose = op.getOperand(0).getDefiningOp<TransposeOp>();
  if (!transpose || !getIdentity(op.getBody()))
    return {};
  ArrayRef<int64_t> order = transpose.getPermutation();
  auto dims = pick(order, op.getDimensions());
  llvm::sort(dims);
  auto reduce =
      ReduceOp::create(b, transpose.getOperand(), op.getInitValues(), dims);
  reduce.getBody().takeBody(op.getBody());
  auto kept = pick(order, getOtherDims(std::ssize(order), op.getDimensions()));
  auto ranks = llvm::map_to_vector(kept, [&](int64_t dim) -> int64_t {
    return llvm::count_if(kept, [&](int64_t other) { return other < dim; });
  });
  return TransposeOp::create(b, reduce.getResult(0), ranks);
}

/// A mask moves past a conversion or a transpose, so that it stays next to the
/// reduction that will apply it.
Replacement maskLater(ImplicitLocOpBuilder &b, Operation *op) {
  auto inner = op->getOperand(0).getDefiningOp<MaskOp>();
  if (!inner)
    return {};
  Extents extents = readExtents(inner.getExtents());
  Value filler = inner.getFiller();
  if (auto transpose = dyn_cast<TransposeOp>(op))
    extents = pick(extents, transpose.getPermutation());
  else if (filler)
    filler = Expr(b, filler).convert(elementTypeOf(op->getResult(0)));
  Operation *first = b.clone(*op);
  first->setOperand(0, inner.getSource());
  return mask(b, first->getResult(0), extents, filler);
}

} // namespace

void addViewRewrites(Rewrites &rewrites) {
  rewrites.add<ReshapeOp>(mergeReshapes);
  rewrites.add<TransposeOp>(mergeTransposes);
  rewrites.add<TransposeOp>(foldTransposedBroadcast);
  rewrites.add<SliceOp>(mergeSlices);
  rewrites.add<BroadcastInDimOp>(mergeBroadcasts);
  rewrites.add<ConcatenateOp>(computeAfterConcatenation);
  rewrites.add<ConcatenateOp>(splitConcatenation);
  rewrites.add<ReduceOp>(reduceBeforeTranspose);
  rewrites.add<ConvertOp, TransposeOp>(maskLater);
  rewrites.addForAnyOp(foldView);
}

} // namespace weir::simplifier
