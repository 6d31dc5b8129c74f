//===- Rule.cpp - Between the axes of factors and those of tensors --------===//

#include "compiler/Spmd/Rule.h"

namespace weir::spmd {

Assignment Rule::start() const {
  Assignment assignment;
  for (const Factor &factor : factors)
    assignment.push_back(factor.pinned);
  return assignment;
}

bool Rule::canAdd(const Assignment &assignment, unsigned factor, Axis axis,
                  const Mesh &mesh) const {
  if (llvm::is_contained(getUsedAxes(assignment), axis) ||
      llvm::is_contained(barred, axis))
    return false;
  if (!factors[factor].mustDivide)
    return true;
  int64_t tiles = mesh.countTiles(assignment[factor]) * mesh.countTiles(axis);
  if (factors[factor].size % tiles != 0)
    return false;
  // A tile is one run of a dimension only if the major factors are used up.
  for (const auto &dims : tensors)
    for (const Dim &dim : dims) {
      const unsigned *found = llvm::find(dim, factor);
      if (found != dim.end() && found != dim.begin() &&
          mesh.countTiles(assignment[found[-1]]) != factors[found[-1]].size)
        return false;
    }
  return true;
}

void Rule::extend(Assignment &assignment, unsigned tensor,
                  const Sharding &sharding, const Mesh &mesh,
                  function_ref<bool(unsigned)> admits) const {
  for (auto [dim, all] : llvm::zip_equal(tensors[tensor], sharding)) {
    ArrayRef<Axis> rest = all;
    for (unsigned factor : dim) {
      Axes &axes = assignment[factor];
      if (!isPrefix(axes, rest))
        break;
      rest = rest.drop_front(axes.size());
      while (!rest.empty() && admits(factor) &&
             canAdd(assignment, factor, rest.front(), mesh))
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
