//===- FoldSizes.h - The values of the tensors that hold shapes -----------===//
// Exporters compute shapes with ordinary ops on small tensors of integers. This
// follows those ops symbolically. They need not have been verified.

#pragma once

#include "compiler/Dialects/Weir/Extents.h"

namespace weir::importer {

/// A tensor's elements in row-major order. One that depends on data has no
/// value.
using Elements = SmallVector<std::optional<Size>, 4>;

class SizeFolder {
public:
  /// Until dimensions have their ranges, no size is taken to overflow.
  explicit SizeFolder(bool hasRanges) : hasRanges(hasRanges) {}

  /// Works out what it can of the result of `op`. `getShape` gives the true
  /// shape of a tensor.
  void fold(Operation *op, function_ref<Extents(Value)> getShape);

  /// Empty unless something is known of `tensor`.
  Elements get(Value tensor) const { return known.lookup(tensor); }
  std::optional<Size> get(Value tensor, size_t position) const;
  /// Nothing unless every element is known.
  std::optional<Extents> getAll(Value tensor) const;
  void set(Value tensor, Elements elements);
  /// A varying size that was given up because it may overflow its type.
  std::optional<Size> getOverflow() const { return overflow; }

private:
  std::pair<double, double> getRange(Size size) const;
  bool fitsIn(Size size, Type type);
  Elements move(Operation *op, int64_t count) const;
  std::optional<Size> compute(Operation *op, ArrayRef<Size> operands);
  std::string spell(Value value, Value a, Value b, int depth) const;
  std::optional<Size> matchFloorDivision(Operation *select) const;

  bool hasRanges;
  std::optional<Size> overflow;
  DenseMap<Value, Elements> known;
};

} // namespace weir::importer
