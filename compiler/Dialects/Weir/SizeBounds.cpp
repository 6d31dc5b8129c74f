//===- SizeBounds.cpp - The least and the greatest value of a size --------===//
// Capacities are these bounds, and two sizes are equal if the bounds of their
// difference are zero. Intervals alone are too wide: they put `n - 2 * (n / 2)`
// anywhere from -n to n. So a size is approximated by a linear form, in which
// dimensions cancel, and if that leaves doubt, a small range is tried in full.

#include "compiler/Dialects/Weir/SizeStorage.h"

#include <cmath>
#include <map>

namespace weir {
namespace {

using Real = long double;
using enum Size::Kind;

/// How many operations trying every value may take.
constexpr Real kMaxTrials = 1 << 19;

/// A multiple of each dimension, by its slot, plus a number from `low` to
/// `high`.
struct LinearForm {
  std::map<int64_t, Real> slopes;
  Real low = 0, high = 0;

  void add(const LinearForm &other, Real factor) {
    for (auto [slot, slope] : other.slopes)
      slopes[slot] += factor * slope;
    low += factor * (factor > 0 ? other.low : other.high);
    high += factor * (factor > 0 ? other.high : other.low);
  }
};

LinearForm getInterval(Size size) {
  return {{}, Real(size.getMin()), Real(size.getMax())};
}

/// The bounds that follow from those of the operands alone.
LinearForm getInterval(const SizeStorage::KeyTy &key) {
  LinearForm range = getInterval(key.operands[0]);
  if (key.kind == Sum) {
    range = getInterval(key.numbers.back());
    for (auto [term, factor] : llvm::zip(key.operands, key.numbers))
      range.add(getInterval(term), factor);
    return range;
  }
  for (Size operand : key.operands.drop_front()) {
    LinearForm other = getInterval(operand);
    if (key.kind == Quotient && other.low <= 0) {
      Real most = std::max(-range.low, range.high);
      return {{}, range.low >= 0 && other.low == 0 ? 0 : -most, most};
    }
    auto apply = [&](Real x, Real y) {
      return key.kind == Product    ? x * y
             : key.kind == Quotient ? std::floor(x / y)
             : key.kind == Min      ? std::min(x, y)
                                    : std::max(x, y);
    };
    std::tie(range.low, range.high) = std::minmax(
        {apply(range.low, other.low), apply(range.low, other.high),
         apply(range.high, other.low), apply(range.high, other.high)});
  }
  return range;
}

LinearForm approximate(const SizeStorage::KeyTy &key) {
  auto approximateOperand = [&](size_t i) {
    return approximate(SizeStorage::of(key.operands[i]).key);
  };
  LinearForm form;
  if (key.kind == Dimension) {
    form.slopes[key.numbers[0]] = 1;
  } else if (key.kind == Sum) {
    form = getInterval(key.numbers.back());
    for (size_t i = 0; i < key.operands.size(); ++i)
      form.add(approximateOperand(i), key.numbers[i]);
  } else if (key.kind == Quotient && key.operands[1].isConstant()) {
    Real divisor = key.operands[1].getConstant();
    form.add(approximateOperand(0), 1 / divisor);
    form.low -= 1 - 1 / divisor;
  } else {
    form = getInterval(key);
  }
  return form;
}

} // namespace

void SizeStorage::findBounds() {
  if (key.kind == Dimension) {
    std::tie(min, max) = std::pair(key.numbers[1], key.numbers[2]);
    return;
  }
  std::map<int64_t, Size> dimensions;
  for (Size operand : key.operands)
    for (Size dimension : operand.getDimensions())
      dimensions[dimension.getSlot()] = dimension;

  LinearForm form = approximate(key), interval = getInterval(key);
  Real trials = cost;
  for (auto [slot, dimension] : dimensions) {
    form.add(getInterval(dimension), form.slopes[slot]);
    trials *= dimension.getMax() - dimension.getMin() + 1;
  }
  constexpr Real kRoundingError = 1e-4, kLimit = int64_t{1} << 62;
  Real low = std::max(std::ceil(form.low - kRoundingError), interval.low);
  Real high = std::min(std::floor(form.high + kRoundingError), interval.high);
  min = static_cast<int64_t>(std::clamp(low, -kLimit, kLimit));
  max = static_cast<int64_t>(std::clamp(high, -kLimit, kLimit));
  if (trials > kMaxTrials || low < -kLimit || high > kLimit)
    return;

  // Most sizes reach both bounds at the ends of their ranges, so those go
  // first.
  int64_t least = INT64_MAX, most = INT64_MIN;
  for (bool onlyEnds : {true, false}) {
    std::map<int64_t, int64_t> point;
    for (auto [slot, dimension] : dimensions)
      point[slot] = dimension.getMin();
    auto advance = [&] {
      return llvm::any_of(point, [&](auto &entry) {
        auto &[slot, value] = entry;
        Size dimension = dimensions[slot];
        bool wraps = value == dimension.getMax();
        value = wraps      ? dimension.getMin()
                : onlyEnds ? dimension.getMax()
                           : value + 1;
        return !wraps;
      });
    };
    do {
      int64_t value = evaluate([&](Size of) { return point[of.getSlot()]; });
      least = std::min(least, value);
      most = std::max(most, value);
      if (least == min && most == max)
        return;
    } while (advance());
  }
  std::tie(min, max) = std::pair(least, most);
}

} // namespace weir
