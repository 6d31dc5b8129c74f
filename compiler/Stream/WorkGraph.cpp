//===- WorkGraph.cpp - The work in one block, and what it waits for -------===//

#include "compiler/Stream/WorkGraph.h"

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Stream/Scheduler.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace weir::stream {

Value getAliased(Value value) {
  while (isa_and_present<fusion::ViewOp, BarrierOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

namespace {

int64_t getControlFlowDevice(Operation *controlFlow) {
  llvm::SmallDenseSet<int64_t> devices;
  controlFlow->walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value operand : op->getOperands())
      devices.insert(getDevice(operand));
    return isa<fusion::DispatchOp>(op) ? WalkResult::skip()
                                       : WalkResult::advance();
  });
  return devices.size() == 1 ? *devices.begin() : kSeveralDevices;
}

/// The result that would like to take over the buffer of a block's argument.
Value getSuccessor(BlockArgument argument) {
  Block *block = argument.getOwner();
  if (auto function = dyn_cast<func::FuncOp>(block->getParentOp())) {
    auto result = function.getArgAttrOfType<IntegerAttr>(
        argument.getArgNumber(), kDonatedAttr);
    return result ? block->back().getOperand(result.getInt()) : Value();
  }
  if (isCondition(*block->getParent()))
    return {};
  return block->back().getOperand(argument.getArgNumber());
}

bool isReadOnly(Value buffer) {
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return !getSuccessor(argument);
  return isa<fusion::LoadOp>(buffer.getDefiningOp());
}

class GraphBuilder {
public:
  /// Unlike in the finished graph, `follows` may name later work.
  WorkGraph build(Block &block);

private:
  /// Where a value comes from, if that is work in this block.
  std::optional<Work::Edge> findOrigin(Value value) const {
    auto found = origins.find(value.getDefiningOp());
    return found == origins.end() ? std::nullopt : std::optional(found->second);
  }

  void addWork(Operation *op, Work::Kind kind, int64_t device);
  void attach(Operation *op);
  void noteOverwritten(ValueRange values);
  void addFollows(Value buffer, unsigned writer);

  WorkGraph graph;
  /// `apart` says whether the op is behind a barrier.
  DenseMap<Operation *, Work::Edge> origins;
  DenseMap<Value, SmallVector<unsigned>> readers;
  /// Only the last to update a buffer can do so in place.
  llvm::MapVector<Value, unsigned> lastWriters;
};

void GraphBuilder::addWork(Operation *op, Work::Kind kind, int64_t device) {
  unsigned index = graph.size();
  Work work{kind, device, {op}};
  for (Value used : getUsedValues(op)) {
    readers[getAliased(used)].push_back(index);
    if (std::optional<Work::Edge> edge = findOrigin(used)) {
      edge->apart |= kind != Work::Dispatch;
      graph[edge->work].isSent |= kind == Work::IncomingTransfer;
      work.needs.push_back(*edge);
    }
  }
  origins[op] = {index, false};
  graph.push_back(std::move(work));
}

/// Adds `op` to the work that makes its operand, if there is any.
void GraphBuilder::attach(Operation *op) {
  if (std::optional<Work::Edge> origin = findOrigin(op->getOperand(0))) {
    graph[origin->work].ops.push_back(op);
    graph[origin->work].isSent |= isa<TransferOp>(op);
    origins[op] = {origin->work, origin->apart || isa<BarrierOp>(op)};
  }
}

void GraphBuilder::noteOverwritten(ValueRange values) {
  for (Value buffer : llvm::map_range(values, getAliased))
    if (!isReadOnly(buffer))
      lastWriters[buffer] = graph.size() - 1;
}

void GraphBuilder::addFollows(Value buffer, unsigned writer) {
  for (unsigned reader : readers.lookup(buffer))
    if (reader != writer)
      graph[writer].follows.push_back(reader);
}

WorkGraph GraphBuilder::build(Block &block) {
  for (Operation &op : block) {
    auto transfer = dyn_cast<TransferOp>(op);
    if (transfer && transfer.getRunner() == transfer.getTo()) {
      addWork(&op, Work::IncomingTransfer, transfer.getTo());
    } else if (isa<TransferOp, BarrierOp, fusion::ViewOp>(op)) {
      attach(&op);
    } else if (auto dispatch = dyn_cast<fusion::DispatchOp>(op)) {
      addWork(&op, Work::Dispatch, getDevice(&op));
      for (int64_t tied : dispatch.getTied())
        noteOverwritten(op.getOperand(tied));
    } else if (isa<spmd::CollectiveOp>(op)) {
      addWork(&op, Work::Dispatch, getDevice(&op));
    } else if (isControlFlow(&op)) {
      addWork(&op, Work::ControlFlow, getControlFlowDevice(&op));
      if (isLoop(&op))
        noteOverwritten(op.getOperands());
    }
  }
  for (auto [buffer, writer] : lastWriters)
    addFollows(buffer, writer);
  for (BlockArgument argument : block.getArguments())
    if (Value successor = getSuccessor(argument))
      if (std::optional<Work::Edge> origin = findOrigin(successor))
        addFollows(argument, origin->work);
  return std::move(graph);
}

/// Returns whether any `follows` named later work.
bool dropFollowsOfLaterWork(WorkGraph &graph) {
  bool dropped = false;
  for (auto [index, work] : llvm::enumerate(graph)) {
    size_t count = work.follows.size();
    llvm::erase_if(work.follows, [&](unsigned other) { return other > index; });
    dropped |= work.follows.size() != count;
  }
  return dropped;
}

} // namespace

WorkGraph buildWorkGraph(Block &block) {
  WorkGraph graph = GraphBuilder().build(block);
  std::vector<Task> tasks(graph.size());
  for (auto [task, work] : llvm::zip(tasks, graph)) {
    for (Work::Edge edge : work.needs)
      task.needs.push_back(edge.work);
    task.follows = work.follows;
  }
  if (!dropFollowsOfLaterWork(graph))
    return graph;

  for (unsigned index : schedule(tasks))
    for (Operation *op : graph[index].ops)
      op->moveBefore(block.getTerminator());
  graph = GraphBuilder().build(block);
  dropFollowsOfLaterWork(graph);
  return graph;
}

} // namespace weir::stream
