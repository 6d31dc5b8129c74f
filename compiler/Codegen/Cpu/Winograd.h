//===- Winograd.h - What Winograd's kernel and its filters share ----------===//
// A square tile of m x m results needs n x n inputs, where n = m + 2 is the
// `window`. After a linear transform of inputs and filters, a tile takes one
// multiplication for each of n x n positions, in place of 9 for each result.
// The transforms are Toom-Cook's: they evaluate polynomials at n - 1 points and
// at infinity, and interpolate. Filters are transformed once, at load.
//
// The transforms mix all inputs of a tile and all taps of a filter, so the
// rounding error of the largest reaches every result. Where that would show,
// results are summed directly; docs/cpu-kernels.md gives the bound.

#pragma once

#include "compiler/Codegen/Cpu/Gemm.h"

namespace weir::codegen::cpu {

/// The taps along each side of a filter.
inline constexpr int64_t kTaps = 3;

using Coefficients = SmallVector<SmallVector<double>>;

/// The matrices that the literature calls B^T, G and A^T.
struct Transforms {
  explicit Transforms(int64_t n);

  Coefficients input, filter, result;
};

/// Passes `matrix` X `matrix`^T to `put`, where `get` gives the square X.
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

  int64_t getPanels() const { return panels; }
  /// The filters of `panel` at one of the 9 taps, as they were given. Rows are
  /// input channels, and columns count from the panel's first.
  Matrix getTap(const Index &panel, const Index &tap) const;
  /// Whether a filter of `panel` has too wide a range to be used transformed.
  Value hasUnsafeFilter(const Index &panel) const;

  /// Transforms one panel of the dispatch's output into the buffer.
  void store(Evaluator &evaluator, const Index &panel, int64_t lanes) const;

private:
  Matrix getPlane(const Index &plane) const;
  Matrix getTransformed(const Index &panel, const Index &y,
                        const Index &x) const;
  Value isUnsafe(const Index &panel, const Index &column) const;

  KernelBuilder &b;
  Buffer buffer;
  fusion::LayoutAttr layout;
  int64_t n, channels, features, tileN, panels;
};

} // namespace weir::codegen::cpu
