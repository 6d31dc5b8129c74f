//===- BlockOrder.cpp - What waits guarantee in one pass through a block --===//

#include "compiler/Commands/BlockOrder.h"

namespace weir::commands {

BlockOrder::BlockOrder(const Plan &plan, const BasicBlock &block)
    : plan(plan), begin(block.begin), queues(plan.arenas.size()),
      clocks(block.end - block.begin) {
  for (PartitionId id = block.begin; id < block.end; ++id) {
    const Partition &partition = plan.partitions[id];
    auto &clock = clocks[id - begin];
    clock.resize(queues.size());
    auto follow = [&](PartitionId earlier) {
      for (auto [last, known] : llvm::zip_equal(clock, clocks[earlier - begin]))
        last = std::max(last, known);
      auto &last = clock[plan.partitions[earlier].device];
      last = std::max(last, std::optional(earlier));
    };
    SmallVector<PartitionId> &queue = queues[partition.device];
    if (!queue.empty())
      follow(queue.back());
    for (PartitionId other :
         llvm::concat<const PartitionId>(partition.waits, partition.extraWaits))
      if (other >= begin && other < id)
        follow(other);
    queue.push_back(id);
  }
}

std::optional<PartitionId> BlockOrder::getLastBefore(PartitionId id,
                                                     int64_t device) const {
  return clocks[id - begin][device];
}

std::optional<PartitionId> BlockOrder::getFirstAfter(PartitionId id,
                                                     int64_t device) const {
  ArrayRef<PartitionId> queue = queues[device];
  const PartitionId *first = llvm::partition_point(
      queue, [&](PartitionId other) { return !precedes(id, other); });
  return first == queue.end() ? std::nullopt : std::optional(*first);
}

bool BlockOrder::precedes(PartitionId earlier, PartitionId later) const {
  return getLastBefore(later, plan.partitions[earlier].device) >= earlier;
}

} // namespace weir::commands
