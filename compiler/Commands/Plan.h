//===- Plan.h - A function's commands and buffer assignment ---------------===//
// A plan is a program over buffers instead of values. Every pass keeps it
// correct when its partitions run one after another as written, and its waits
// keep it correct when queues run concurrently. All targets share one plan,
// and differ only in the commands between its transfers. See `docs/memory.md`.

#pragma once

#include "compiler/Dialects/Fusion/FusionOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

#include <optional>
#include <vector>

namespace weir::commands {

/// An index into `Plan::buffers`.
using BufferId = unsigned;
/// An index into `Plan::partitions`.
using PartitionId = unsigned;
/// Numbers the queues of all devices: each one's Compute queue, and then its
/// Transfer queue.
using QueueId = unsigned;

inline QueueId getComputeQueue(int64_t device) { return 2 * device; }

/// Where a buffer is. In the order of `runtime/schema/Module.fbs`.
enum class Space : uint8_t { Arena, Input, Output, Global };

/// Bytes on one device that are always written whole.
struct Buffer {
  int64_t device = 0;
  int64_t sizeBytes = 0;
  Space space = Space::Arena;
  /// The number of the input, output or global.
  unsigned index = 0;
  /// A temporary's position in its device's arena.
  int64_t offset = 0;
  /// A buffer whose bytes this one should reuse, to save a copy or to honour a
  /// donation.
  std::optional<BufferId> reuseHint;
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
  /// A wave is the commands between two barriers, which may run concurrently.
  bool startsWave = true;

  /// For a collective, `writes` has the result and then any scratch buffer, and
  /// `dispatch` is the combiner.
  Operation *collective = nullptr;
  /// The op of a copy between devices.
  Operation *transfer = nullptr;

  bool isCopy() const { return !dispatch && !collective; }
  auto getSlices() const { return llvm::concat<const Slice>(reads, writes); }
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
  /// A command list for each target.
  SmallVector<CommandList, 1> commands;

  bool isCollective() const {
    return !commands[0].empty() && commands[0][0].collective;
  }
};

struct Partition {
  int64_t device = 0;
  /// Whether bufferization added the partition, to copy values to where a loop,
  /// a branch or the caller expects them. Such a partition ends its block.
  bool onlyCopies = false;
  std::vector<Step> steps;
  /// Such a partition starts when all that precedes it on its device has ended.
  bool onTransferQueue = false;
  /// A partition of the device's Transfer queue that must end before this one
  /// starts, so that the bytes which it touched are free again.
  std::optional<PartitionId> ends;
  /// The earlier partitions that write what this one reads.
  SmallVector<PartitionId> waits;
  /// Other queues' partitions that wrote what this one reads in the previous
  /// iteration of a loop, or that use bytes which this one overwrites; and the
  /// waits that are a start or an end.
  SmallVector<PartitionId> extraWaits;

  QueueId getQueue() const { return getComputeQueue(device) + onTransferQueue; }
};

/// Partitions that the host submits in a row, and where it goes next. Blocks
/// are in written order, and only the last one returns.
struct BasicBlock {
  PartitionId begin = 0;
  PartitionId end = 0;
  bool inLoop = false;
  /// The first block of the innermost region (function, loop or branch) around
  /// this block. The host passes through the blocks of a region in order.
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
  /// If the next block starts such a loop and its count varies: that `Size`, of
  /// which `repeatCount` is the most. The successors are those of the loop's
  /// end.
  Attribute tripCount;
};

struct Output {
  /// A whole output, or the donated input that it takes over.
  BufferId buffer = 0;
  /// The donated input that this output may take over.
  std::optional<BufferId> donor;
  SmallVector<PartitionId> waits;
};

struct Arena {
  uint64_t sizeBytes = 0;
  /// The peak of live bytes, which is a lower bound for `sizeBytes`.
  uint64_t liveBytes = 0;
};

struct Plan {
  unsigned targetCount = 1;
  /// The target, if any, that has `kLimitsBuffersAttr`.
  std::optional<unsigned> limitedTarget;
  std::vector<Buffer> buffers;
  std::vector<Partition> partitions;
  std::vector<BasicBlock> blocks;
  std::vector<Output> outputs;
  /// An arena for each logical device. Sizes and buffers' offsets are zero
  /// until `isLaidOut`.
  std::vector<Arena> arenas;
  bool isLaidOut = false;
};

/// Calls `visit` on each command that `target` runs in `partition`, in order.
template <typename PartitionType, typename Visitor>
void forEachCommand(PartitionType &partition, unsigned target, Visitor visit) {
  for (auto &step : partition.steps)
    llvm::for_each(step.commands[target], visit);
}

/// Calls `visit` on the commands of all targets.
template <typename PartitionType, typename Visitor>
void forEachCommand(PartitionType &partition, Visitor visit) {
  for (auto &step : partition.steps)
    for (auto &commands : step.commands)
      llvm::for_each(commands, visit);
}

/// A plan for each function of the first target's program, and for each global
/// of any target that takes work to make. A global's sources are its inputs.
using Plans = llvm::MapVector<Operation *, Plan>;

/// The weights, constants and per-device scalars that `global` is made from.
SmallVector<Operation *> getSources(fusion::GlobalOp global);

/// Prints the plans of the functions, for people and tests.
void printPlans(const Plans &plans, raw_ostream &stream);

} // namespace weir::commands
