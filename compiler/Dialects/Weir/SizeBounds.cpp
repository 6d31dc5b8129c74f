//===- SizeBounds.cpp - The least and the greatest value of a size --------===//
// Capacities are these bounds, and two sizes are equal if the bounds of their
// difference are zero. Intervals alone are too wide: they put `n - 2 * (n / 2)`
// anywhere from -n to n, and `n - max(n - 3, 0)` as high as n. So a sum is
// bounded by linear forms, in which terms cancel, with one for each way that
// its minima and maxima can go. If that leaves doubt, a small range is tried in
// full.

#include "compiler/Dialects/Weir/SizeStorage.h"

#include <cmath>
#include <map>

namespace weir {
namespace {

using Real = long double;
using enum Size::Kind;

/// How many operations trying every value may take.
constexpr Real kMaxTrials = 1 << 19;

/// How many minima and maxima of one sum are taken apart.
constexpr int kMaxSplits = 6;

struct Interval {
  Real low, high;
};

/// The bounds that follow from those of the operands alone.
Interval getInterval(const SizeStorage::KeyTy &key) {
  auto of = [](Size size) {
    return Interval{Real(size.getMin()), Real(size.getMax())};
  };
  Interval range = of(key.operands[0]);
  if (key.kind == Sum) {
    range = of(key.numbers.back());
    for (auto [term, factor] : llvm::zip(key.operands, key.numbers)) {
      range.low += factor * Real(factor > 0 ? term.getMin() : term.getMax());
      range.high += factor * Real(factor > 0 ? term.getMax() : term.getMin());
    }
    return range;
  }
  for (Size operand : key.operands.drop_front()) {
    Interval other = of(operand);
    if (key.kind == Quotient && other.low <= 0) {
      Real most = std::max(-range.low, range.high);
      return {range.low >= 0 && other.low == 0 ? 0 : -most, most};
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

/// A constant plus multiples of terms, which is at least the sum of all that
/// was added to it.
class LinearBound {
public:
  void addSum(const SizeStorage::KeyTy &sum, Real factor) {
    constant += factor * sum.numbers.back();
    for (auto [term, coefficient] : llvm::zip(sum.operands, sum.numbers))
      add(term, factor * coefficient);
  }

  Real getMax(int splits = kMaxSplits) const {
    // A term that takes the larger of its cases is split without loss, so such
    // terms go first.
    auto takesLarger = [](const Term &term) {
      return (term.first.getKind() == Max) == (term.second > 0);
    };
    auto rank = [&](const Term &term) {
      return std::pair(takesLarger(term), term.first.getCost());
    };
    Real most = constant;
    const Term *first = nullptr;
    for (const Term &term : terms) {
      auto [size, factor] = term;
      most += factor * (factor > 0 ? size.getMax() : size.getMin());
      if (factor != 0 && (size.getKind() == Min || size.getKind() == Max) &&
          (!first || rank(term) > rank(*first)))
        first = &term;
    }
    if (!first || splits == 0)
      return most;
    auto [size, factor] = *first;
    auto tryOperand = [&](size_t i) {
      LinearBound bound = *this;
      bound.add(size, -factor);
      bound.add(size.getOperands()[i], factor);
      return bound.getMax(splits - 1);
    };
    auto [low, high] = std::minmax({tryOperand(0), tryOperand(1)});
    return std::min(most, takesLarger(*first) ? high : low);
  }

private:
  using Term = std::pair<Size, Real>;

  void add(Size size, Real factor) {
    llvm::ArrayRef<Size> operands = size.getOperands();
    auto *known = llvm::find_if(
        terms, [&](const Term &term) { return term.first == size; });
    if (size.isConstant()) {
      constant += factor * size.getConstant();
    } else if (size.getKind() == Sum) {
      addSum(SizeStorage::of(size).key, factor);
    } else if (size.getKind() == Quotient && operands[1].isConstant()) {
      Real divisor = operands[1].getConstant();
      add(operands[0], factor / divisor);
      constant -= std::min<Real>(factor, 0) * (1 - 1 / divisor);
    } else if (known != terms.end()) {
      known->second += factor;
    } else {
      terms.emplace_back(size, factor);
    }
  }

  llvm::SmallVector<Term> terms;
  Real constant = 0;
};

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

  Real trials = cost;
  for (auto [slot, dimension] : dimensions)
    trials *= dimension.getMax() - dimension.getMin() + 1;

  constexpr Real kRoundingError = 1e-4, kLimit = int64_t{1} << 62;
  auto [low, high] = getInterval(key);
  if (key.kind == Sum) {
    LinearBound sum, negated;
    sum.addSum(key, 1);
    negated.addSum(key, -1);
    low = std::max(low, -std::floor(negated.getMax() + kRoundingError));
    high = std::min(high, std::floor(sum.getMax() + kRoundingError));
  }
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
