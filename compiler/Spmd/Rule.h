//===- Rule.h - How the dimensions of an op's tensors belong together -----===//
// A rule is like an einsum: each dimension is made of factors, and an op runs
// on tiles if each factor is cut alike wherever it occurs. Propagation and
// partitioning know nothing else about an op.

#pragma once

#include "compiler/Spmd/Mesh.h"

namespace weir::spmd {

struct Factor {
  int64_t size = 1;
  /// If it is cut, each device has only a part of every result.
  bool isReduced = false;
  /// It shares a dimension with others, where padding would not be at the end.
  bool mustDivide = false;
  /// At the edge of a manual region, the axes that cut it.
  Axes pinned;
};

/// Element `i` along a factor reads `extent` elements of an operand's
/// dimension, from `start + i * stride` on, once its elements are `dilation`
/// apart.
struct Reach {
  unsigned operand = 0;
  unsigned dim = 0;
  int64_t start = 0;
  int64_t stride = 1;
  int64_t extent = 1;
  int64_t dilation = 1;
};

/// The axes that cut each factor.
using Assignment = SmallVector<Axes, 4>;

struct Rule {
  /// The factors of one dimension, major first. With none, it stays whole.
  using Dim = SmallVector<unsigned, 1>;

  /// All of `values` have one shape, and are cut alike.
  static Rule alike(ValueRange values);
  /// Not for control flow.
  static Rule of(Operation *op, const Mesh &mesh);

  unsigned getFactor(const Reach &reach) const {
    return tensors[reach.operand][reach.dim].front();
  }

  /// Only the pinned axes.
  Assignment start() const;
  /// Gives the factors that `admits` more axes, as far as a tensor's sharding
  /// has them and they are still free.
  void extend(Assignment &assignment, unsigned tensor, const Sharding &sharding,
              const Mesh &mesh, function_ref<bool(unsigned)> admits) const;
  bool canAdd(const Assignment &assignment, unsigned factor, Axis axis,
              const Mesh &mesh) const;
  Sharding project(const Assignment &assignment, unsigned tensor) const;
  Axes getReducedAxes(const Assignment &assignment) const;

  SmallVector<Factor, 4> factors;
  /// The operands, and then the results.
  SmallVector<SmallVector<Dim, 4>, 3> tensors;
  SmallVector<Reach, 0> reaches;
  /// Axes that only pinned factors may use.
  Axes barred;
};

} // namespace weir::spmd
