//===- Plan.h - What devices do in one call, and with which bytes ---------===//
// A plan is a program over buffers instead of values. It is right when its
// partitions run one after another as written, and its waits keep it right when
// each device runs on its own. All targets share one plan, and differ only in
// the commands between its transfers. `docs/memory.md` tells the whole story.

#pragma once

#include "compiler/Dialects/Fusion/FusionOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <optional>
#include <vector>

namespace weir::commands {

/// An index into `Plan::buffers`.
using BufferId = unsigned;
/// An index into `Plan::partitions`.
using PartitionId = unsigned;

enum class Home : uint8_t { Arena, Input, Output, Global };

/// Bytes on one device that are always written whole.
struct Buffer {
  int64_t device = 0;
  int64_t sizeBytes = 0;
  Home home = Home::Arena;
  /// Which input, output or global it is.
  unsigned index = 0;
  /// Where it starts in its device's arena.
  int64_t offset = 0;
  /// The buffer that it should overwrite, to save a copy or honour a donation.
  std::optional<BufferId> replaces;
};

struct Slice {
  BufferId buffer = 0;
  int64_t offset = 0;
  int64_t sizeBytes = 0;

  bool operator==(const Slice &) const = default;
};

/// A collective, a dispatch, or else a copy from `reads[0]` to `writes[0]`.
struct Command {
  fusion::DispatchOp dispatch;
  Location location;
  /// A dispatch's operands, and then the results that it updates in place.
  SmallVector<Slice, 2> reads;
  SmallVector<Slice, 1> writes;
  /// False if it may run together with the command before it.
  bool startsWave = true;

  /// It writes its result, and then any scratch. `dispatch` is its combiner.
  Operation *collective = nullptr;

  bool isCopy() const { return !dispatch && !collective; }
  ArrayRef<Slice> getOperands() const {
    return ArrayRef(reads).take_front(
        isCopy() || collective ? 1 : dispatch->getNumOperands());
  }
};

using CommandList = std::vector<Command>;

/// Work on a partition's own device, one copy between devices, or one
/// collective.
struct Step {
  bool isTransfer = false;
  /// One for each target.
  SmallVector<CommandList, 1> commands;

  bool isCollective() const {
    return !commands[0].empty() && commands[0][0].collective;
  }
};

struct Partition {
  int64_t device = 0;
  /// Made by the planner, to put values where a loop, a branch or the caller
  /// expects them. Such partitions come last in their block.
  bool onlyCopies = false;
  std::vector<Step> steps;
  /// The earlier partitions that write what it reads.
  SmallVector<PartitionId> waits;
  /// Other devices' partitions that wrote what it reads in the last iteration
  /// of a loop, or that use bytes which it overwrites.
  SmallVector<PartitionId> extraWaits;
};

/// Partitions that the host submits in a row, and where it goes next. Blocks
/// are in written order, and only the last one returns.
struct BasicBlock {
  PartitionId begin = 0;
  PartitionId end = 0;
  bool inLoop = false;
  /// The first block of the function's, loop's or branch's region that it is
  /// directly in. The host passes through the blocks of a region in order.
  unsigned regionStart = 0;
  SmallVector<unsigned, 2> successors;
  /// A scalar that picks the successor; the last one if it is out of range.
  std::optional<Slice> selector;
  SmallVector<PartitionId> selectorWaits;
  /// Whether each device of a sharded program follows its own selector.
  bool diverges = false;
  /// If not zero, the block ends a loop of this many iterations. Its successors
  /// are the loop's exit and then its start.
  int64_t repeatCount = 0;
};

struct Output {
  /// A whole output, or the donated input that it takes over.
  BufferId buffer = 0;
  /// The input that it may take over.
  std::optional<BufferId> donor;
  SmallVector<PartitionId> waits;
};

struct Arena {
  uint64_t sizeBytes = 0;
  /// The most bytes live at once, which no layout can beat.
  uint64_t liveBytes = 0;
};

struct Plan {
  StringRef name;
  unsigned targetCount = 1;
  /// The target, if any, that has `kLimitsBuffersAttr`.
  std::optional<unsigned> limitedTarget;
  std::vector<Buffer> buffers;
  std::vector<Partition> partitions;
  std::vector<BasicBlock> blocks;
  std::vector<Output> outputs;
  /// One for each logical device.
  std::vector<Arena> arenas;
};

/// Calls `visit` on each command that `target` runs in `partition`, in order.
template <typename PartitionType, typename Visitor>
void forEachCommand(PartitionType &partition, unsigned target, Visitor visit) {
  for (auto &step : partition.steps)
    for (auto &command : step.commands[target])
      visit(command);
}

/// The same for all targets, one after another.
template <typename PartitionType, typename Visitor>
void forEachCommand(PartitionType &partition, Visitor visit) {
  for (auto &step : partition.steps)
    for (auto &commands : step.commands)
      for (auto &command : commands)
        visit(command);
}

/// Plans each function of a partitioned program, given each target's copy of
/// it.
std::vector<Plan> planFunctions(ArrayRef<ModuleOp> versions);

/// The weights, constants and values for each device that `global` is made
/// from.
SmallVector<Operation *> getSources(fusion::GlobalOp global);

/// The index of each global in its module, by its name.
using GlobalIndices = DenseMap<StringAttr, unsigned>;
GlobalIndices numberGlobals(ModuleOp module);

/// Plans one command list that makes `global`. Its sources are the inputs.
Plan planGlobal(fusion::GlobalOp global, const GlobalIndices &globals);

/// Prints a plan for people and tests.
void printPlan(const Plan &plan, raw_ostream &stream);

} // namespace weir::commands
