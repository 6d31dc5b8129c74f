//===- ReductionGroup.h - The threads that share one reduction ------------===//

#pragma once

#include "compiler/Codegen/Gpu/GpuBuilder.h"

namespace weir::codegen::gpu {

/// A part of a workgroup, like CUDA's `thread_block_tile`: the threads along
/// the last dimension of the tile. The order of the reduction depends only on
/// the configuration and the subgroup size, so results repeat exactly.
class ReductionGroup {
public:
  using Combiner = function_ref<Values(ValueRange, ValueRange)>;

  /// Launches a group for each live position of `groups`. If the vectors that
  /// it reduces are contiguous in memory, a group's threads are neighbours and
  /// combine by shuffles. Otherwise the groups are interleaved.
  ReductionGroup(GpuBuilder &b, const Box &groups, bool isContiguous);

  /// A position of `groups`, even for the last workgroup's spare groups, which
  /// idle.
  const Index &getNumber() const { return number; }
  /// Leaves the group idle unless `condition` holds. Null is true.
  void skipUnless(Value condition) { isActive = b.both(isActive, condition); }
  /// This thread's number in its group.
  const Index &getRank() const { return rank; }

  /// Runs `step` on this thread's share of the live `vectors`. With `inOrder`,
  /// that share is a range, which ends where the next thread's begins.
  Values fold(const Box &vectors, ValueRange inits, KernelBuilder::Step step,
              bool inOrder = false);
  /// Combines the threads' values in order of rank. The leader gets the result,
  /// and in a contiguous group all threads do.
  Values combine(ValueRange values, Combiner combiner);
  Value sum(Value value);
  /// Has the leader, whose rank in the group is 0, run `body`.
  void onLeader(function_ref<void()> body);
  /// Runs `body` where `condition` holds, unless the group idles. Null is true.
  void whenActive(Value condition, function_ref<void()> body) {
    b.when(b.both(isActive, condition), body);
  }

private:
  Values combineInSubgroup(ValueRange values, const Expr &count,
                           Combiner combiner);
  Values combineSubgroups(ValueRange values, Combiner combiner);
  Values combineInMemory(ValueRange values, Combiner combiner);
  /// Shared memory with a slot for each thread and each of `values`.
  SmallVector<Buffer> getSlots(ValueRange values);
  void write(ArrayRef<Buffer> slots, const Index &slot, ValueRange values);
  Values read(ArrayRef<Buffer> slots, const Index &slot, ValueRange like);

  GpuBuilder &b;
  /// `size` counts the threads of a group, and `threads` those of a workgroup.
  int64_t size, threads;
  bool isContiguous;
  Index thread, rank, number;
  /// False in a spare group, or null if the launch has no spare groups.
  Value isActive;
  /// The slots for each type and position among the values.
  DenseMap<std::pair<Type, size_t>, Buffer> slotBuffers;
};

} // namespace weir::codegen::gpu
