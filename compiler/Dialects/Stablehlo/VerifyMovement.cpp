//===- VerifyMovement.cpp - The rules of ops that move elements -----------===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Stablehlo/Rule.h"

namespace weir::stablehlo {

/// The result has `shape`, and the first operand's element type.
static bool gives(Operation *op, int rule, ArrayRef<int64_t> shape) {
  return Rule(op, rule).tensor("the result", op->getResult(0), shape,
                               elementTypeOf(op->getOperand(0)));
}

LogicalResult IotaOp::verify() {
  return success(Rule(*this, 1).dimensions("iota_dimension", getIotaDimension(),
                                           getType().getRank()));
}

LogicalResult GetDimensionSizeOp::verify() {
  return success(Rule(*this, 1).dimensions("dimension", getDimension(),
                                           rankOf(getOperand())));
}

LogicalResult BroadcastInDimOp::verify() {
  Rule v1(*this, 1), v2(*this, 2);
  ArrayRef<int64_t> dims = getBroadcastDimensions();
  if (!v1.list("broadcast_dimensions", dims, rankOf(getOperand()), 0) ||
      !v1.dimensions("broadcast_dimensions", dims, getType().getRank()))
    return failure();
  for (auto [d, size] : llvm::enumerate(shapeOf(getOperand())))
    if (size != 1 && !v2.equal("the size of operand dimension " + Twine(d),
                               size, getType().getDimSize(dims[d])))
      return failure();
  return success();
}

LogicalResult ReshapeOp::verify() {
  return success(Rule(*this, 1).equal("the result's element count",
                                      getType().getNumElements(),
                                      getOperand().getType().getNumElements()));
}

LogicalResult TransposeOp::verify() {
  Rule v1(*this, 1);
  int64_t rank = rankOf(getOperand());
  return success(
      v1.list("the permutation", getPermutation(), rank, 0) &&
      v1.dimensions("the permutation", getPermutation(), rank) &&
      gives(*this, 2, pick(shapeOf(getOperand()), getPermutation())));
}

LogicalResult SliceOp::verify() {
  Rule v1(*this, 1);
  ArrayRef<int64_t> starts = getStartIndices(), limits = getLimitIndices();
  return success(
      v1.fits("the limits", limits, shapeOf(getOperand())) &&
      v1.fits("the starts", starts, limits) &&
      v1.list("the strides", getStrides(), rankOf(getOperand()), 1) &&
      gives(*this, 2, getSlicedShape(starts, limits, getStrides())));
}

LogicalResult ReverseOp::verify() {
  return success(Rule(*this, 1).dimensions("dimensions", getDimensions(),
                                           getType().getRank()));
}

LogicalResult PadOp::verify() {
  Rule v1(*this, 1);
  int64_t rank = rankOf(getOperand());
  ArrayRef<int64_t> low = getEdgePaddingLow(), high = getEdgePaddingHigh();
  return success(
      v1.list("the low padding", low, rank, -kMaxElements) &&
      v1.list("the high padding", high, rank, -kMaxElements) &&
      v1.list("the interior padding", getInteriorPadding(), rank, 0) &&
      gives(*this, 2,
            getPaddedShape(shapeOf(getOperand()), low, high,
                           getInteriorPadding())));
}

LogicalResult ConcatenateOp::verify() {
  Rule v1(*this, 1), v2(*this, 2);
  int64_t dimension = getDimension();
  if (!v1.holds(!getInputs().empty(), "expected at least one input") ||
      !v1.dimensions("dimension", dimension, rankOf(getOperand(0))))
    return failure();
  Shape shape(shapeOf(getOperand(0)));
  for (Value input : getInputs()) {
    if (dimension < rankOf(input))
      shape[dimension] = shapeOf(input)[dimension];
    if (!v2.tensor("an input", input, shape, elementTypeOf(getOperand(0))))
      return failure();
  }
  return success(gives(*this, 3, getConcatenatedShape(getInputs(), dimension)));
}

static bool hasStartIndices(Operation *op, ValueRange starts) {
  Rule v1(op, 1);
  return v1.equal("the number of start indices", std::ssize(starts),
                  rankOf(op->getOperand(0))) &&
         llvm::all_of(starts, [&](Value start) {
           return v1.equal("the type of a start index", start.getType(),
                           starts.front().getType());
         });
}

LogicalResult DynamicSliceOp::verify() {
  return success(hasStartIndices(*this, getStartIndices()) &&
                 Rule(*this, 2).fits("slice_sizes", getSliceSizes(),
                                     shapeOf(getOperand())) &&
                 gives(*this, 3, getSliceSizes()));
}

LogicalResult DynamicUpdateSliceOp::verify() {
  return success(hasStartIndices(*this, getStartIndices()) &&
                 Rule(*this, 2).fits("the update's shape", shapeOf(getUpdate()),
                                     shapeOf(getOperand())));
}

// gather and scatter

/// Rules V1 to V3.
static bool isWellFormed(Operation *op, const Indexing &indexing) {
  Rule v1(op, 1), v2(op, 2), v3(op, 3);
  ArrayRef<int64_t> operand = shapeOf(indexing.operand),
                    indices = shapeOf(indexing.indices),
                    batch = indexing.indexBatchDims;
  int64_t rank = std::ssize(operand), vectorDim = indexing.indexVectorDim;
  return v1.dimensions("the collapsed and batching dimensions",
                       indexing.getDroppedDims(), rank) &&
         v1.equal("the number of window dimensions",
                  std::ssize(indexing.packedWindowDims),
                  std::ssize(indexing.operandWindowDims)) &&
         v2.within("index_vector_dim", vectorDim, 0, std::ssize(indices)) &&
         v2.list("the index map", indexing.startDims,
                 joinDims(indices, 1)[vectorDim], 0) &&
         v2.dimensions("the indexed and batching dimensions",
                       joinDims(indexing.startDims, indexing.operandBatchDims),
                       rank) &&
         v3.dimensions("the indices' batching dimensions", batch,
                       std::ssize(indices)) &&
         v3.holds(!llvm::is_contained(batch, vectorDim),
                  "index_vector_dim is a batching dimension") &&
         v3.equal("the indices' batch", pick(indices, batch),
                  pick(operand, indexing.operandBatchDims));
}

/// Rule V5, but for the sizes of the window. `what` names the packed tensor.
static bool packsWindows(Rule v5, const Indexing &indexing, StringRef what) {
  ArrayRef<int64_t> dims = indexing.packedWindowDims;
  return v5.dimensions("the window dimensions", dims,
                       rankOf(indexing.packed)) &&
         v5.holds(llvm::is_sorted(dims), "the window dimensions must ascend") &&
         v5.equal("the batch of " + what,
                  dropDims(shapeOf(indexing.packed), dims),
                  dropDims(shapeOf(indexing.indices), indexing.indexVectorDim));
}

LogicalResult GatherOp::verify() {
  Indexing indexing(*this);
  Rule v4(*this, 4), v5(*this, 5);
  Shape dropped = indexing.getDroppedDims();
  // An empty slice has no element to give, unless none is asked for.
  int64_t least = getType().getNumElements() == 0 ? 0 : 1;
  return success(
      isWellFormed(*this, indexing) &&
      v4.fits("slice_sizes", getSliceSizes(), shapeOf(getOperand())) &&
      v4.within("the collapsed and batching slice sizes",
                pick(getSliceSizes(), dropped), least, 1) &&
      packsWindows(v5, indexing, "the result") &&
      v5.equal("the result's slice",
               pick(getType().getShape(), indexing.packedWindowDims),
               dropDims(getSliceSizes(), dropped)) &&
      gives(*this, 5, getType().getShape()));
}

LogicalResult ScatterOp::verifyRegions() {
  Rule v4(*this, 4), v5(*this, 5), v6(*this, 6);
  if (!v4.holds(getNumOperands() % 2 == 1,
                "expected an update for each input") ||
      !v4.oneShape("input", getInputs()) ||
      !v4.oneShape("update", getUpdates()))
    return failure();
  for (auto [input, update] : llvm::zip_equal(getInputs(), getUpdates()))
    if (!v4.equal("the element type of an update", elementTypeOf(update),
                  elementTypeOf(input)))
      return failure();

  Indexing indexing(*this);
  Value input = indexing.operand;
  return success(
      isWellFormed(*this, indexing) &&
      packsWindows(v5, indexing, "the updates") &&
      v5.fits("the updates' window",
              pick(shapeOf(indexing.packed), indexing.packedWindowDims),
              dropDims(shapeOf(input), indexing.getDroppedDims())) &&
      v6.combiner(getUpdateComputation(), getInputs(), getResults()) &&
      v6.oneShape("result", getResults()) &&
      v6.equal("the results' shape", shapeOf(getResult(0)), shapeOf(input)));
}

} // namespace weir::stablehlo
