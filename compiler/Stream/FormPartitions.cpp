//===- FormPartitions.cpp - Cut each block into partitions ----------------===//
// Devices work at the same time only as far as their waits allow, and every
// wait costs the host a little. Rules P1 to P6 in `docs/devices.md` strike the
// balance: as few partitions as there can be without a false wait. They are
// then cut again where large transfers and collectives start and end (P7 and
// P8).
//
// Expects: functions of dispatches, views, loads, empty tensors, transfers,
// barriers and control flow, all placed on devices.
// Ensures: `stream.async` transfers and barriers; every dispatch and transfer
// is in a partition, with incoming transfers first and outgoing ones last; and
// partitions are in run order. Views and barriers stay with their sources.

#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Stream/Overlap.h"
#include "compiler/Stream/Passes.h"
#include "compiler/Stream/WorkGraph.h"

#include <map>

namespace weir::stream {
namespace {

Operation *lowerTransfer(OpBuilder &builder, weir::TransferOp transfer) {
  Value source = transfer.getSource();
  if (typeOf(source).getNumElements() == 0)
    return fusion::EmptyOp::create(builder, transfer.getLoc(), typeOf(source));
  auto producer =
      getUnderlyingValue(source).getDefiningOp<fusion::DispatchOp>();
  bool isOutgoing = producer && producer->getBlock() == transfer->getBlock();
  int64_t from = getDevice(source), to = transfer.getDevice();
  return TransferOp::create(builder, transfer.getLoc(), source, from, to,
                            isOutgoing ? from : to);
}

void lowerTransfersAndBarriers(func::FuncOp function) {
  function.walk([](Operation *op) {
    OpBuilder builder(op);
    Operation *lowered = nullptr;
    if (auto transfer = dyn_cast<weir::TransferOp>(op))
      lowered = lowerTransfer(builder, transfer);
    else if (isa<weir::BarrierOp>(op))
      lowered = BarrierOp::create(builder, op->getLoc(), op->getOperand(0));
    else
      return;
    setDevice(lowered, getDevice(op));
    if (Attribute live = op->getAttr(kLiveCountAttr))
      lowered->setAttr(kLiveCountAttr, live);
    op->replaceAllUsesWith(lowered);
    op->erase();
  });
}

/// The ops of a partition, in the order in which they run.
SmallVector<Operation *> listOps(const WorkGraph &graph, const Group &group) {
  SmallVector<Operation *> incoming, local, outgoing;
  for (unsigned index : group) {
    const Work &work = graph[index];
    for (Operation *op : work.ops) {
      if (work.kind == Work::IncomingTransfer)
        incoming.push_back(op);
      else
        (getDevice(op) == work.device ? local : outgoing).push_back(op);
    }
  }
  return llvm::to_vector(llvm::concat<Operation *>(incoming, local, outgoing));
}

void wrapInPartition(OpBuilder builder, const Draft &draft) {
  ArrayRef<Operation *> ops = draft.ops;
  auto body = std::make_unique<Block>();
  for (Operation *op : ops)
    op->moveBefore(body.get(), body->end());
  auto isOutside = [inside = body.get()](OpOperand &use) {
    return use.getOwner()->getBlock() != inside;
  };
  SmallVector<Value> results;
  SmallVector<int64_t> devices;
  for (Operation *op : ops)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isOutside) ||
          (draft.onTransferQueue && op == ops.front())) {
        results.push_back(result);
        devices.push_back(getDevice(op));
      }

  // A partition with no ops only ends a transfer or a collective.
  Location location = (ops.empty() ? draft.ends : ops.back())->getLoc();
  Value ends = draft.ends ? draft.ends->getParentOp()->getResult(0) : Value();
  auto partition = PartitionOp::create(builder, location, TypeRange(results),
                                       draft.onTransferQueue, ends);
  setDevice(partition, draft.device);
  partition->setAttr(kDevicesAttr, builder.getDenseI64ArrayAttr(devices));
  for (auto [inner, outer] : llvm::zip(results, partition.getResults()))
    inner.replaceUsesWithIf(outer, isOutside);
  builder.setInsertionPointToEnd(body.get());
  fusion::YieldOp::create(builder, location, results);
  partition.getBody().push_back(body.release());
}

/// Remembers each op's time, or every enclosing loop would count the op again.
struct RunTimes {
  double get(Operation *op) {
    if (auto known = seconds.find(op); known != seconds.end())
      return known->second;
    if (!isControlFlow(op))
      return seconds[op] = getCost(op).getSeconds(machine);
    double total = 0;
    for (Region &region : op->getRegions())
      for (Operation &nested : region.front())
        total += get(&nested);
    auto repeat = dyn_cast<RepeatOp>(op);
    return seconds[op] = repeat ? total * repeat.getCount() : total;
  }

  const Machine &machine;
  DenseMap<Operation *, double> seconds{};
};

EarlierReaders findEarlierReaders(const WorkGraph &graph) {
  EarlierReaders readers;
  for (const Work &work : graph)
    for (unsigned reader : work.softDeps)
      readers[work.ops.front()].push_back(graph[reader].ops.front());
  return readers;
}

/// Appends the partitions that lie between two loops or branches to `block`.
void addPartitions(Block &block, MutableArrayRef<Pieces> partitions,
                   const EarlierReaders &readers, bool endsCall,
                   const Machine &machine) {
  std::map<int64_t, SmallVector<Pieces *>> onDevice;
  for (Pieces &pieces : partitions)
    onDevice[pieces.front().device].push_back(&pieces);
  for (auto &[device, own] : onDevice)
    overlap(own, readers, endsCall, machine);
  for (const Pieces &pieces : partitions)
    for (const Draft &draft : pieces)
      wrapInPartition(OpBuilder::atBlockTerminator(&block), draft);
}

void partitionBlock(Block &block, RunTimes &times) {
  WorkGraph graph = buildWorkGraph(block);
  for (Work &work : graph)
    for (Operation *op : work.ops)
      work.seconds += times.get(op);
  llvm::IntEqClasses classes(graph.size());
  joinDispatches(graph, classes);
  joinIncomingTransfers(graph, classes);

  // Ops that belong to no work, such as loads, stay at the top of the block.
  EarlierReaders readers = findEarlierReaders(graph);
  std::vector<Pieces> pending;
  for (const Group &group : getRunOrder(graph, std::move(classes))) {
    const Work &first = graph[group.front()];
    if (first.kind != Work::ControlFlow) {
      pending.push_back({Draft{first.device, listOps(graph, group)}});
      continue;
    }
    addPartitions(block, pending, readers, /*endsCall=*/false, times.machine);
    pending.clear();
    for (Operation *op : first.ops)
      op->moveBefore(block.getTerminator());
    for (Region &region : first.ops.front()->getRegions())
      partitionBlock(region.front(), times);
  }
  addPartitions(block, pending, readers, isa<func::FuncOp>(block.getParentOp()),
                times.machine);
}

} // namespace

LogicalResult formPartitions(ModuleOp module, const Machine &machine) {
  for (auto function : module.getOps<func::FuncOp>()) {
    lowerTransfersAndBarriers(function);
    RunTimes times{machine};
    partitionBlock(function.front(), times);
  }
  return success();
}

} // namespace weir::stream
