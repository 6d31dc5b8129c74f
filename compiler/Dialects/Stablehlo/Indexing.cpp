//===- Indexing.cpp - What gather and scatter have in common --------------===//

#include "compiler/Dialects/Stablehlo/Indexing.h"

#include "compiler/Dialects/Stablehlo/StablehloOps.h"

namespace weir {

Indexing::Indexing(Operation *op) : operand(op->getOperand(0)) {
  auto gather = dyn_cast<stablehlo::GatherOp>(op);
  if (gather) {
    auto dims = gather.getDimensionNumbers();
    indices = gather.getStartIndices();
    packed = gather.getResult();
    indexVectorDim = dims.getIndexVectorDim();
    startDims = dims.getStartIndexMap();
    collapsedDims = dims.getCollapsedSliceDims();
    operandBatchDims = dims.getOperandBatchingDims();
    indexBatchDims = dims.getStartIndicesBatchingDims();
    packedWindowDims = dims.getOffsetDims();
  } else {
    auto scatter = cast<stablehlo::ScatterOp>(op);
    auto dims = scatter.getScatterDimensionNumbers();
    indices = scatter.getScatterIndices();
    packed = scatter.getUpdates().front();
    indexVectorDim = dims.getIndexVectorDim();
    startDims = dims.getScatterDimsToOperandDims();
    collapsedDims = dims.getInsertedWindowDims();
    operandBatchDims = dims.getInputBatchingDims();
    indexBatchDims = dims.getScatterIndicesBatchingDims();
    packedWindowDims = dims.getUpdateWindowDims();
  }
  operandWindowDims =
      dropDims(llvm::to_vector(llvm::seq(rankOf(operand))), getDroppedDims());
  windowShape =
      gather ? Shape(gather.getSliceSizes()) : Shape(rankOf(operand), 1);
  for (auto [dim, from] : llvm::zip(operandWindowDims, packedWindowDims))
    if (!gather && from >= 0 && from < rankOf(packed))
      windowShape[dim] = shapeOf(packed)[from];
}

SmallVector<Indexing::Source> Indexing::getSources() const {
  SmallVector<Source> sources;
  int64_t windows = 0;
  for (int64_t dim : llvm::seq(rankOf(packed))) {
    int64_t batch = dim - windows;
    if (llvm::is_contained(packedWindowDims, dim))
      sources.push_back({true, operandWindowDims[windows++]});
    else
      sources.push_back({false, batch + (batch >= indexVectorDim)});
  }
  return sources;
}

} // namespace weir
