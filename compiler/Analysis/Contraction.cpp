//===- Contraction.cpp - Dots and convolutions as batched GEMMs -----------===//

#include "compiler/Analysis/Contraction.h"

namespace weir {

DotOperand::DotOperand(stablehlo::DotGeneralOp op, unsigned number)
    : value(op.getOperand(number)) {
  stablehlo::DotDimensionNumbersAttr dims = op.getDotDimensionNumbers();
  batchDims = number == 0 ? dims.getLhsBatchingDimensions()
                          : dims.getRhsBatchingDimensions();
  kDims = number == 0 ? dims.getLhsContractingDimensions()
                      : dims.getRhsContractingDimensions();
  freeDims = getOtherDims(typeOf(value).getRank(), batchDims, kDims);
}

Point DotOperand::getPoint(const Index &batch, const Index &k,
                           const Index &free) const {
  Point point(typeOf(value).getRank());
  place(point, batchDims, delinearize(batch, getShape(batchDims)));
  place(point, kDims, delinearize(k, getShape(kDims)));
  place(point, freeDims, delinearize(free, getShape(freeDims)));
  return point;
}

Point getInputPoint(stablehlo::ConvolutionOp op, ArrayRef<Index> result,
                    ArrayRef<Index> kernel) {
  stablehlo::ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  ArrayRef<int64_t> kernelShape = shapeOf(op.getRhs());
  int64_t inDim = dims.getKernelInputFeatureDimension();
  int64_t outDim = dims.getKernelOutputFeatureDimension();
  Index group =
      kernel[outDim] / (kernelShape[outDim] / op.getFeatureGroupCount());
  SmallVector<int64_t> strides = op.getStrides(), low = op.getLowPadding(),
                       dilations = op.getDilations();

  Point input(result.size());
  input[dims.getInputBatchDimension()] = result[dims.getOutputBatchDimension()];
  input[dims.getInputFeatureDimension()] =
      group * kernelShape[inDim] + kernel[inDim];
  for (auto [i, in, out, tap] : llvm::enumerate(
           dims.getInputSpatialDimensions(), dims.getOutputSpatialDimensions(),
           dims.getKernelSpatialDimensions()))
    input[in] = result[out] * strides[i] + kernel[tap] * dilations[i] - low[i];
  return input;
}

static void describe(Contraction &gemm, stablehlo::DotGeneralOp op) {
  DotOperand lhs(op, 0), rhs(op, 1);
  auto toOperand = [](const DotOperand &operand) -> Contraction::Operand {
    return {operand.value, product(operand.getShape(operand.freeDims)),
            std::bind_front(&DotOperand::getPoint, operand)};
  };
  gemm.lhs = toOperand(lhs);
  gemm.rhs = toOperand(rhs);
  gemm.batches = product(lhs.getShape(lhs.batchDims));
  gemm.kShape = lhs.getShape(lhs.kDims);
  Box result = getBox(op);
  gemm.batchBox = result.slice(0, lhs.batchDims.size());
  gemm.lhs.box = result.slice(lhs.batchDims.size(), lhs.freeDims.size());
  gemm.rhs.box = result.takeBack(rhs.freeDims.size());
  gemm.kBox = getOperandBox(op, 0).pick(lhs.kDims);
  gemm.locateResult = [=](const Index &batch, const Index &m, const Index &n) {
    Point point = delinearize(batch, lhs.getShape(lhs.batchDims));
    point.append(delinearize(m, lhs.getShape(lhs.freeDims)));
    point.append(delinearize(n, rhs.getShape(rhs.freeDims)));
    return point;
  };
}

static void describe(Contraction &gemm, stablehlo::ConvolutionOp op,
                     bool featuresLast) {
  stablehlo::ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  SmallVector<int64_t> pixelDims = {dims.getOutputBatchDimension()};
  llvm::append_range(pixelDims, dims.getOutputSpatialDimensions());
  SmallVector<int64_t> kDims(dims.getKernelSpatialDimensions());
  kDims.push_back(dims.getKernelInputFeatureDimension());
  if (!featuresLast)
    llvm::sort(kDims);
  gemm.batches = op.getFeatureGroupCount();
  gemm.kShape = pick(shapeOf(op.getRhs()), kDims);
  int64_t features =
      shapeOf(op)[dims.getOutputFeatureDimension()] / gemm.batches;

  // The result and the filter both have one dimension for the group and N.
  auto makeLocator = [&](Value tensor, ArrayRef<int64_t> own, int64_t nDim) {
    return [=, own = llvm::to_vector(own), shape = pick(shapeOf(tensor), own)](
               const Index &group, const Index &position, const Index &n) {
      Point point(own.size() + 1);
      place(point, own, delinearize(position, shape));
      point[nDim] = group * features + n;
      return point;
    };
  };
  auto inResult = makeLocator(op, pixelDims, dims.getOutputFeatureDimension());
  auto inFilter =
      makeLocator(op.getRhs(), kDims, dims.getKernelOutputFeatureDimension());
  auto inInput = [=](const Index &group, const Index &k, const Index &m) {
    return getInputPoint(op, inResult(group, m, 0), inFilter(group, k, 0));
  };
  gemm.lhs = {op.getLhs(),
              product(pick(shapeOf(op), pixelDims)),
              inInput,
              true,
              getBox(op).pick(pixelDims),
              getOperandExtents(op, 0)};
  gemm.rhs = {op.getRhs(), features, inFilter, false, Box(features)};
  gemm.batchBox = Box(gemm.batches);
  gemm.kBox = getOperandBox(op, 1).pick(kDims);
  gemm.locateResult = inResult;
}

Contraction::Contraction(Operation *op, bool featuresLast)
    : result(op->getResult(0)) {
  if (auto dot = dyn_cast<stablehlo::DotGeneralOp>(op))
    describe(*this, dot);
  else
    describe(*this, cast<stablehlo::ConvolutionOp>(op), featuresLast);
}

void Contraction::transpose() {
  std::swap(lhs, rhs);
  locateResult = [locate = locateResult](const Index &batch, const Index &m,
                                         const Index &n) {
    return locate(batch, n, m);
  };
}

} // namespace weir
