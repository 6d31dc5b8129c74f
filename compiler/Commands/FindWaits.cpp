//===- FindWaits.cpp - Which partitions wait for which --------------------===//
// A partition waits for the partitions that touch one of its buffers before it
// does, on any path that the host can take, unless both only read. Buffers that
// only share bytes of an arena need no wait: their live ranges are apart. To
// keep those short, a partition of the Transfer queue also waits for the
// Compute queue to reach it, and the partition that ends it waits for it.
// Ensures: the waits of partitions, selectors and outputs are up to date.

#include "compiler/Commands/Passes.h"

namespace weir::commands {
namespace {

using Partitions = SmallVector<PartitionId>;

void sortUnique(Partitions &partitions) {
  llvm::sort(partitions);
  partitions.erase(llvm::unique(partitions), partitions.end());
}

/// The part of `sorted` that is at least `begin` and less than `end`.
ArrayRef<PartitionId> between(ArrayRef<PartitionId> sorted, PartitionId begin,
                              PartitionId end) {
  return {llvm::lower_bound(sorted, begin), llvm::lower_bound(sorted, end)};
}

class WaitFinder {
public:
  explicit WaitFinder(Plan &plan)
      : plan(plan), users(plan.buffers.size()),
        computeQueues(plan.arenas.size()), predecessors(plan.blocks.size()),
        regions(plan.blocks.size()) {
    for (auto [index, block] : llvm::enumerate(plan.blocks)) {
      regions[block.regionStart].push_back(index);
      for (unsigned successor : block.successors)
        predecessors[successor].push_back(index);
    }
    for (PartitionId id = 0; id < plan.partitions.size(); ++id) {
      if (!plan.partitions[id].onTransferQueue)
        computeQueues[plan.partitions[id].device].writers.push_back(id);
      forEachCommand(plan.partitions[id], [&](const Command &command) {
        for (const Slice &slice : command.reads)
          noteUse(slice.buffer, id, users[slice.buffer].readers);
        for (const Slice &slice : command.writes)
          noteUse(slice.buffer, id, users[slice.buffer].writers);
      });
    }
  }

  void run() {
    for (auto [index, block] : llvm::enumerate(plan.blocks)) {
      for (PartitionId id = block.begin; id < block.end; ++id)
        findWaits(index, id);
      if (block.selector)
        block.selectorWaits =
            findLast(Writes, users[block.selector->buffer], index, block.end);
    }
    // The caller may overwrite an output, so its readers must be done too.
    for (Output &output : plan.outputs)
      output.waits = findLast(WritesAndReads, users[output.buffer],
                              plan.blocks.size() - 1, plan.partitions.size());
  }

private:
  enum Accesses : uint8_t { Writes, WritesAndReads };

  struct Users {
    Partitions readers;
    Partitions writers;
    /// Whether a reader or a writer is off the buffer's Compute queue.
    bool hasRemoteUser = false;
  };

  void noteUse(BufferId buffer, PartitionId id, Partitions &list) {
    if (list.empty() || list.back() != id)
      list.push_back(id);
    if (plan.partitions[id].getQueue() !=
        getComputeQueue(plan.buffers[buffer].device))
      users[buffer].hasRemoteUser = true;
  }

  /// The earliest block in the region of `block` such that no partition in
  /// `sought` lies between the starts of the two. The backward search jumps
  /// straight there, past any number of loops and branches.
  unsigned skipBack(unsigned block, ArrayRef<PartitionId> sought) const {
    const BasicBlock &from = plan.blocks[block];
    sought = between(sought, 0, from.begin);
    return *llvm::partition_point(
        regions[from.regionStart], [&](unsigned other) {
          return !sought.empty() && plan.blocks[other].begin <= sought.back();
        });
  }

  /// Reaching definitions: the partitions that may be the last to write
  /// a buffer before `end`, which is in or ends `startBlock`. For
  /// `WritesAndReads`, also those that may have read it since.
  Partitions findLast(Accesses wanted, const Users &all, unsigned startBlock,
                      PartitionId end) const {
    Partitions last;
    if (wanted == Writes && all.writers.empty())
      return last;
    SmallVector<std::pair<unsigned, PartitionId>> work = {{startBlock, end}};
    llvm::SmallDenseSet<unsigned> seen;
    while (!work.empty()) {
      auto [block, before] = work.pop_back_val();
      PartitionId since = plan.blocks[block].begin;
      if (auto writers = between(all.writers, since, before);
          !writers.empty()) {
        since = writers.back();
        last.push_back(since);
      } else {
        unsigned first = skipBack(block, all.writers);
        if (wanted == WritesAndReads)
          first = std::max(first, skipBack(block, all.readers));
        for (unsigned predecessor : predecessors[first])
          if (seen.insert(predecessor).second)
            work.emplace_back(predecessor, plan.blocks[predecessor].end);
      }
      if (wanted == WritesAndReads)
        llvm::append_range(last, between(all.readers, since, before));
    }
    sortUnique(last);
    return last;
  }

  void findWaits(unsigned block, PartitionId id) {
    Partition &partition = plan.partitions[id];
    DenseSet<BufferId> needed, overwritten;
    for (unsigned target = 0; target < plan.targetCount; ++target) {
      DenseSet<BufferId> written;
      forEachCommand(partition, target, [&](const Command &command) {
        for (const Slice &slice : command.reads)
          if (!written.contains(slice.buffer))
            needed.insert(slice.buffer);
        for (const Slice &slice : command.writes)
          written.insert(slice.buffer);
      });
      overwritten.insert_range(written);
    }

    Partitions waits, extraWaits;
    for (BufferId buffer : needed)
      for (PartitionId writer : findLast(Writes, users[buffer], block, id))
        (writer < id ? waits : extraWaits).push_back(writer);
    for (BufferId buffer : overwritten)
      if (users[buffer].hasRemoteUser)
        extraWaits.append(findLast(WritesAndReads, users[buffer], block, id));
    if (partition.onTransferQueue)
      extraWaits.append(
          findLast(Writes, computeQueues[partition.device], block, id));
    if (partition.ends)
      extraWaits.push_back(*partition.ends);
    sortUnique(waits);
    sortUnique(extraWaits);
    llvm::erase_if(extraWaits, [&](PartitionId other) {
      return plan.partitions[other].getQueue() == partition.getQueue() ||
             llvm::binary_search(waits, other);
    });
    partition.waits = std::move(waits);
    partition.extraWaits = std::move(extraWaits);
  }

  Plan &plan;
  /// The users of each buffer, in ascending order.
  std::vector<Users> users;
  /// The partitions of each device's Compute queue, as writers of one buffer.
  std::vector<Users> computeQueues;
  std::vector<SmallVector<unsigned, 2>> predecessors;
  /// For each block that starts a region, the blocks directly in that region.
  std::vector<SmallVector<unsigned, 2>> regions;
};

} // namespace

void findWaits(Plan &plan) { WaitFinder(plan).run(); }

} // namespace weir::commands
