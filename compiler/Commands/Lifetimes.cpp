//===- Lifetimes.cpp - When each buffer's bytes are taken -----------------===//

#include "compiler/Commands/Lifetimes.h"

#include "compiler/Commands/BlockOrder.h"
#include "llvm/ADT/SparseBitVector.h"

namespace weir::commands {
namespace {

using BufferSet = llvm::SparseBitVector<>;

struct Access {
  uint64_t time;
  BufferId buffer;
  bool writes;
};

/// Adds one target's pass through the plan to `lifetimes`.
class Timeline {
public:
  Timeline(const Plan &plan, unsigned target, Lifetimes &lifetimes)
      : plan(plan), target(target), lifetimes(lifetimes) {
    for (const BasicBlock &block : plan.blocks)
      addBlock(block);
  }

  /// Goes backwards, and visits a buffer only where its liveness may change.
  void addLiveValues() {
    std::vector<BufferSet> liveIn = findLiveIn();
    std::vector<uint64_t> liveUntil(plan.buffers.size());
    BufferSet live;
    auto switchTo = [&](const BufferSet &earlier, uint64_t time) {
      for (BufferId buffer : live - earlier)
        lifetimes.live[buffer].insert({time, liveUntil[buffer]});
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
        stepBack(live, access);
        if (access.writes)
          lifetimes.live[access.buffer].insert(
              {access.time, std::max(until, access.time + 2)});
      }
    }
    switchTo({}, blockTimes.front().start());
  }

  void addRemoteAccesses(Horizon horizon) {
    for (unsigned index = 0; index < plan.blocks.size(); ++index) {
      const BasicBlock &block = plan.blocks[index];
      BlockOrder order(plan, block);
      for (PartitionId id = block.begin; id < block.end; ++id) {
        auto add = [&](BufferId buffer, bool writes) {
          int64_t device = plan.buffers[buffer].device;
          // A donated input may wait for its readers.
          if (device != plan.partitions[id].device &&
              plan.buffers[buffer].home == Home::Arena)
            lifetimes.live[buffer].insert(
                getWindow(horizon, index, order, id, device, writes));
        };
        for (const Step &step : plan.partitions[id].steps)
          if (step.isTransfer) {
            add(step.commands[target][0].reads[0].buffer, /*writes=*/false);
            add(step.commands[target][0].writes[0].buffer, /*writes=*/true);
          }
      }
    }
  }

private:
  uint64_t getNow() const { return 2 * lifetimes.commandAt.size(); }

  /// Lets one wave's time pass, and returns its start.
  uint64_t tick(const Command *command = nullptr) {
    lifetimes.commandAt.push_back(command);
    return getNow() - 2;
  }

  void addBlock(const BasicBlock &block) {
    std::vector<Access> &list = accesses.emplace_back();
    uint64_t start = tick(), time = start;
    for (PartitionId id = block.begin; id < block.end; ++id) {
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

  static void stepBack(BufferSet &live, const Access &access) {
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
          stepBack(live, access);
        changed |= live != liveIn[block];
        liveIn[block] = std::move(live);
      }
    }
    return liveIn;
  }

  /// The times that `device` may be at while partition `id` touches its memory.
  Interval getWindow(Horizon horizon, unsigned block, const BlockOrder &order,
                     PartitionId id, int64_t device, bool writes) const {
    std::optional<PartitionId> before = order.getLastBefore(id, device);
    std::optional<PartitionId> after = order.getFirstAfter(id, device);
    Interval limits(blockTimes.front().start(), blockTimes.back().end());
    if (horizon == Horizon::Block) {
      limits = blockTimes[block];
      // The copies that end a block are to vanish, or else to wait.
      ArrayRef<PartitionId> queue = order.getQueue(device);
      if (!after && !queue.empty() && plan.partitions[queue.back()].onlyCopies)
        after = queue.back();
    } else if (plan.blocks[block].inLoop && (!after || (writes && !before))) {
      return limits; // The device may be in any other iteration.
    }
    // What a transfer reads is live from its writer on anyway.
    uint64_t start = !writes  ? partitionTimes[id].start()
                     : before ? partitionTimes[*before].end()
                              : limits.start();
    return {start, after ? partitionTimes[*after].start() : limits.end()};
  }

  const Plan &plan;
  unsigned target;
  Lifetimes &lifetimes;
  /// For each block, in order; a command reads before it writes.
  std::vector<std::vector<Access>> accesses;
  std::vector<Interval> blockTimes;
  std::vector<Interval> partitionTimes;
};

} // namespace

Lifetimes findLifetimes(const Plan &plan, Horizon horizon) {
  Lifetimes lifetimes;
  lifetimes.live.resize(plan.buffers.size());
  for (unsigned target = 0; target < plan.targetCount; ++target) {
    Timeline timeline(plan, target, lifetimes);
    timeline.addLiveValues();
    timeline.addRemoteAccesses(horizon);
  }
  return lifetimes;
}

} // namespace weir::commands
