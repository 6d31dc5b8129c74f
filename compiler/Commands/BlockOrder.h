//===- BlockOrder.h - What waits guarantee in one pass through a block ----===//

#pragma once

#include "compiler/Commands/Plan.h"

namespace weir::commands {

/// All partitions that its methods take and give are in the one block.
class BlockOrder {
public:
  BlockOrder(const Plan &plan, const BasicBlock &block);

  /// The last partition of `device` that has surely ended when `id` starts.
  std::optional<PartitionId> getLastBefore(PartitionId id,
                                           int64_t device) const;

  /// The first partition of `device` that surely starts after `id` has ended.
  std::optional<PartitionId> getFirstAfter(PartitionId id,
                                           int64_t device) const;

  /// Whether `earlier` has surely ended when `later` starts.
  bool precedes(PartitionId earlier, PartitionId later) const;

  ArrayRef<PartitionId> getQueue(int64_t device) const {
    return queues[device];
  }

private:
  const Plan &plan;
  PartitionId begin;
  /// For each device, its partitions in order.
  std::vector<SmallVector<PartitionId>> queues;
  /// For each partition, `getLastBefore` of each device.
  std::vector<SmallVector<std::optional<PartitionId>, 4>> clocks;
};

} // namespace weir::commands
