//===- Rule.h - An op's sharding rule -------------------------------------===//
// As in Shardy, a rule is like an einsum: each dimension is made of factors,
// and an op can run on shards if each factor has the same axes wherever it
// occurs. Propagation and partitioning know nothing else about an op.

#pragma once

#include "compiler/Spmd/Mesh.h"

namespace weir::spmd {

struct Factor {
  int64_t size = 1;
  /// If a reduced factor is sharded, each device gets only partial results.
  bool isReduced = false;
  /// Whether the shards must be even. That holds for a factor that shares a
  /// dimension with others, where padding would not be at the end.
  bool mustDivide = false;
  /// At the edge of a manual region: the axes that must shard this factor.
  Axes manualAxes;
};

/// Which elements an op reads along a dimension that needs a halo exchange if
/// it is sharded. Result element `i` reads `extent` elements of the operand,
/// from `start + i * stride` on, after the operand is dilated by `dilation`.
struct Stencil {
  unsigned operand = 0;
  unsigned dim = 0;
  int64_t start = 0;
  int64_t stride = 1;
  int64_t extent = 1;
  int64_t dilation = 1;
};

/// The axes that shard each factor.
using Assignment = SmallVector<Axes, 4>;

struct Rule {
  /// The factors of one dimension, major first. Without any, it is not sharded.
  using Dim = SmallVector<unsigned, 1>;

  /// The rule for `values` that have one shape, and must be sharded alike.
  static Rule elementwise(ValueRange values, const Mesh &mesh);
  /// The rule of any op but a loop or a branch.
  static Rule of(Operation *op, const Mesh &mesh);

  unsigned getFactor(const Stencil &stencil) const {
    return tensors[stencil.operand][stencil.dim].front();
  }

  /// The assignment that has only the manual axes.
  Assignment getInitialAssignment() const;
  /// The assignment that comes closest to one tensor's `sharding`.
  Assignment getAssignment(unsigned tensor, const Sharding &sharding) const;
  /// Adds the axes of a tensor's `sharding` that are still free to the factors
  /// that pass `filter`.
  void extend(Assignment &assignment, unsigned tensor, const Sharding &sharding,
              function_ref<bool(unsigned)> filter) const;
  bool canAdd(const Assignment &assignment, unsigned factor, Axis axis) const;
  /// The sharding of `tensor` under `assignment`.
  Sharding project(const Assignment &assignment, unsigned tensor) const;
  Axes getReducedAxes(const Assignment &assignment) const;

  const Mesh &mesh;
  /// The op's operands, and then its results. A `tensor` is an index into
  /// these.
  SmallVector<Value, 3> values;
  SmallVector<Factor, 4> factors;
  /// The dimensions of each of `values`.
  SmallVector<SmallVector<Dim, 4>, 3> tensors;
  SmallVector<Stencil, 0> stencils;
  /// The axes of a manual region, which only `Factor::manualAxes` may hold.
  Axes reservedAxes;
};

} // namespace weir::spmd
