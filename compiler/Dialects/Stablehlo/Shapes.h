//===- Shapes.h - The shapes and types that ops give ----------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir {

using Shape = SmallVector<int64_t>;

/// Bounds on tensors, and on the strides and pads in attributes, under which
/// no arithmetic on shapes overflows.
inline constexpr int64_t kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

bool isSaneShape(ArrayRef<int64_t> shape);

inline int64_t rankOf(Value tensor) { return typeOf(tensor).getRank(); }
inline Type elementTypeOf(Value tensor) {
  return typeOf(tensor).getElementType();
}
inline RankedTensorType getScalarType(Type elementType) {
  return RankedTensorType::get({}, elementType);
}

/// The type of a complex tensor's real part. A real `type` comes back as it is.
RankedTensorType getPartType(RankedTensorType type);

inline int64_t product(ArrayRef<int64_t> sizes) {
  return llvm::product_of(sizes);
}
/// The elements of `values` at `dims`, in that order.
template <typename Range>
auto pick(const Range &values, ArrayRef<int64_t> dims) {
  return llvm::map_to_vector<4>(dims, [&](int64_t dim) { return values[dim]; });
}
/// The dimensions below `rank` that are in neither list.
Shape getOtherDims(int64_t rank, ArrayRef<int64_t> dims,
                   ArrayRef<int64_t> moreDims = {});
/// The entries of `shape` that are not at `dims`.
Shape dropDims(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
Shape joinDims(ArrayRef<int64_t> first, ArrayRef<int64_t> second);

Shape getSlicedShape(ArrayRef<int64_t> starts, ArrayRef<int64_t> limits,
                     ArrayRef<int64_t> strides);
Shape getPaddedShape(ArrayRef<int64_t> shape, ArrayRef<int64_t> low,
                     ArrayRef<int64_t> high, ArrayRef<int64_t> interior);
Shape getConcatenatedShape(ValueRange inputs, int64_t dimension);

/// A sliding window, with an entry in each list for each of its dimensions.
struct Window {
  Shape sizes, strides, dilations, inputDilations, low, high;

  /// How many positions the window takes along each dimension of `input`.
  Shape getPositions(ArrayRef<int64_t> input) const;
};

/// The window of a reduce_window, convolution or select_and_scatter, with
/// defaults for absent attributes.
Window getWindow(Operation *op);

} // namespace weir
