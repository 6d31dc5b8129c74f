//===- ScoreSpace.h - The elements that one score of attention needs ------===//
// Frameworks transpose, merge and repeat attention's dimensions in many ways.
// So `raise-attention` matches elements, and not tensors: it follows one
// symbolic score through the program. Each element's position then says how to
// arrange its tensor as an operand.

#pragma once

#include "compiler/Analysis/Masks.h"
#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Stablehlo/Expr.h"

namespace weir::simplifier {

struct Element {
  template <typename Op>
  Op getOp() const {
    return value.getDefiningOp<Op>();
  }
  /// What the elementwise op or the view that gives this element reads.
  Element getOperand(unsigned number) const;
  /// The element that the only user, if it is a reshape or a transpose, makes
  /// of this one.
  std::optional<Element> getView() const;
  bool operator==(const Element &) const = default;

  Value value;
  Point point;
};

/// Whether `op`, which may be null, is a view that drops no element.
bool rearranges(Operation *op);

/// Whether `value` holds floats of 16 or 32 bits.
bool isWideFloat(Value value);

/// The number in all elements of `value`, before any conversion of it.
std::optional<double> getSplatNumber(Value value);
/// `number` is 0, 1 or minus infinity, which conversions keep.
inline bool isSplatOf(Value value, double number) {
  return getSplatNumber(value) == number;
}

/// A variable for each batch or row dimension, and then for the key, for the
/// keys' width and for the values' width. Lists of variables hold their
/// numbers.
class ScoreSpace {
public:
  explicit ScoreSpace(ArrayRef<int64_t> sizes)
      : sizes(sizes), variables(pool.getPoint(sizes)) {}

  int64_t getKey() const { return std::ssize(sizes) - 3; }
  int64_t getKeyWidth() const { return getKey() + 1; }
  int64_t getValueWidth() const { return getKey() + 2; }

  /// Whether the element's value may change with `variable`.
  bool dependsOn(const Element &element, int64_t variable, int64_t depth = 12);
  /// The variables, outermost first, that the element's tensor is a reshape of.
  /// Nothing if it is no such thing.
  std::optional<Shape> getOrder(const Element &element);
  /// Whether the live part of `dims` of `tensor` is the same keys as elsewhere.
  bool matchKeyCount(Value tensor, ArrayRef<Size> extents,
                     ArrayRef<int64_t> dims);
  /// The element's tensor, with one dimension for each of `dims`. That has a
  /// size of 1 if the element does not depend on its variable.
  Expr arrange(ImplicitLocOpBuilder &b, Element element,
               ArrayRef<int64_t> dims);

  /// Replaces the tensor of `element` by `x`, which has the dimensions `dims`.
  void replace(const Element &element, Expr x, ArrayRef<int64_t> dims);

  IndexPool pool;
  Shape sizes;
  Point variables;
  std::optional<Size> liveKeys;
  /// If a variable was found to stand for two dimensions, as for heads in
  /// groups: the sizes with which to try again.
  Shape finerSizes;

private:
  void findFinerSizes(const Point &point);
};

} // namespace weir::simplifier
