//===- VerifyPartitions.cpp - Check rules P1 to P8 ------------------------===//
// An independent check of `formPartitions`, with which it shares no code. It
// takes the rules in `docs/devices.md` literally: it lists all that each
// dispatch depends on and all that each partition waits for, and tries every
// pair of partitions for a merge. That takes quadratic time and memory.
//
// Expects: partitioned functions. Ensures: nothing changes.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Stream/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/MapVector.h"

namespace weir::stream {
namespace {

/// The op that wrote a value's bytes, or null for a block's argument.
struct Origin {
  Operation *op = nullptr;
  bool isBehindBarrier = false;
};

Origin trace(Value value) {
  Origin origin;
  while ((origin.op = value.getDefiningOp())) {
    origin.isBehindBarrier |= isa<BarrierOp>(origin.op);
    if (auto partition = dyn_cast<PartitionOp>(origin.op))
      value = partition.getBody().front().back().getOperand(
          cast<OpResult>(value).getResultNumber());
    else if (isa<BarrierOp, fusion::ViewOp>(origin.op))
      value = origin.op->getOperand(0);
    else
      break;
  }
  return origin;
}

InFlightDiagnostic violates(Operation *op, StringRef rule) {
  return emitError(op->getLoc()) << "the schedule breaks " << rule << ": ";
}

// P1 to P4, which concern one partition at a time

LogicalResult verifyDispatch(Operation *dispatch, int64_t device) {
  if (getDevice(dispatch) != device)
    return violates(dispatch, "P1")
           << "a dispatch for device " << getDevice(dispatch)
           << " is in a partition of device " << device;
  for (Value input : dispatch->getOperands()) {
    if (getDevice(input) != device)
      return violates(dispatch, "P1") << "a dispatch on device " << device
                                      << " reads device " << getDevice(input);
    Origin origin = trace(input);
    if (origin.isBehindBarrier && origin.op &&
        origin.op->getBlock() == dispatch->getBlock())
      return violates(dispatch, "P2")
             << "a dispatch uses a barrier in the partition that it ends";
  }
  return success();
}

bool hasDispatch(PartitionOp partition) {
  return !partition.getBody().getOps<fusion::DispatchOp>().empty();
}

/// For a transfer on the Transfer queue, whose source is made in `producer`.
LogicalResult verifySentAtOnce(TransferOp transfer, Operation *producer) {
  for (Operation *op = transfer->getParentOp(); op && op != producer;
       op = op->getPrevNode())
    if (auto between = dyn_cast<PartitionOp>(op);
        between && getDevice(op) == getDevice(producer) && hasDispatch(between))
      return violates(transfer, "P3") << "a dispatch comes between a value and "
                                         "the start of its transfer";
  return success();
}

LogicalResult verifyTransfer(TransferOp transfer, PartitionOp partition) {
  int64_t from = transfer.getFrom(), to = transfer.getTo(),
          runner = transfer.getRunner();
  if (from != getDevice(transfer.getSource()) ||
      to != getDevice(transfer.getResult()) || runner != getDevice(partition))
    return violates(transfer, "P1") << "a transfer's devices are not those of "
                                       "its source, result and partition";
  Operation *producer = trace(transfer.getSource()).op;
  bool isLocal = producer && producer->getParentOp() == partition;
  if (isa_and_present<fusion::DispatchOp>(producer) &&
      producer->getParentOp()->getBlock() == partition->getBlock()) {
    if (partition.getOnTransferQueue() && runner == from)
      return verifySentAtOnce(transfer, producer->getParentOp());
    if (!isLocal)
      return violates(transfer, "P3")
             << "a computed value is sent outside its producer's partition";
    if (llvm::any_of(llvm::make_range(transfer->getIterator(),
                                      transfer->getBlock()->end()),
                     llvm::IsaPred<fusion::DispatchOp>))
      return violates(transfer, "P3")
             << "a dispatch follows an outgoing transfer";
  } else if (runner != to || isLocal) {
    return violates(transfer, "P4")
           << "an incoming value is not fetched by its destination's partition";
  }
  return success();
}

LogicalResult verifyContents(PartitionOp partition) {
  if (partition.getOnTransferQueue() && hasDispatch(partition))
    return violates(partition, "P1") << "a dispatch is on the Transfer queue";
  Block &body = partition.getBody().front();
  for (Operation &op : body.without_terminator()) {
    if (isa<fusion::DispatchOp, spmd::CollectiveOp, CombinerOp>(op)) {
      if (failed(verifyDispatch(&op, getDevice(partition))))
        return failure();
    } else if (auto transfer = dyn_cast<TransferOp>(op)) {
      if (failed(verifyTransfer(transfer, partition)))
        return failure();
    } else if (!isa<BarrierOp, fusion::ViewOp>(op) ||
               op.getOperand(0).getParentBlock() != &body) {
      return violates(&op, "P1")
             << op.getName() << " is no part of this partition's work";
    }
  }
  for (auto [result, yielded] :
       llvm::zip(partition.getResults(), body.back().getOperands()))
    if (getDevice(result) != getDevice(yielded))
      return violates(partition, "P1")
             << "a result on device " << getDevice(yielded)
             << " is said to be on device " << getDevice(result);
  return success();
}

// P7 and P8, which concern the starts and ends on each device

class QueueVerifier {
public:
  LogicalResult verify(Block &block) {
    for (Operation &op : block) {
      if (auto partition = dyn_cast<PartitionOp>(op)) {
        if (failed(visit(partition)))
          return failure();
      } else if (isControlFlow(&op) ||
                 (&op == &block.back() && !isa<func::ReturnOp>(op))) {
        for (auto &[device, queue] : running)
          if (!queue.empty())
            return violates(queue.front(), "P8")
                   << "a partition of the Transfer queue has no end before "
                   << (isControlFlow(&op) ? "a loop or a branch"
                                          : "its block ends");
      }
    }
    return success();
  }

  /// The partitions that are on the Transfer queue, or next to a start or an
  /// end on the Compute queue.
  DenseSet<Operation *> cut;

private:
  LogicalResult visit(PartitionOp partition) {
    int64_t device = getDevice(partition);
    SmallVector<Operation *> &queue = running[device];
    Operation *before = std::exchange(previous[device], partition);
    if (partition.getOnTransferQueue() || partition.getEnds() ||
        (before && cast<PartitionOp>(before).getOnTransferQueue()))
      cut.insert_range(ArrayRef<Operation *>{before, partition});

    if (Value ends = partition.getEnds()) {
      auto *ended = llvm::find(queue, ends.getDefiningOp());
      if (partition.getOnTransferQueue() || ended == queue.end())
        return violates(partition, "P7")
               << "an end has no start on the Transfer queue of device "
               << device;
      queue.erase(queue.begin(), ended + 1);
    }
    if (partition.getOnTransferQueue()) {
      queue.push_back(partition);
      return success();
    }
    for (Operation &op : partition.getBody().front()) {
      if (isa<spmd::CollectiveOp>(op) && llvm::any_of(queue, hasCollective))
        return violates(&op, "P8")
               << "a collective of the Compute queue comes before the end of "
                  "one on the Transfer queue";
      for (Value operand : op.getOperands())
        if (llvm::is_contained(queue, operand.getDefiningOp()))
          return violates(&op, "P8")
                 << "a result of the Transfer queue is used before its end";
    }
    return success();
  }

  static bool hasCollective(Operation *partition) {
    return !partition->getRegion(0).getOps<spmd::CollectiveOp>().empty();
  }

  /// For each device: what has started and not ended, and its last partition.
  llvm::MapVector<int64_t, SmallVector<Operation *>> running;
  DenseMap<int64_t, Operation *> previous;
};

// P5 and P6, which concern a whole block

/// The device that holds every value of a loop or a branch, if there is one.
std::optional<int64_t> getOnlyDevice(Operation *controlFlow) {
  SetVector<int64_t> devices;
  controlFlow->walk([&](Operation *op) {
    if (!op->getParentOfType<fusion::DispatchOp>())
      for (Value operand : op->getOperands())
        devices.insert(getDevice(operand));
  });
  return devices.size() == 1 ? std::optional(devices.front()) : std::nullopt;
}

class BlockVerifier {
public:
  /// `cut` are the partitions that P6 lets stay apart.
  BlockVerifier(Block &block, const DenseSet<Operation *> &cut) : cut(cut) {
    auto addStep = [&](Operation *op, std::optional<int64_t> device) {
      stepOf[op] = steps.size();
      units.back().steps.push_back(steps.size());
      steps.push_back({op, unsigned(units.size() - 1), device});
    };
    for (Operation &op : block) {
      if (isControlFlow(&op)) {
        units.push_back({&op});
        addStep(&op, getOnlyDevice(&op));
      } else if (auto partition = dyn_cast<PartitionOp>(op)) {
        units.push_back({&op});
        for (Operation &inner : partition.getBody().front())
          if (isa<fusion::DispatchOp, spmd::CollectiveOp, TransferOp>(inner))
            addStep(&inner, getDevice(partition));
      }
    }
  }

  LogicalResult verify() {
    return success(succeeded(findDependences()) &&
                   succeeded(verifyNoFalseWaits()) &&
                   succeeded(verifyNoMerges()));
  }

private:
  /// A dispatch or a transfer; or control flow, which counts as one dispatch.
  struct Step {
    Operation *op;
    unsigned unit;
    std::optional<int64_t> device;
    bool isSent = false;
    /// The dispatches that this step depends on, itself included.
    BitVector needed;
  };
  /// A partition, or control flow.
  struct Unit {
    Operation *op;
    SmallVector<unsigned> steps;
    SetVector<unsigned> sources;
    /// The units that this one waits for, and those that it may not join.
    BitVector earlier, separate;
    /// The dispatches that this unit holds or waits for, and the dispatches
    /// that it could wait for without a false wait here or later.
    BitVector awaited, tolerated;
    /// A relay is an incoming transfer whose result is sent on again.
    bool hasDispatch = false, hasRelay = false;
  };

  LogicalResult findDependences() {
    for (Unit &unit : units) {
      unit.earlier = unit.separate = BitVector(units.size());
      unit.awaited.resize(steps.size());
      unit.tolerated.resize(steps.size(), true);
    }
    for (auto [index, step] : llvm::enumerate(steps)) {
      step.needed.resize(steps.size());
      if (!isa<TransferOp>(step.op)) {
        step.needed.set(index);
        units[step.unit].awaited.set(index);
        units[step.unit].hasDispatch = true;
      }
      for (Value used : getUsedValues(step.op))
        if (failed(addDependence(step, used)))
          return failure();
    }
    return success();
  }

  LogicalResult addDependence(Step &step, Value used) {
    Origin origin = trace(used);
    auto found = stepOf.find(origin.op);
    if (found == stepOf.end())
      return success();
    Step &source = steps[found->second];
    if (&source >= &step)
      return violates(step.op, "P6")
             << "work waits for work that comes after it";
    bool isTransfer = isa<TransferOp>(step.op);
    step.needed |= source.needed;
    source.isSent |= isTransfer;
    if (source.unit == step.unit)
      return success();

    Unit &unit = units[step.unit], &other = units[source.unit];
    if (unit.sources.insert(source.unit)) {
      unit.awaited |= other.awaited;
      unit.earlier |= other.earlier;
      unit.earlier.set(source.unit);
      unit.separate |= other.earlier;
    }
    if (isTransfer || origin.isBehindBarrier)
      unit.separate.set(source.unit);
    auto relay = dyn_cast<TransferOp>(source.op);
    other.hasRelay |= isTransfer && relay && relay.getRunner() == relay.getTo();
    return success();
  }

  LogicalResult verifyNoFalseWaits() {
    DenseMap<int64_t, BitVector> onDevice;
    for (auto [index, step] : llvm::enumerate(steps))
      if (step.device)
        onDevice.try_emplace(*step.device, steps.size())
            .first->second.set(index);

    for (Step &step : steps) {
      Unit &unit = units[step.unit];
      if (isa<TransferOp>(step.op))
        continue;
      if (unit.hasRelay)
        return violates(step.op, "P5")
               << "a value that passes through to another "
                  "device shares a dispatch's partition";
      BitVector tolerated = step.needed, excess = unit.awaited;
      if (step.device && !step.isSent)
        tolerated |= onDevice[*step.device];
      unit.tolerated &= tolerated;
      if (int needless = excess.reset(tolerated).find_first(); needless >= 0) {
        InFlightDiagnostic error = violates(step.op, "P5");
        error << (step.isSent ? "work whose result another device needs"
                              : "work")
              << " waits for a dispatch that it does not depend on";
        error.attachNote(steps[needless].op->getLoc())
            << "the dispatch is here";
        return error;
      }
    }
    return success();
  }

  LogicalResult verifyNoMerges() {
    for (Unit &unit : llvm::reverse(units))
      for (unsigned source : unit.sources)
        units[source].tolerated &= unit.tolerated;
    auto canJoin = [](const Unit &unit, const Unit &other) {
      return !(unit.hasRelay && other.hasDispatch) &&
             !unit.awaited.test(other.tolerated);
    };

    DenseMap<int64_t, SmallVector<unsigned>> partitions;
    for (auto [index, second] : llvm::enumerate(units)) {
      // A small transfer may have been kept apart by a large one that has left.
      if (!isa<PartitionOp>(second.op) || cut.contains(second.op) ||
          (!cut.empty() && !second.hasDispatch))
        continue;
      SmallVector<unsigned> &earlier = partitions[getDevice(second.op)];
      for (unsigned other : earlier) {
        const Unit &first = units[other];
        if (second.separate.test(other) || !canJoin(first, second) ||
            !canJoin(second, first))
          continue;
        InFlightDiagnostic error = violates(second.op, "P6");
        error << "this partition could be merged with another";
        error.attachNote(first.op->getLoc()) << "the other is here";
        return error;
      }
      earlier.push_back(index);
    }
    return success();
  }

  const DenseSet<Operation *> &cut;
  std::vector<Step> steps;
  std::vector<Unit> units;
  DenseMap<Operation *, unsigned> stepOf;
};

LogicalResult verifyBlock(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (auto partition = dyn_cast<PartitionOp>(op)) {
      if (failed(verifyContents(partition)))
        return failure();
    } else if (isControlFlow(&op)) {
      for (Region &region : op.getRegions())
        if (failed(verifyBlock(region.front())))
          return failure();
    } else if (!isa<BarrierOp, fusion::ViewOp, fusion::LoadOp, fusion::EmptyOp>(
                   op)) {
      return violates(&op, "P1") << op.getName() << " is in no partition";
    }
  }
  QueueVerifier queues;
  if (failed(queues.verify(block)))
    return failure();
  return BlockVerifier(block, queues.cut).verify();
}

} // namespace

LogicalResult verifyPartitions(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(verifyBlock(function.front())))
      return failure();
  return success();
}

} // namespace weir::stream
