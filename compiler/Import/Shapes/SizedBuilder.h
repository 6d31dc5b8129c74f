//===- SizedBuilder.h - Moving the elements of tensors whose sizes vary ---===//

#pragma once

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Weir/Extents.h"

namespace weir::importer {

/// A static tensor, and its true shape.
struct Sized {
  bool varies(int64_t dim) const { return !extents[dim].isConstant(); }
  int64_t rank() const { return std::ssize(extents); }

  Expr tensor;
  Extents extents;
};

/// An integer that is a size, or else depends on data and is in `value`.
struct Scalar {
  Scalar(Size size) : size(size) {}
  Scalar(Expr value) : value(value) {}

  std::optional<Size> size;
  Value value;
};

/// Each method that takes a `Sized` is right whatever its padding holds.
class SizedBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// Adds a constraint that calls must meet. An error is emitted, and
  /// `hasFailed` set, if no call could.
  void requireEqual(Size a, Size b);
  void requireAtLeast(Size a, Size b);

  /// Cuts or extends the padding, so that the tensor has `shape`.
  Expr fit(Expr x, ArrayRef<int64_t> shape);
  /// `x` with the true shape `extents`, which must be equal to its own, and
  /// with their capacity.
  Sized conform(const Sized &x, const Extents &extents);
  Sized conform(const Sized &x, int64_t dim, Size size);

  /// The tensor, under a mask that says where its padding starts. Any op that
  /// may read anywhere needs this, or all of its operand would be computed.
  Expr mark(const Sized &x) {
    return {*this, mask(*this, x.tensor, x.extents)};
  }
  /// The tensor, with the scalar `filler` in its padding along `dims`.
  Expr fill(const Sized &x, ArrayRef<int64_t> dims, Value filler);

  /// The type of integers that holds every position in `shape`.
  Type getPositionType(ArrayRef<int64_t> shape);
  /// Converts `indices` to a signed type, of at least the width of `type`.
  Expr toPositions(Expr indices, Type type);
  Expr toTensor(const Scalar &scalar, Type type);
  /// `size` in every element of a tensor with the type of `like`.
  Expr splat(Size size, Expr like);
  /// For each element of `shape`, its position along `dim`.
  Expr getPositions(ArrayRef<int64_t> shape, int64_t dim);
  /// `start`, moved into the range from 0 to `last`.
  Scalar clampStart(const Scalar &start, Size last);

  // These work along one dimension, as the ops of the same names do.

  /// The range must lie inside `x`.
  Sized slice(const Sized &x, int64_t dim, const Scalar &start, Size size,
              Size stride = 1);
  Sized pad(const Sized &x, int64_t dim, Value filler, Size low, Size high,
            Size interior);
  Sized concatenate(const Sized &x, const Sized &y, int64_t dim);
  Sized reverse(const Sized &x, int64_t dim);
  /// The elements at the first `count` positions in the vector `indices`.
  Sized take(const Sized &x, int64_t dim, Expr indices, Size count);

  Sized reshape(const Sized &x, const Extents &to);

  /// The text of each constraint, and a size that is zero if it is broken.
  NamedAttrList constraints;
  bool hasFailed = false;

private:
  void require(Size holds, const std::string &text);
  Expr shift(Expr x, int64_t dim, const Scalar &start, int64_t length);
};

/// The span of `size` elements that are `step` apart.
inline Size dilate(Size size, Size step) {
  return max((size - 1) * step + 1, 0);
}

} // namespace weir::importer
