//===- Access.cpp - Where in memory an operand's elements lie -------------===//

#include "compiler/Codegen/Common/Access.h"

namespace weir::codegen {

std::optional<Access> traceAccess(Value value, Point point, GetStart getStart) {
  bool isConverted = false;
  while (Operation *op = value.getDefiningOp()) {
    if (isView(op))
      point = getOperandPoint(op, point);
    else if (auto slice = dyn_cast<stablehlo::DynamicSliceOp>(op))
      point = shiftPoint(point, slice.getStartIndices(), shapeOf(slice),
                         shapeOf(slice.getOperand()), getStart);
    else if (!isa<stablehlo::ConvertOp>(op) || std::exchange(isConverted, true))
      return std::nullopt;
    value = op->getOperand(0);
  }
  return Access{cast<BlockArgument>(value), point};
}

std::optional<Access> traceAccess(Value value, Point point, IndexPool &pool) {
  return traceAccess(value, std::move(point), [&](Value, int64_t count) {
    return pool.getVariable(count);
  });
}

Point shiftPoint(Point point, ValueRange starts, ArrayRef<int64_t> sizes,
                 ArrayRef<int64_t> whole, GetStart getStart) {
  for (auto [dim, start] : llvm::enumerate(starts))
    if (sizes[dim] < whole[dim])
      point[dim] = point[dim] + getStart(start, whole[dim] - sizes[dim] + 1);
  return point;
}

Indexing::Indexing(stablehlo::GatherOp op)
    : indices(op.getStartIndices()), windowShape(op.getSliceSizes()) {
  stablehlo::GatherDimensionNumbersAttr dims = op.getDimensionNumbers();
  indexVectorDim = dims.getIndexVectorDim();
  startDims = dims.getStartIndexMap();
  operandBatchDims = dims.getOperandBatchingDims();
  indexBatchDims = dims.getStartIndicesBatchingDims();
  packedWindowDims = dims.getOffsetDims();
  operandWindowDims = getOtherDims(
      std::ssize(windowShape), dims.getCollapsedSliceDims(), operandBatchDims);
}

Indexing::Indexing(stablehlo::ScatterOp op)
    : indices(op.getScatterIndices()),
      windowShape(typeOf(op.getResult(0)).getRank(), 1) {
  stablehlo::ScatterDimensionNumbersAttr dims = op.getScatterDimensionNumbers();
  indexVectorDim = dims.getIndexVectorDim();
  startDims = dims.getScatterDimsToOperandDims();
  operandBatchDims = dims.getInputBatchingDims();
  indexBatchDims = dims.getScatterIndicesBatchingDims();
  packedWindowDims = dims.getUpdateWindowDims();
  operandWindowDims = getOtherDims(
      std::ssize(windowShape), dims.getInsertedWindowDims(), operandBatchDims);
  for (auto [dim, from] : llvm::zip_equal(operandWindowDims, packedWindowDims))
    windowShape[dim] = shapeOf(op.getUpdates().front())[from];
}

Point Indexing::getBatchPoint(ArrayRef<Index> packed) const {
  Point point =
      pick(packed, getOtherDims(std::ssize(packed), packedWindowDims));
  if (indexVectorDim < typeOf(indices).getRank())
    point.insert(point.begin() + indexVectorDim, 0);
  return point;
}

Point Indexing::getIndexPoint(ArrayRef<Index> packed, int64_t component) const {
  Point point = getBatchPoint(packed);
  if (indexVectorDim < std::ssize(point))
    point[indexVectorDim] = component;
  return point;
}

Point Indexing::getWindowPoint(ArrayRef<Index> packed,
                               ArrayRef<Index> start) const {
  Point point(windowShape.size());
  place(point, operandWindowDims, pick(packed, packedWindowDims));
  place(point, operandBatchDims, pick(getBatchPoint(packed), indexBatchDims));
  for (auto [index, offset] : llvm::zip_equal(point, start))
    index = index + offset;
  return point;
}

} // namespace weir::codegen
