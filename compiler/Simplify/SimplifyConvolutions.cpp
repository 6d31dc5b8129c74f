//===- SimplifyConvolutions.cpp - Cheaper forms of convolutions -----------===//

#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// A channels-last 1x1 convolution is a matrix product whose rows are pixels.
Replacement multiplyForPointwiseConvolution(ImplicitLocOpBuilder &b,
                                            ConvolutionOp op) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  int64_t rank = op.getType().getRank();
  ArrayRef<int64_t> kernelShape = shapeOf(op.getRhs());
  auto isZero = [](int64_t pad) { return pad == 0; };
  if (dims.getOutputFeatureDimension() != rank - 1 ||
      op.getFeatureGroupCount() != 1 || countElements(op.getLhs()) == 0 ||
      product(pick(kernelShape, dims.getKernelSpatialDimensions())) != 1 ||
      !llvm::all_of(op.getLowPadding(), isZero) ||
      !llvm::all_of(op.getHighPadding(), isZero))
    return {};

  Shape order(rank, dims.getInputFeatureDimension());
  Shape zeros(rank), strides(rank, 1);
  order[dims.getOutputBatchDimension()] = dims.getInputBatchDimension();
  for (auto [from, to, stride] :
       llvm::zip_equal(dims.getInputSpatialDimensions(),
                       dims.getOutputSpatialDimensions(), op.getStrides()))
    std::tie(order[to], strides[to]) = std::pair(from, stride);
  Value pixels = TransposeOp::create(b, op.getLhs(), order);
  pixels = SliceOp::create(b, pixels, zeros, shapeOf(pixels), strides);
  int64_t in = dims.getKernelInputFeatureDimension();
  int64_t out = dims.getKernelOutputFeatureDimension();
  Value matrix =
      Expr(b, op.getRhs())
          .reshape(pick(kernelShape, {std::min(in, out), std::max(in, out)}));
  return inheritRounding(
      op, DotGeneralOp::create(b, op.getType(), pixels, matrix,
                               DotDimensionNumbersAttr::get(op.getContext(), {},
                                                            {}, rank - 1,
                                                            in < out ? 0 : 1)));
}

/// The pad op that makes the input, if it adds zeros along spatial dimensions
/// only. Otherwise null.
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

Replacement absorbPadding(ImplicitLocOpBuilder &b, ConvolutionOp op) {
  PadOp pad = getZeroPadding(op);
  if (!pad)
    return {};
  // Negative padding becomes a slice.
  Window window = getWindow(op);
  Shape limits(shapeOf(pad.getOperand()));
  Shape starts(limits.size()), ones(limits.size(), 1);
  for (auto [i, dim] :
       llvm::enumerate(op.getDimensionNumbers().getInputSpatialDimensions())) {
    int64_t low = pad.getEdgePaddingLow()[dim],
            high = pad.getEdgePaddingHigh()[dim];
    starts[dim] = std::max<int64_t>(-low, 0);
    limits[dim] += std::min<int64_t>(high, 0);
    window.low[i] += std::max<int64_t>(low, 0);
    window.high[i] += std::max<int64_t>(high, 0);
    if (pad.getInteriorPadding()[dim] != 0 || starts[dim] >= limits[dim])
      return {};
  }
  op.getLhsMutable().assign(
      SliceOp::create(b, pad.getOperand(), starts, limits, ones));
  op.setPaddingAttr(getPaddingAttr(op.getContext(), window.low, window.high));
  return op;
}

/// Polyphase decomposition. A transposed convolution puts zeros between its
/// inputs, which end up `step` apart. Results that are `step` apart meet those
/// inputs with the same filter taps, so each such phase is a dense convolution.
Replacement splitIntoPhases(ImplicitLocOpBuilder &b, ConvolutionOp op) {
  constexpr int64_t kMaxPhases = 4;
  PadOp pad = getZeroPadding(op);
  if (!pad || countElements(op) == 0 || countElements(op.getRhs()) == 0)
    return {};
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  auto holes = pick(pad.getInteriorPadding(), dims.getInputSpatialDimensions());
  size_t i = llvm::find_if(holes, llvm::identity()) - holes.begin();
  if (i == holes.size() || holes.size() > 2 || holes[i] >= kMaxPhases ||
      op.getStrides()[i] != 1 || op.getDilations()[i] != 1 ||
      op.getLowPadding()[i] != 0 || op.getHighPadding()[i] != 0)
    return {};
  int64_t in = dims.getInputSpatialDimensions()[i],
          out = dims.getOutputSpatialDimensions()[i],
          window = dims.getKernelSpatialDimensions()[i];
  int64_t step = holes[i] + 1, rank = op.getType().getRank();
  int64_t inputs = shapeOf(pad.getOperand())[in], size = shapeOf(op)[out],
          taps = shapeOf(op.getRhs())[window];
  auto with = [](ArrayRef<int64_t> values, int64_t dim, int64_t value) {
    Shape changed(values);
    changed[dim] = value;
    return changed;
  };

  Shape zeros(rank), ones(rank, 1);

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
        b, part, Expr::full(b, getScalarType(elementTypeOf(op)), 0),
        with(zeros, out, phase),
        with(zeros, out, size - 1 - phase - (count - 1) * step),
        with(zeros, out, step - 1));
    sum = sum ? AddOp::create(b, sum, part) : part;
  }
  return sum ? sum : Expr::full(b, op.getType(), 0).get();
}

} // namespace

void addConvolutionRewrites(Rewrites &rewrites) {
  rewrites.add<ConvolutionOp>(multiplyForPointwiseConvolution);
  rewrites.add<ConvolutionOp>(absorbPadding);
  rewrites.add<ConvolutionOp>(splitIntoPhases);
}

} // namespace weir::simplifier
