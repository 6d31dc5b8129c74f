//===- SimplifyConvolutions.cpp - Multiply no needless zeros --------------===//

#include "compiler/Simplify/Patterns.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// With channels last and a window of one pixel, pixels are a matrix's rows.
LogicalResult multiplyForPointwiseConvolution(ConvolutionOp op,
                                              PatternRewriter &rewriter) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  int64_t rank = op.getType().getRank();
  ArrayRef<int64_t> kernelShape = shapeOf(op.getRhs());
  auto isZero = [](int64_t pad) { return pad == 0; };
  if (dims.getOutputFeatureDimension() != rank - 1 ||
      op.getFeatureGroupCount() != 1 || countElements(op.getLhs()) == 0 ||
      product(pick(kernelShape, dims.getKernelSpatialDimensions())) != 1 ||
      !llvm::all_of(op.getLowPadding(), isZero) ||
      !llvm::all_of(op.getHighPadding(), isZero))
    return failure();

  SmallVector<int64_t> order(rank, dims.getInputFeatureDimension());
  SmallVector<int64_t> zeros(rank), strides(rank, 1);
  order[dims.getOutputBatchDimension()] = dims.getInputBatchDimension();
  for (auto [from, to, stride] :
       llvm::zip_equal(dims.getInputSpatialDimensions(),
                       dims.getOutputSpatialDimensions(), op.getStrides()))
    std::tie(order[to], strides[to]) = std::pair(from, stride);
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value pixels = TransposeOp::create(b, op.getLhs(), order);
  pixels = SliceOp::create(b, pixels, zeros, shapeOf(pixels), strides);
  int64_t in = dims.getKernelInputFeatureDimension();
  int64_t out = dims.getKernelOutputFeatureDimension();
  Value matrix = ReshapeOp::create(
      b,
      typeOf(op.getRhs())
          .clone(pick(kernelShape, {std::min(in, out), std::max(in, out)})),
      op.getRhs());
  rewriter.replaceOpWithNewOp<DotGeneralOp>(
      op, op.getType(), pixels, matrix,
      DotDimensionNumbersAttr::get(op.getContext(), {}, {}, rank - 1,
                                   in < out ? 0 : 1));
  return success();
}

/// The op that pads the input with zeros, and along spatial dimensions only.
PadOp getZeroPadding(ConvolutionOp op) {
  auto pad = op.getLhs().getDefiningOp<PadOp>();
  if (!pad || countElements(pad.getOperand()) == 0 ||
      getSplatElement(pad.getPaddingValue()) !=
          Builder(op).getZeroAttr(pad.getType().getElementType()))
    return nullptr;
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  for (int64_t dim :
       {dims.getInputBatchDimension(), dims.getInputFeatureDimension()})
    if (pad.getEdgePaddingLow()[dim] || pad.getEdgePaddingHigh()[dim] ||
        pad.getInteriorPadding()[dim])
      return nullptr;
  return pad;
}

LogicalResult absorbPadding(ConvolutionOp op, PatternRewriter &rewriter) {
  PadOp pad = getZeroPadding(op);
  if (!pad)
    return failure();
  // Negative padding crops.
  SmallVector<int64_t> limits(shapeOf(pad.getOperand())), padding;
  SmallVector<int64_t> starts(limits.size()), ones(limits.size(), 1);
  for (auto [dim, ownLow, ownHigh] :
       llvm::zip_equal(op.getDimensionNumbers().getInputSpatialDimensions(),
                       op.getLowPadding(), op.getHighPadding())) {
    int64_t low = pad.getEdgePaddingLow()[dim],
            high = pad.getEdgePaddingHigh()[dim];
    starts[dim] = std::max<int64_t>(-low, 0);
    limits[dim] += std::min<int64_t>(high, 0);
    padding.append({ownLow + std::max<int64_t>(low, 0),
                    ownHigh + std::max<int64_t>(high, 0)});
    if (pad.getInteriorPadding()[dim] != 0 || starts[dim] >= limits[dim])
      return failure();
  }
  Value input = SliceOp::create(rewriter, op.getLoc(), pad.getOperand(), starts,
                                limits, ones);
  rewriter.modifyOpInPlace(op, [&] {
    op.getLhsMutable().assign(input);
    op.setPaddingAttr(DenseIntElementsAttr::get(
        RankedTensorType::get({std::ssize(padding) / 2, 2},
                              rewriter.getI64Type()),
        padding));
  });
  return success();
}

/// A transposed convolution puts zeros between its inputs. If those are `step`
/// apart, every `step`th result meets them with the same few of its taps.
LogicalResult splitIntoPhases(ConvolutionOp op, PatternRewriter &rewriter) {
  constexpr int64_t kMostPhases = 4;
  PadOp pad = getZeroPadding(op);
  if (!pad || countElements(op) == 0 || countElements(op.getRhs()) == 0)
    return failure();
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  auto holes = pick(pad.getInteriorPadding(), dims.getInputSpatialDimensions());
  size_t i = llvm::find_if(holes, llvm::identity()) - holes.begin();
  if (i == holes.size() || holes.size() > 2 || holes[i] >= kMostPhases ||
      op.getStrides()[i] != 1 || op.getDilations()[i] != 1 ||
      op.getLowPadding()[i] != 0 || op.getHighPadding()[i] != 0)
    return failure();
  int64_t in = dims.getInputSpatialDimensions()[i],
          out = dims.getOutputSpatialDimensions()[i],
          window = dims.getKernelSpatialDimensions()[i];
  int64_t step = holes[i] + 1, rank = op.getType().getRank();
  int64_t inputs = shapeOf(pad.getOperand())[in], size = shapeOf(op)[out],
          taps = shapeOf(op.getRhs())[window];
  auto with = [](ArrayRef<int64_t> values, int64_t dim, int64_t value) {
    SmallVector<int64_t> changed(values);
    changed[dim] = value;
    return changed;
  };

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  SmallVector<int64_t> zeros(rank), ones(rank, 1);
  Attribute zero = b.getZeroAttr(op.getType().getElementType());
  Value sum;
  for (int64_t phase : llvm::seq(std::min(step, size))) {
    int64_t shift = pad.getEdgePaddingLow()[in] - phase;
    int64_t firstTap = llvm::mod(shift, step), low = (shift - firstTap) / step;
    if (firstTap >= taps)
      continue;
    int64_t count = llvm::divideCeilSigned(size - phase, step);
    Value kernel =
        SliceOp::create(b, op.getRhs(), with(zeros, window, firstTap),
                        shapeOf(op.getRhs()), with(ones, window, step));
    int64_t high = count + shapeOf(kernel)[window] - 1 - low - inputs;
    Value input = PadOp::create(b, pad.getOperand(), pad.getPaddingValue(),
                                with(pad.getEdgePaddingLow(), in, low),
                                with(pad.getEdgePaddingHigh(), in, high),
                                with(pad.getInteriorPadding(), in, 0));
    Value part = ConvolutionOp::create(
        b, TypeRange(op.getType().clone(with(shapeOf(op), out, count))),
        ValueRange{input, kernel}, op->getAttrs());
    part = PadOp::create(
        b, part,
        createSplat(b, b.getLoc(), op.getType().clone(ArrayRef<int64_t>()),
                    zero),
        with(zeros, out, phase),
        with(zeros, out, size - 1 - phase - (count - 1) * step),
        with(zeros, out, step - 1));
    sum = sum ? AddOp::create(b, sum, part) : part;
  }
  rewriter.replaceOp(op, sum ? sum
                             : createSplat(b, b.getLoc(), op.getType(), zero));
  return success();
}

} // namespace

void addConvolutionPatterns(RewritePatternSet &patterns) {
  patterns.add(multiplyForPointwiseConvolution)
      .add(absorbPadding)
      .add(splitIntoPhases);
}

} // namespace weir::simplifier
