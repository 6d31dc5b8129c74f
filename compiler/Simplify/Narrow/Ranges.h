//===- Ranges.h - The values that a tensor's elements can have ------------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"

namespace weir::simplifier {

/// Both bounds are inclusive. A NaN is within any range of floats.
struct Range {
  static Range ofType(Type elementType);
  /// From the ops that make `value`, but not from the contents of any weight.
  static Range of(Value value);
  /// The element at a row-major `position` of a vector of indices, if known.
  /// Without a `device`, it is known only if it does not depend on one.
  static std::optional<double> at(Value value, int64_t position,
                                  std::optional<int64_t> device);

  bool isPoint() const { return min == max; }
  bool contains(Range other) const {
    return min <= other.min && other.max <= max;
  }
  Range operator|(Range other) const {
    return {std::min(min, other.min), std::max(max, other.max)};
  }

  double min = -HUGE_VAL, max = HUGE_VAL;
};

/// Whether the exact result of an integer op may lie outside its type.
bool mayWrap(Operation *op);

} // namespace weir::simplifier
