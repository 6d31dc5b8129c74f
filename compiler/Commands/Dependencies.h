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

  /// The last partition of `queue` that has surely ended when `id` starts.
  std::optional<PartitionId> getLastBefore(PartitionId id,
                                           QueueId queue) const {
    return clocks[id - begin][queue];
  }

  /// The first partition of `queue` that surely starts after `id` has ended.
  std::optional<PartitionId> getFirstAfter(PartitionId id, QueueId queue) const;

  /// Whether `earlier` has surely ended when `later` starts.
  bool precedes(PartitionId earlier, PartitionId later) const {
    return getLastBefore(later, plan.partitions[earlier].getQueue()) >= earlier;
  }

  /// The partitions of `queue` in the block, in order.
  ArrayRef<PartitionId> getQueue(QueueId queue) const { return queues[queue]; }

private:
  const Plan &plan;
  PartitionId begin;
  std::vector<SmallVector<PartitionId>> queues;
  std::vector<SmallVector<std::optional<PartitionId>, 4>> clocks;
};

} // namespace weir::commands
