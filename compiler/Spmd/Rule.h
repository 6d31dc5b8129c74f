//===- Rule.h - An op's sharding rule -------------------------------------===//
// As in Shardy, a rule is like an einsum: each dimension is made of factors,
// and an op can run on shards if each factor has the same axes wherever it
// occurs. Propagation and partitioning know nothing else about an op.

#pragma once

#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Spmd/Mesh.h"

namespace weir::spmd {

/// The `count` shards of a dimension, of `room` positions each. Each starts
/// with `tile` of the dimension's first positions. The positions after all of
/// those are *spare*, and fill the rest of the shards in order:
///   count = 3, room = 4, tile = 1:  [0 3 4 5] [1 6 7 8] [2 9 10 11]
struct Blocks {
  bool isFull() const { return tile == Size(room); }
  Expr getPosition(Expr block, Expr offset) const;
  /// The block of each position, and its offset there.
  std::pair<Expr, Expr> getPlace(Expr position) const;

  int64_t count, room;
  Size tile;
};

/// How a dimension is shared out if it is sharded: each shard takes an equal
/// number of its first `count` runs of `unit` positions. A cut that does not
/// vary shares out the whole capacity.
struct Cut {
  Size getExtent() const { return count * unit; }
  bool varies() const { return !count.isConstant() || !unit.isConstant(); }
  /// Whether none of the first `extent` positions is ever spare.
  bool covers(Size extent) const {
    return !varies() || (getExtent() - extent).getMin() >= 0;
  }
  Blocks getBlocks(int64_t capacity, int64_t shards) const;

  Size count = 0, unit = 1;
};
using Cuts = SmallVector<Cut, 0>;

struct Factor {
  int64_t size = 1;
  /// If a reduced factor is sharded, each device gets only partial results.
  bool isReduced = false;
  /// Whether the shards must be even. That holds for a factor that shares a
  /// dimension with others, where padding would not be at the end.
  bool mustDivide = false;
  /// At the edge of a manual region: the axes that must shard this factor.
  Axes manualAxes;
  /// Whether no other axis may shard it.
  bool isWhole = false;
  /// With a stencil: the cut of the dimension that the stencil gives.
  Cut cut;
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
  /// The rule for a result of a loop or a branch, and all that becomes it.
  static Rule ofControlFlow(OpResult result, const Mesh &mesh);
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
  /// The cuts of each of `values`. Only `CutAnalysis` gives any that vary.
  SmallVector<Cuts, 0> cuts;
  SmallVector<Stencil, 0> stencils;
  /// The axes of a manual region, which only `Factor::manualAxes` may hold.
  Axes reservedAxes;
};

} // namespace weir::spmd
