//===- Dependencies.h - The order among commands, and among partitions ----===//

#pragma once

#include "compiler/Commands/Plan.h"

namespace weir::commands {

/// For each command, the positions of the earlier ones that must end first:
/// those that touch one of its buffers, unless both only read.
std::vector<SmallVector<unsigned, 4>>
findDependencies(const CommandList &commands);

/// The order that waits and queues guarantee among the partitions of a block,
/// in one pass through that block. It keeps a vector clock for each partition.
class HappensBefore {
public:
  HappensBefore(const Plan &plan, const BasicBlock &block);

  /// The last partition of `device` that has surely ended when `id` starts.
  std::optional<PartitionId> getLastBefore(PartitionId id,
                                           int64_t device) const {
    return clocks[id - begin][device];
  }

  /// The first partition of `device` that surely starts after `id` has ended.
  std::optional<PartitionId> getFirstAfter(PartitionId id,
                                           int64_t device) const;

  /// Whether `earlier` has surely ended when `later` starts.
  bool precedes(PartitionId earlier, PartitionId later) const {
    return getLastBefore(later, plan.partitions[earlier].device) >= earlier;
  }

  /// The partitions of `device` in the block, in order.
  ArrayRef<PartitionId> getQueue(int64_t device) const {
    return queues[device];
  }

private:
  const Plan &plan;
  PartitionId begin;
  std::vector<SmallVector<PartitionId>> queues;
  std::vector<SmallVector<std::optional<PartitionId>, 4>> clocks;
};

} // namespace weir::commands
