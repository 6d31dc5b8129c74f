//===- Induction.h - Integers that step with a counted loop ---------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir::simplifier {

/// An induction variable: `first + step * i` in iteration `i` of `loop`. A
/// constant has no loop, and a step of zero.
struct Induction {
  RepeatOp loop;
  int64_t first = 0, step = 0;
  /// The value in the last iteration.
  int64_t last = 0;

  bool operator==(const Induction &) const = default;
  bool isWithin(int64_t low, int64_t high) const {
    return std::min(first, last) >= low && std::max(first, last) <= high;
  }
};

/// Nothing unless `value` is one integer that is known to step evenly, and
/// never to wrap around.
std::optional<Induction> getInduction(Value value);

} // namespace weir::simplifier
