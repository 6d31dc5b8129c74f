//===- ImplicitGemm.cpp - A convolution as a GEMM, without im2col ---------===//
// A workgroup packs the patch of the input that its band of the result needs,
// with the padding and with channels last. The microkernel indexes that patch,
// in which each row of a filter's window is one contiguous run of K.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Gemm.h"

namespace weir::codegen::cpu {

using stablehlo::ConvolutionOp;

ImplicitGemm::ImplicitGemm(ConvolutionOp op, const Machine &machine,
                           int64_t blockM)
    : Gemm(op, machine) {
  auto pixelDims = op.getDimensionNumbers().getOutputSpatialDimensions();
  pixelShape = pick(shapeOf(op), pixelDims);
  while ((linePixels = product(ArrayRef(pixelShape).drop_front(bandDim + 1))) >
         blockM)
    pixelShape[bandDim++] = 1;

  // A batch is now a group and a slab: `pixels` consecutive pixels of an image.
  int64_t pixels = product(pixelShape), slabs = getM() / pixels;
  std::array batchShape = {batches, slabs};
  batches *= slabs;
  lhs.size = pixels;
  rhs.locate = [=, inFilter = rhs.locate](const Index &batch, const Index &k,
                                          const Index &n) {
    return inFilter(delinearize(batch, batchShape)[0], k, n);
  };
  locateResult = [=, inResult = locateResult, shape = pixelShape](
                     const Index &batch, const Index &m, const Index &n) {
    Point outer = delinearize(batch, batchShape);
    Point point = inResult(outer[0], outer[1] * pixels, n);
    for (auto [dim, index] : llvm::zip_equal(pixelDims, delinearize(m, shape)))
      point[dim] = point[dim] + index;
    return point;
  };
  lhs.locate = [=, inResult = locateResult, inFilter = rhs.locate](
                   const Index &batch, const Index &k, const Index &m) {
    return getInputPoint(op, inResult(batch, m, 0), inFilter(batch, k, 0));
  };
}

/// Copies `shape` (the spatial sizes, then channels) of the input at `corner`.
static Buffer packPatch(Evaluator &evaluator, const Gemm &gemm,
                        const Point &corner, ArrayRef<int64_t> shape) {
  KernelBuilder &b = evaluator.getBuilder();
  auto dims = gemm.result.getDefiningOp<ConvolutionOp>().getDimensionNumbers();
  SmallVector<int64_t> inputDims(dims.getInputSpatialDimensions());
  inputDims.push_back(dims.getInputFeatureDimension());
  Value input = gemm.lhs.value;
  Buffer patch = b.allocate(getComputeType(gemm.sumType), product(shape));
  b.foldPoints(shape.drop_back(2), {}, [&](const Point &line, ValueRange) {
    auto inPatch = [&](const Index &x, const Index &channel) {
      Point point = line;
      point.append({x, channel});
      return point;
    };
    auto get = [&](const Index &x, const Index &channel) {
      Point point = corner;
      for (auto [dim, index] : llvm::zip_equal(inputDims, inPatch(x, channel)))
        point[dim] = point[dim] + index;
      Value zero = b.zero(getComputeType(typeOf(input).getElementType()));
      return gemm.toSumType(b, evaluator.getOr(input, point, zero));
    };
    auto locate = [&](const Index &x, const Index &channel) {
      return linearize(inPatch(x, channel), shape);
    };
    copyMatrix(b, shape.end()[-2], shape.back(), get, {patch, locate});
    return Values();
  });
  return patch;
}

void emitImplicitGemm(KernelContext &context) {
  auto op = cast<ConvolutionOp>(context.dispatch.getDominantOp());
  ImplicitGemm gemm(op, context.machine, context.config.getWorkgroup()[0]);
  SmallVector<int64_t> strides = op.getStrides(), dilations = op.getDilations();
  emitTiledGemm(context, gemm, [&](const Index &batch, const Span &rows) {
    SmallVector<int64_t, 4> band = gemm.pixelShape, shape = gemm.kShape;
    band[gemm.bandDim] = rows.getMaxLength() / gemm.linePixels;
    for (auto [i, size] : llvm::enumerate(band))
      shape[i] = (size - 1) * strides[i] + (shape[i] - 1) * dilations[i] + 1;
    Point corner = gemm.lhs.locate(batch, 0, rows.begin);
    return Matrix{packPatch(context.evaluator, gemm, corner, shape),
                  [=, &gemm](const Index &m, const Index &k) {
                    Point pixel = delinearize(m - rows.begin, band);
                    Point tap = delinearize(k, gemm.kShape);
                    for (auto [i, index] : llvm::enumerate(pixel))
                      tap[i] = index * strides[i] + tap[i] * dilations[i];
                    return linearize(tap, shape);
                  }};
  });
}

} // namespace weir::codegen::cpu
