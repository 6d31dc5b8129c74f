//===- Team.h - Threads that share one reduction --------------------------===//

#pragma once

#include "compiler/Codegen/Gpu/GpuBuilder.h"

namespace weir::codegen::gpu {

/// Launches a team of threads for each of some items, which take some steps
/// each. The order in which values meet depends on nothing but the shapes and
/// the size of a subgroup, so results repeat exactly.
class Team {
public:
  /// Which of the two lie next to each other in memory, and so go to
  /// neighbouring threads.
  enum class Neighbours : uint8_t { Steps, Items };
  using Combiner = function_ref<Values(ValueRange, ValueRange)>;

  Team(GpuBuilder &b, int64_t items, int64_t steps, Neighbours neighbours);

  /// Always in range. The teams that are left over skip their steps.
  const Index &getItem() const { return item; }

  /// Runs this thread's share of the steps. With `inOrder`, all of them come
  /// before those of the next member.
  Values fold(ValueRange inits, KernelBuilder::Step step, bool inOrder = false);
  /// Combines the members' values in their order. The first member gets the
  /// result, and so do the others if steps are neighbours.
  Values combine(ValueRange values, Combiner combiner);
  /// Has the first member run `body`.
  void lead(function_ref<void()> body);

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
  int64_t steps, size, threads;
  Neighbours neighbours;
  Index thread, member, item;
  /// Null if all teams are.
  Value isActive;
  /// By the type and the position of a value.
  DenseMap<std::pair<Type, size_t>, Buffer> slotBuffers;
};

} // namespace weir::codegen::gpu
