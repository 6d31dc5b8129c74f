//===- Convolution.cpp - A convolution as a batch of matrix products ------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Product.h"

namespace weir::codegen::cpu {
namespace {

using namespace stablehlo;

/// Rows are the pixels of a band of the result. The part of the input that the
/// band needs is copied with its padding and with channels last, so that each
/// row of a window is one run of adjacent steps.
class Convolution : public Contraction {
public:
  Convolution(ConvolutionOp op, const Machine &machine)
      : Contraction(op, machine), op(op), dims(op.getDimensionNumbers()),
        resultSizes(pick(shapeOf(op), dims.getOutputSpatialDimensions())) {
    right = op.getRhs();
    depthDims.assign(dims.getKernelSpatialDimensions());
    depthDims.push_back(dims.getKernelInputFeatureDimension());
    depthShape = pick(shapeOf(right), depthDims);
    int64_t groups = op.getFeatureGroupCount();
    columns = shapeOf(op)[dims.getOutputFeatureDimension()] / groups;
    chooseTile(kMostConvolutionRows);

    // Bands cut one dimension. Those before it count as batches.
    while (product(ArrayRef(resultSizes).drop_front(bandDim + 1)) > blockRows)
      ++bandDim;
    batchShape = {groups, shapeOf(op)[dims.getOutputBatchDimension()]};
    llvm::append_range(batchShape, ArrayRef(resultSizes).take_front(bandDim));
    batches = product(batchShape);
    rows = product(ArrayRef(resultSizes).drop_front(bandDim));
    rowUnit = rows / resultSizes[bandDim];
  }

  Point getRightPoint(const Index &batch, const Index &step,
                      const Index &column) const override {
    Point point(typeOf(right).getRank());
    place(point, depthDims, delinearize(step, depthShape));
    point[dims.getKernelOutputFeatureDimension()] =
        delinearize(batch, batchShape)[0] * columns + column;
    return point;
  }

  Point getResultPoint(const Index &batch, const Index &row,
                       const Index &column) const override {
    Point outer = delinearize(batch, batchShape),
          point(typeOf(result).getRank());
    point[dims.getOutputFeatureDimension()] = outer[0] * columns + column;
    point[dims.getOutputBatchDimension()] = outer[1];
    place(point, dims.getOutputSpatialDimensions(), getPixel(batch, row));
    return point;
  }

  Left classifyLeft() const override { return Left::Copied; }

  Matrix getLeft(Evaluator &evaluator, const Index &batch,
                 const Span &someRows) const override {
    ConvolutionOp conv = op;
    SmallVector<int64_t> strides = conv.getStrides(),
                         dilations = conv.getDilations();
    SmallVector<int64_t> band = resultSizes, patchShape;
    std::fill_n(band.begin(), bandDim, 1);
    band[bandDim] = someRows.getMaxLength() / rowUnit;
    Point corner = getPixel(batch, someRows.begin);
    for (auto [i, low] : llvm::enumerate(conv.getLowPadding())) {
      patchShape.push_back((band[i] - 1) * strides[i] +
                           (depthShape[i] - 1) * dilations[i] + 1);
      corner[i] = corner[i] * strides[i] - low;
    }
    patchShape.push_back(depthShape.back());

    return {copyPatch(evaluator, batch, corner, patchShape),
            [=, this](const Index &row, const Index &step) {
              Point pixel = delinearize(row - someRows.begin, band);
              Point tap = delinearize(step, depthShape);
              for (auto [i, index] : llvm::enumerate(pixel))
                tap[i] = index * strides[i] + tap[i] * dilations[i];
              return linearize(tap, patchShape);
            }};
  }

private:
  Point getPixel(const Index &batch, const Index &row) const {
    Point pixel(ArrayRef<Index>(delinearize(batch, batchShape)).drop_front(2));
    pixel.append(delinearize(row, ArrayRef(resultSizes).drop_front(bandDim)));
    return pixel;
  }

  Buffer copyPatch(Evaluator &evaluator, const Index &batch,
                   const Point &corner, ArrayRef<int64_t> shape) const {
    KernelBuilder &b = evaluator.getBuilder();
    Value input = op->getOperand(0);
    Buffer patch = b.allocate(getComputeType(sumType), product(shape));
    Point outer = delinearize(batch, batchShape);
    b.foldPoints(shape.drop_back(2), {}, [&](const Point &line, ValueRange) {
      auto inPatch = [&](const Index &x, const Index &channel) {
        Point point = line;
        point.append({x, channel});
        return point;
      };
      auto get = [&](const Index &x, const Index &channel) {
        Point at = inPatch(x, channel), point(at.size() + 1);
        point[dims.getInputBatchDimension()] = outer[1];
        point[dims.getInputFeatureDimension()] =
            outer[0] * shape.back() + channel;
        for (auto [i, dim] : llvm::enumerate(dims.getInputSpatialDimensions()))
          point[dim] = corner[i] + at[i];
        Value zero = b.zero(getComputeType(typeOf(input).getElementType()));
        return toSumType(b, evaluator.getOr(input, point, zero));
      };
      copyMatrix(b, shape.end()[-2], shape.back(), get, patch,
                 [&](const Index &x, const Index &channel) {
                   return linearize(inPatch(x, channel), shape);
                 });
      return Values();
    });
    return patch;
  }

  ConvolutionOp op;
  ConvDimensionNumbersAttr dims;
  SmallVector<int64_t> resultSizes, depthDims, batchShape;
  int64_t bandDim = 0;
};

} // namespace

std::unique_ptr<Contraction> matchConvolution(ConvolutionOp op,
                                              const Machine &machine) {
  if (op.getStrides().empty())
    return nullptr;
  auto product = std::make_unique<Convolution>(op, machine);
  // With so few columns, as in a depthwise one, a plain loop does better.
  if (product->columns < 4 && product->getDepth() <= 256)
    return nullptr;
  return product;
}

} // namespace weir::codegen::cpu
