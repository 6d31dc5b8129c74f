//===- Rule.cpp - Between the shardings of factors and of tensors ---------===//

#include "compiler/Spmd/Rule.h"

namespace weir::spmd {

Blocks Cut::getBlocks(int64_t capacity, int64_t shards) const {
  int64_t room = llvm::divideCeilSigned(capacity, shards);
  return {shards, room,
          varies() && shards > 1 ? min(divideCeil(count, shards) * unit, room)
                                 : room};
}

Assignment Rule::getInitialAssignment() const {
  return llvm::map_to_vector<4>(factors, std::mem_fn(&Factor::manualAxes));
}

Assignment Rule::getAssignment(unsigned tensor,
                               const Sharding &sharding) const {
  Assignment assignment = getInitialAssignment();
  extend(assignment, tensor, sharding, [](unsigned) { return true; });
  return assignment;
}

bool Rule::canAdd(const Assignment &assignment, unsigned factor,
                  Axis axis) const {
  if (factors[factor].isWhole || usesAxis(assignment, axis) ||
      llvm::is_contained(reservedAxes, axis))
    return false;
  if (!factors[factor].mustDivide)
    return true;
  int64_t count = mesh.countShards(assignment[factor]) * mesh.countShards(axis);
  if (factors[factor].size % count != 0)
    return false;
  // A shard is contiguous only if the more major factors are fully sharded.
  for (const auto &dims : tensors)
    for (const Dim &dim : dims) {
      const unsigned *found = llvm::find(dim, factor);
      if (found != dim.end() && found != dim.begin() &&
          mesh.countShards(assignment[found[-1]]) != factors[found[-1]].size)
        return false;
    }
  return true;
}

void Rule::extend(Assignment &assignment, unsigned tensor,
                  const Sharding &sharding,
                  function_ref<bool(unsigned)> filter) const {
  for (auto [dim, all] : llvm::zip_equal(tensors[tensor], sharding)) {
    ArrayRef<Axis> rest = all;
    for (unsigned factor : dim) {
      Axes &axes = assignment[factor];
      if (!isPrefix(axes, rest))
        break;
      rest = rest.drop_front(axes.size());
      while (!rest.empty() && filter(factor) &&
             canAdd(assignment, factor, rest.front()))
        axes.push_back(rest.consume_front());
    }
  }
}

Sharding Rule::project(const Assignment &assignment, unsigned tensor) const {
  Sharding sharding;
  for (const Dim &dim : tensors[tensor]) {
    sharding.emplace_back();
    for (unsigned factor : dim)
      sharding.back().append(assignment[factor]);
  }
  return sharding;
}

Axes Rule::getReducedAxes(const Assignment &assignment) const {
  Axes reduced;
  for (auto [factor, axes] : llvm::zip_equal(factors, assignment))
    if (factor.isReduced)
      reduced.append(axes);
  return reduced;
}

} // namespace weir::spmd
