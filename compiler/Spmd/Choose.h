//===- Choose.h - The cheapest way to run one op --------------------------===//

#pragma once

#include "compiler/Spmd/Rule.h"

namespace weir::spmd {

/// `shardings` says how the operands lie, and how the results should.
/// `getCost(i, sharding)` is the cost of having operand `i` in another.
Assignment
chooseAssignment(Operation *op, const Rule &rule, const Mesh &mesh,
                 ArrayRef<Sharding> shardings,
                 function_ref<int64_t(unsigned, const Sharding &)> getCost);

} // namespace weir::spmd
