//===- Winograd.h - What Winograd's kernel and its filters share ----------===//
// A square tile of m x m results needs n x n inputs, where n = m + 2. After a
// linear transform of inputs and filters, it takes one product over channels
// for each of those n x n positions, in place of 9 for each result. The
// transforms are Toom-Cook's: they evaluate polynomials at n - 1 points and at
// infinity, and interpolate. Filters are transformed once, at load.
//
// The transforms mix all inputs of a tile and all taps of a filter, so the
// rounding error of the largest reaches every result. Where that would show,
// results are summed directly; docs/cpu-kernels.md gives the bound.

#pragma once

#include "compiler/Codegen/Cpu/Product.h"

namespace weir::codegen::cpu {

/// Along each side of a filter.
inline constexpr int64_t kTaps = 3;

using Coefficients = SmallVector<SmallVector<double>>;

struct Transforms {
  explicit Transforms(int64_t n);

  Coefficients input, filter, result;
};

/// Transforms a square along both dimensions.
void transformSquare(KernelBuilder &b, const Coefficients &matrix,
                     int64_t lanes, function_ref<Value(Index, Index)> get,
                     function_ref<void(Index, Index, Value)> put);

/// Filters in a layout with a window. Their buffer is a list of planes, each
/// with a panel's columns for every input channel: first n x n transformed
/// planes for each panel, and then its taps that the transform does not keep.
class WinogradFilters {
public:
  WinogradFilters(KernelBuilder &b, const Buffer &buffer,
                  RankedTensorType type);

  /// The filters of `panel` at one of the 9 taps, as they were given. Rows are
  /// input channels, and columns count from the panel's first.
  Matrix getTap(const Index &panel, const Index &tap) const;
  /// Whether a filter of `panel` must not be used in its transformed form.
  Value hasUnevenFilter(const Index &panel) const;

  /// Fills the buffer from the dispatch's output.
  void store(Evaluator &evaluator, Grid &grid) const;

private:
  Matrix getPlane(const Index &plane) const;
  Matrix getTransformed(const Index &panel, const Index &y,
                        const Index &x) const;
  Value isUneven(const Index &panel, const Index &column) const;

  KernelBuilder &b;
  Buffer buffer;
  fusion::LayoutAttr layout;
  int64_t n, depth, columns, width, panels;
};

} // namespace weir::codegen::cpu
