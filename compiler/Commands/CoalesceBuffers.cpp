//===- CoalesceBuffers.cpp - Work in place where that is safe -------------===//
// Two buffers become one if their live ranges do not interfere: they overlap at
// most in a command that may read and write the same bytes. This one rule makes
// updates work in place, lets producers write straight into outputs and
// loop-carried values, and honours donations. Where it does not hold, a copy
// stays, or a donation is ignored, which costs less than a copy would.
// Expects: waits. Ensures: no copy from a buffer to itself. Waits are stale.

#include "compiler/Commands/Liveness.h"
#include "compiler/Commands/Passes.h"

#include <numeric>

namespace weir::commands {
namespace {

using BufferPair = std::pair<BufferId, BufferId>;

/// The buffers that `command` could read and write in the very same bytes.
SmallVector<BufferPair> getSharablePairs(const Plan &plan,
                                         const Command &command) {
  SmallVector<BufferPair> pairs;
  auto add = [&](const Slice &read, const Slice &write) {
    const Buffer &source = plan.buffers[read.buffer];
    auto isSource = [&](const Slice &other) {
      return other.buffer == read.buffer;
    };
    if (source.sizeBytes == read.sizeBytes &&
        source.device == plan.buffers[write.buffer].device &&
        llvm::count_if(command.reads, isSource) == 1)
      pairs.emplace_back(read.buffer, write.buffer);
  };
  if (command.collective)
    return pairs;
  if (command.isCopy()) {
    add(command.reads[0], command.writes[0]);
    return pairs;
  }
  fusion::DispatchOp dispatch = command.dispatch;
  ArrayRef<int64_t> reusable = dispatch.getReusable();
  for (size_t i = 0; i < reusable.size(); i += 2)
    add(command.reads[reusable[i + 1]], command.writes[reusable[i]]);
  return pairs;
}

class Coalescer {
public:
  explicit Coalescer(Plan &plan)
      : plan(plan), liveness(computeLiveness(plan, Scope::Block)),
        leaders(plan.buffers.size()), isWritable(plan.buffers.size()) {
    std::iota(leaders.begin(), leaders.end(), 0);
    for (auto [id, buffer] : llvm::enumerate(plan.buffers))
      isWritable[id] = buffer.space == Space::Arena;
    for (const Output &output : plan.outputs)
      isWritable.set(output.buffer);
  }

  /// Each merge may rule out later ones, so the most valuable come first.
  void run() {
    mergeSharable(/*onlyCopies=*/true);
    for (const Output &output : plan.outputs)
      if (output.donor &&
          mergeIfApart(*output.donor, findLeader(output.buffer)))
        isWritable.set(*output.donor);
    mergeSharable(/*onlyCopies=*/true);
    mergeSharable(/*onlyCopies=*/false);
    renameBuffers();
  }

private:
  BufferId findLeader(BufferId buffer) {
    while (leaders[buffer] != buffer)
      buffer = leaders[buffer] = leaders[leaders[buffer]];
    return buffer;
  }

  /// Whether two leaders may both be live during `overlap`.
  bool mayShare(BufferId first, BufferId second, Interval overlap) {
    const Command *command = liveness.commandAt[overlap.start() / 2];
    if (overlap.size() != 1 || overlap.start() % 2 != 0 || !command)
      return false;
    return llvm::any_of(getSharablePairs(plan, *command), [&](BufferPair pair) {
      BufferPair found(findLeader(pair.first), findLeader(pair.second));
      return found == BufferPair(first, second) ||
             found == BufferPair(second, first);
    });
  }

  bool interfere(BufferId first, BufferId second) {
    const Intervals &left = liveness.live[first];
    const Intervals &right = liveness.live[second];
    for (auto l = left.begin(), r = right.begin();
         l != left.end() && r != right.end();) {
      uint64_t start = std::max(l->start(), r->start());
      uint64_t end = std::min(l->end(), r->end());
      if (start < end && !mayShare(first, second, {start, end}))
        return true;
      ++(l->end() == end ? l : r);
    }
    return false;
  }

  /// Returns whether the two were merged.
  bool mergeIfApart(BufferId leader, BufferId other) {
    if (interfere(leader, other))
      return false;
    leaders[other] = leader;
    Intervals &kept = liveness.live[leader], &added = liveness.live[other];
    if (kept.size() < added.size())
      std::swap(kept, added);
    for (Interval interval : added)
      kept.insert(interval);
    return true;
  }

  /// Merges two leaders if one is a temporary and the other is writable.
  void mergeTemporary(BufferId first, BufferId second) {
    if (plan.buffers[first].space == Space::Arena)
      std::swap(first, second);
    if (first != second && isWritable[first] &&
        plan.buffers[second].space == Space::Arena)
      mergeIfApart(first, second);
  }

  void mergeSharable(bool onlyCopies) {
    for (const Command *command : liveness.commandAt)
      if (command && (command->isCopy() || !onlyCopies))
        for (auto [read, write] : getSharablePairs(plan, *command))
          mergeTemporary(findLeader(read), findLeader(write));
  }

  void renameBuffers() {
    auto isSelfCopy = [](const Command &command) {
      return command.isCopy() && command.reads[0] == command.writes[0];
    };
    for (Partition &partition : plan.partitions) {
      forEachCommand(partition, [&](Command &command) {
        for (Slice &slice : llvm::concat<Slice>(command.reads, command.writes))
          slice.buffer = findLeader(slice.buffer);
      });
      for (Step &step : partition.steps)
        for (CommandList &commands : step.commands)
          llvm::erase_if(commands, isSelfCopy);
    }
    for (BasicBlock &block : plan.blocks)
      if (block.selector)
        block.selector->buffer = findLeader(block.selector->buffer);
    for (Output &output : plan.outputs)
      output.buffer = findLeader(output.buffer);
  }

  Plan &plan;
  /// A leader's live ranges include those of the buffers merged into it.
  Liveness liveness;
  /// A union-find forest, whose roots (leaders) are the buffers that remain. An
  /// input or an output leads the temporaries that were merged with it.
  std::vector<BufferId> leaders;
  /// An input is writable only once an output has taken it over.
  BitVector isWritable;
};

} // namespace

void coalesceBuffers(Plan &plan) { Coalescer(plan).run(); }

} // namespace weir::commands
