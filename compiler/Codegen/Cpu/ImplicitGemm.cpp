//===- ImplicitGemm.cpp - A convolution as a GEMM, without im2col ---------===//
// A workgroup packs the patch of the input that its band of the result needs,
// with the padding and with channels last. The microkernel indexes that patch,
// in which each row of a filter's window is one contiguous run of K.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Gemm.h"

namespace weir::codegen::cpu {

using stablehlo::ConvolutionOp;

ImplicitGemm::ImplicitGemm(ConvolutionOp op, const Machine &machine,
                           int64_t blockM)
    : Gemm(op, machine) {
  auto pixelDims = op.getDimensionNumbers().getOutputSpatialDimensions();
  pixelShape = pick(shapeOf(op), pixelDims);
  // The batch, and then the spatial dimensions. A line has no padding.
  Box all = lhs.box;
  auto getLine = [&] { return all.takeBack(pixelDims.size() - bandDim - 1); };
  while ((linePixels = getLine().getCapacity()) > blockM ||
         !getLine().isWhole())
    pixelShape[bandDim++] = 1;

  // A batch is now a group and a slab: `pixels` consecutive pixels of an image.
  int64_t pixels = product(pixelShape), slabs = getM() / pixels;
  std::array batchShape = {batches, slabs};
  batchBox = all.slice(0, bandDim + 1);
  batchBox.shape.insert(batchBox.shape.begin(), batches);
  batchBox.extents.insert(batchBox.extents.begin(), batches);
  batches *= slabs;
  lhs.size = pixels;
  lhs.box = all.takeBack(pixelDims.size() - bandDim);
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

/// Copies `spans` (the spatial ones, then channels) of the input at `corner`.
static Buffer packPatch(Evaluator &evaluator, const Gemm &gemm,
                        const Point &corner, ArrayRef<int64_t> shape,
                        ArrayRef<Span> spans) {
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
      return gemm.toSumType(
          b, evaluator.getOr(input, point, zero, gemm.lhs.extents));
    };
    auto locate = [&](const Index &x, const Index &channel) {
      return linearize(inPatch(x, channel), shape);
    };
    Value isNeeded;
    for (auto [index, span] : llvm::zip(line, spans))
      if (span.end)
        isNeeded =
            b.both(isNeeded,
                   (Expr(b, b.materialize(index)) < Expr(b, span.end)).value());
    b.when(isNeeded, [&] {
      copyMatrix(b, spans.end()[-2], spans.back(), get, {patch, locate});
    });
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
    KernelBuilder &b = context.b;
    SmallVector<Span> spans;
    for (auto [i, size] : llvm::enumerate(band)) {
      int64_t reach = (size - 1) * strides[i] + 1;
      Size end = reach + (gemm.kBox.extents[i] - 1) * dilations[i];
      shape[i] = reach + (shape[i] - 1) * dilations[i];
      spans.push_back(b.getSpan(shape[i], end));
      if (i != gemm.bandDim || !rows.end)
        continue;
      Expr lines = Expr(b, b.getLiveLength(rows)) / gemm.linePixels;
      spans.back().end =
          (Expr(b, b.getSize(end)) - (size - lines) * strides[i]).value();
    }
    spans.push_back(b.cover(gemm.kBox.takeBack(1)));
    Point corner = gemm.lhs.locate(batch, 0, rows.begin);
    return Matrix{packPatch(context.evaluator, gemm, corner, shape, spans),
                  [=, &b, &gemm](const Index &m, const Index &k) {
                    Point pixel = delinearize(m - rows.begin, band);
                    Point tap =
                        delinearize(b.locate(gemm.kBox, k), gemm.kShape);
                    for (auto [i, index] : llvm::enumerate(pixel))
                      tap[i] = index * strides[i] + tap[i] * dilations[i];
                    return linearize(tap, shape);
                  }};
  });
}

} // namespace weir::codegen::cpu
