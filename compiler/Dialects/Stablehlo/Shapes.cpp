//===- Shapes.cpp - The shapes and types that ops give --------------------===//

#include "compiler/Dialects/Stablehlo/Shapes.h"

#include "compiler/Dialects/Stablehlo/CompoundOps.h"

namespace weir {

bool isSaneShape(ArrayRef<int64_t> shape) {
  // An empty tensor is bounded too, since its strides multiply its other sizes.
  uint64_t product = 1;
  for (int64_t size : shape)
    product = llvm::SaturatingMultiply<uint64_t>(product, size == 0 ? 1 : size);
  return std::ssize(shape) <= kMaxRank && product <= kMaxElements;
}

RankedTensorType getPartType(RankedTensorType type) {
  auto complex = dyn_cast<ComplexType>(type.getElementType());
  return complex ? type.clone(complex.getElementType()) : type;
}

Shape getOtherDims(int64_t rank, ArrayRef<int64_t> dims,
                   ArrayRef<int64_t> moreDims) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t dim) {
    return !llvm::is_contained(dims, dim) && !llvm::is_contained(moreDims, dim);
  });
}

Shape dropDims(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  return pick(shape, getOtherDims(std::ssize(shape), dims));
}

Shape joinDims(ArrayRef<int64_t> first, ArrayRef<int64_t> second) {
  Shape joined(first);
  llvm::append_range(joined, second);
  return joined;
}

Shape getSlicedShape(ArrayRef<int64_t> starts, ArrayRef<int64_t> limits,
                     ArrayRef<int64_t> strides) {
  Shape shape;
  for (auto [start, limit, stride] : llvm::zip_equal(starts, limits, strides))
    shape.push_back(llvm::divideCeilSigned(limit - start, stride));
  return shape;
}

/// The span of `size` elements that are `step` apart. Saturates, far above any
/// size that is allowed, instead of overflowing.
static int64_t dilate(int64_t size, int64_t step) {
  constexpr uint64_t kCap = uint64_t{1} << 61;
  if (size == 0)
    return 0;
  uint64_t last = llvm::SaturatingMultiply<uint64_t>(size - 1, step);
  return static_cast<int64_t>(std::min(last, kCap)) + 1;
}

Shape getPaddedShape(ArrayRef<int64_t> shape, ArrayRef<int64_t> low,
                     ArrayRef<int64_t> high, ArrayRef<int64_t> interior) {
  Shape padded;
  for (auto [d, size] : llvm::enumerate(shape))
    padded.push_back(low[d] + dilate(size, interior[d] + 1) + high[d]);
  return padded;
}

Shape getConcatenatedShape(ValueRange inputs, int64_t dimension) {
  Shape shape(shapeOf(inputs.front()));
  for (Value input : inputs.drop_front())
    shape[dimension] += shapeOf(input)[dimension];
  return shape;
}

Shape Window::getPositions(ArrayRef<int64_t> input) const {
  Shape positions;
  for (auto [d, size] : llvm::enumerate(input)) {
    int64_t room = low[d] + dilate(size, inputDilations[d]) + high[d] -
                   dilate(sizes[d], dilations[d]);
    positions.push_back(room < 0 ? 0 : room / strides[d] + 1);
  }
  return positions;
}

static Window makeWindow(ArrayRef<int64_t> sizes, DenseI64ArrayAttr strides,
                         DenseI64ArrayAttr dilations,
                         DenseI64ArrayAttr inputDilations,
                         DenseIntElementsAttr padding) {
  auto orOnes = [&](DenseI64ArrayAttr values) {
    return values ? Shape(values.asArrayRef()) : Shape(sizes.size(), 1);
  };
  Window window{Shape(sizes), orOnes(strides), orOnes(dilations),
                orOnes(inputDilations)};
  for (size_t d = 0; d < sizes.size(); ++d) {
    window.low.push_back(padding ? padding.getValues<int64_t>()[2 * d] : 0);
    window.high.push_back(padding ? padding.getValues<int64_t>()[2 * d + 1]
                                  : 0);
  }
  return window;
}

Window getWindow(Operation *op) {
  if (auto reduce = dyn_cast<stablehlo::ReduceWindowOp>(op))
    return makeWindow(reduce.getWindowDimensions(),
                      reduce.getWindowStridesAttr(),
                      reduce.getWindowDilationsAttr(),
                      reduce.getBaseDilationsAttr(), reduce.getPaddingAttr());
  if (auto select = dyn_cast<stablehlo::SelectAndScatterOp>(op))
    return makeWindow(select.getWindowDimensions(),
                      select.getWindowStridesAttr(), {}, {},
                      select.getPaddingAttr());
  auto conv = cast<stablehlo::ConvolutionOp>(op);
  return makeWindow(
      pick(shapeOf(conv.getRhs()),
           conv.getDimensionNumbers().getKernelSpatialDimensions()),
      conv.getWindowStridesAttr(), conv.getRhsDilationAttr(),
      conv.getLhsDilationAttr(), conv.getPaddingAttr());
}

} // namespace weir
