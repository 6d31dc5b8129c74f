//===- Resharding.h - Plans for resharding and for halo exchanges ---------===//
// Nothing here creates ops, so that the ways to shard an op can be compared.
// `linkBytes` is as in `Cost`: about the bytes that one device receives.

#pragma once

#include "compiler/Cost/Machine.h"
#include "compiler/Spmd/Rule.h"

namespace weir::spmd {

int64_t getShardBytes(const Mesh &mesh, RankedTensorType type,
                      const Sharding &sharding);

/// Whether slicing the shards of `coarse` gives those of `fine`. Padding may
/// prevent that, even where `coarse` is a prefix of `fine`.
bool nests(const Mesh &mesh, int64_t size, Cut cut, ArrayRef<Axis> coarse,
           ArrayRef<Axis> fine);

/// The steps that take a tensor from one sharding to another.
struct ReshardPlan {
  struct Step {
    /// A slice adds minor axes, an all-gather removes some, and an all-to-all
    /// moves them between dimensions. A permute moves whole shards.
    enum Kind : uint8_t { Slice, AllGather, AllToAll, Permute } kind;
    Sharding to;
  };

  static ReshardPlan find(const Mesh &mesh, RankedTensorType type,
                          const Sharding &from, const Sharding &to,
                          const Cuts &cuts);

  SmallVector<Step, 2> steps;
  int64_t linkBytes = 0;
};

/// A halo exchange gives each shard of a dimension the elements that its shard
/// of the result reads. Positions count along the whole, dilated dimension.
struct Halo {
  /// The elements in `[begin, end)`, which shard `from` sends to shard `to`.
  struct Piece {
    int64_t from, to;
    int64_t begin, end;
  };
  /// One permute: no shard receives twice, or sends two different pieces.
  using Round = SmallVector<Piece>;

  /// Gives nothing if it takes so many rounds that an all-gather is better.
  static std::optional<Halo>
  find(const Rule &rule, const Assignment &assignment, const Stencil &stencil);
  static int64_t getLongest(const Round &round);

  int64_t getStart(int64_t shard) const { return start + shard * step; }

  int64_t shardSize = 0;
  /// Shard `i` needs `length` elements, from `start + i * step` on.
  int64_t start = 0, step = 0, length = 0;
  /// Whether some needed elements lie outside the dimension.
  bool overhangs = false;
  /// The pieces that each shard already has, and the pieces that it is sent.
  Round own;
  SmallVector<Round, 2> rounds;
};

/// Chooses the cheapest way to shard `op`. `shardings` has the current sharding
/// of each operand, and then the preferred one of each result.
/// `getReshardBytes(i, sharding)` is what resharding operand `i` would move.
Assignment chooseAssignment(
    Operation *op, const Rule &rule, ArrayRef<Sharding> shardings,
    const Machine &machine,
    function_ref<int64_t(unsigned, const Sharding &)> getReshardBytes);

} // namespace weir::spmd
