//===- Liveness.cpp - The live ranges of buffers --------------------------===//

#include "compiler/Commands/Liveness.h"

#include "compiler/Commands/Dependencies.h"
#include "llvm/ADT/SparseBitVector.h"

namespace weir::commands {
namespace {

using BufferSet = llvm::SparseBitVector<>;

struct Access {
  uint64_t time;
  BufferId buffer;
  bool writes;
};

/// Adds the live ranges of one target's commands to `liveness`.
class LivenessBuilder {
public:
  LivenessBuilder(const Plan &plan, unsigned target, Liveness &liveness)
      : plan(plan), target(target), liveness(liveness) {
    for (const BasicBlock &block : plan.blocks)
      addBlock(block);
  }

  /// Backward dataflow, which visits a buffer only where its liveness changes.
  void addLocalRanges() {
    std::vector<BufferSet> liveIn = findLiveIn();
    std::vector<uint64_t> liveUntil(plan.buffers.size());
    BufferSet live;
    auto switchTo = [&](const BufferSet &earlier, uint64_t time) {
      for (BufferId buffer : live - earlier)
        liveness.live[buffer].insert({time, liveUntil[buffer]});
      for (BufferId buffer : earlier - live)
        liveUntil[buffer] = time;
      live = earlier;
    };
    for (unsigned block = plan.blocks.size(); block-- > 0;) {
      switchTo(getLiveOut(block, liveIn), blockTimes[block].end());
      for (const Access &access : llvm::reverse(accesses[block])) {
        uint64_t &until = liveUntil[access.buffer];
        if (!live.test(access.buffer))
          until = access.time + 1;
        updateLiveSet(live, access);
        if (access.writes)
          liveness.live[access.buffer].insert(
              {access.time, std::max(until, access.time + 2)});
      }
    }
    switchTo({}, blockTimes.front().start());
  }

  void addTransferRanges(Scope scope) {
    for (unsigned index = 0; index < plan.blocks.size(); ++index) {
      const BasicBlock &block = plan.blocks[index];
      HappensBefore order(plan, block);
      for (PartitionId id = block.begin; id < block.end; ++id) {
        const Partition &partition = plan.partitions[id];
        auto add = [&](const Slice &slice, bool writes) {
          const Buffer &buffer = plan.buffers[slice.buffer];
          // Not for a donated input, whose writer waits for the transfer.
          if (getComputeQueue(buffer.device) != partition.getQueue() &&
              buffer.space == Space::Arena)
            liveness.live[slice.buffer].insert(getConcurrentTimes(
                scope, index, order, id, buffer.device, writes));
        };
        forEachCommand(partition, target, [&](const Command &command) {
          for (const Slice &slice : command.reads)
            add(slice, /*writes=*/false);
          for (const Slice &slice : command.writes)
            add(slice, /*writes=*/true);
        });
      }
    }
  }

private:
  uint64_t getNow() const { return 2 * liveness.commandAt.size(); }

  /// Advances time by one wave, and returns the time at which that wave starts.
  uint64_t tick(const Command *command = nullptr) {
    liveness.commandAt.push_back(command);
    return getNow() - 2;
  }

  void addBlock(const BasicBlock &block) {
    std::vector<Access> &list = accesses.emplace_back();
    uint64_t start = tick(), time = start;
    for (PartitionId id = block.begin; id < block.end; ++id) {
      // What lasts until one partition starts must meet what begins when the
      // one before it ends, so some time passes between the two.
      tick();
      uint64_t partitionStart = getNow();
      forEachCommand(plan.partitions[id], target, [&](const Command &command) {
        if (command.startsWave)
          time = tick(&command);
        for (const Slice &slice : command.reads)
          list.push_back({time, slice.buffer, false});
        for (const Slice &slice : command.writes)
          list.push_back({time, slice.buffer, true});
      });
      partitionTimes.emplace_back(partitionStart, getNow());
    }
    time = tick();
    if (block.selector)
      list.push_back({time, block.selector->buffer, false});
    if (block.successors.empty())
      for (const Output &output : plan.outputs)
        list.push_back({time, output.buffer, false});
    blockTimes.emplace_back(start, getNow());
  }

  static void updateLiveSet(BufferSet &live, const Access &access) {
    if (access.writes)
      live.reset(access.buffer);
    else
      live.set(access.buffer);
  }

  BufferSet getLiveOut(unsigned block, ArrayRef<BufferSet> liveIn) const {
    BufferSet live;
    for (unsigned successor : plan.blocks[block].successors)
      live |= liveIn[successor];
    return live;
  }

  std::vector<BufferSet> findLiveIn() const {
    std::vector<BufferSet> liveIn(plan.blocks.size());
    for (bool changed = true; std::exchange(changed, false);) {
      for (unsigned block = plan.blocks.size(); block-- > 0;) {
        BufferSet live = getLiveOut(block, liveIn);
        for (const Access &access : llvm::reverse(accesses[block]))
          updateLiveSet(live, access);
        changed |= live != liveIn[block];
        liveIn[block] = std::move(live);
      }
    }
    return liveIn;
  }

  /// The times that the Compute queue of `device` may be at while partition
  /// `id` touches the device's memory.
  Interval getConcurrentTimes(Scope scope, unsigned block,
                              const HappensBefore &order, PartitionId id,
                              int64_t device, bool writes) const {
    QueueId compute = getComputeQueue(device);
    // The device's own Transfer queue starts when the Compute queue reaches it.
    // And a transfer's source is live from its writer on anyway.
    bool startsInPlace = !writes || plan.partitions[id].device == device;
    std::optional<PartitionId> before = order.getLastBefore(id, compute);
    std::optional<PartitionId> after = order.getFirstAfter(id, compute);
    Interval limits(blockTimes.front().start(), blockTimes.back().end());
    if (scope == Scope::Block) {
      limits = blockTimes[block];
      // The copies that end a block will be coalesced away, or else will wait.
      ArrayRef<PartitionId> queue = order.getQueue(compute);
      if (!after && !queue.empty() && plan.partitions[queue.back()].onlyCopies)
        after = queue.back();
    } else if (plan.blocks[block].inLoop &&
               (!after || (!startsInPlace && !before))) {
      return limits; // The device may be in any other iteration.
    }
    uint64_t start = startsInPlace ? partitionTimes[id].start()
                     : before      ? partitionTimes[*before].end()
                                   : limits.start();
    return {start, after ? partitionTimes[*after].start() : limits.end()};
  }

  const Plan &plan;
  unsigned target;
  Liveness &liveness;
  /// The accesses of each block, in order. A command reads before it writes.
  std::vector<std::vector<Access>> accesses;
  std::vector<Interval> blockTimes;
  std::vector<Interval> partitionTimes;
};

} // namespace

Liveness computeLiveness(const Plan &plan, Scope scope) {
  Liveness liveness;
  liveness.live.resize(plan.buffers.size());
  for (unsigned target = 0; target < plan.targetCount; ++target) {
    LivenessBuilder builder(plan, target, liveness);
    builder.addLocalRanges();
    builder.addTransferRanges(scope);
  }
  return liveness;
}

} // namespace weir::commands
