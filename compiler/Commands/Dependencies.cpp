//===- Dependencies.cpp - The order among commands, and among partitions --===//

#include "compiler/Commands/Dependencies.h"

namespace weir::commands {

std::vector<SmallVector<unsigned, 4>>
findDependencies(const CommandList &commands) {
  DenseMap<BufferId, unsigned> lastWriter;
  DenseMap<BufferId, SmallVector<unsigned, 2>> readersSince;
  std::vector<SmallVector<unsigned, 4>> dependencies(commands.size());
  for (auto [position, command, deps] :
       llvm::enumerate(commands, dependencies)) {
    for (const Slice &slice : command.getSlices())
      if (lastWriter.contains(slice.buffer))
        deps.push_back(lastWriter[slice.buffer]);
    for (const Slice &slice : command.writes) {
      deps.append(std::exchange(readersSince[slice.buffer], {}));
      lastWriter[slice.buffer] = position;
    }
    for (const Slice &slice : command.reads)
      readersSince[slice.buffer].push_back(position);
  }
  return dependencies;
}

HappensBefore::HappensBefore(const Plan &plan, const BasicBlock &block)
    : plan(plan), begin(block.begin), queues(2 * plan.arenas.size()),
      clocks(block.end - block.begin) {
  for (PartitionId id = block.begin; id < block.end; ++id) {
    const Partition &partition = plan.partitions[id];
    auto &clock = clocks[id - begin];
    clock.resize(queues.size());
    auto follow = [&](PartitionId earlier) {
      for (auto [last, known] : llvm::zip_equal(clock, clocks[earlier - begin]))
        last = std::max(last, known);
      auto &last = clock[plan.partitions[earlier].getQueue()];
      last = std::max(last, std::optional(earlier));
    };
    SmallVector<PartitionId> &queue = queues[partition.getQueue()];
    if (!queue.empty())
      follow(queue.back());
    for (PartitionId other :
         llvm::concat<const PartitionId>(partition.waits, partition.extraWaits))
      if (other >= begin && other < id)
        follow(other);
    queue.push_back(id);
  }
}

std::optional<PartitionId> HappensBefore::getFirstAfter(PartitionId id,
                                                        QueueId queue) const {
  ArrayRef<PartitionId> all = queues[queue];
  const PartitionId *first = llvm::partition_point(
      all, [&](PartitionId other) { return !precedes(id, other); });
  return first == all.end() ? std::nullopt : std::optional(*first);
}

} // namespace weir::commands
