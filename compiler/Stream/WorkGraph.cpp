//===- WorkGraph.cpp - The dependency graph of a block --------------------===//

#include "compiler/Stream/WorkGraph.h"

#include "compiler/Analysis/ListSchedule.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "llvm/ADT/MapVector.h"

namespace weir::stream {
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

bool isReadOnly(Value buffer) {
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return !getOverwriter(argument);
  return isa<fusion::LoadOp>(buffer.getDefiningOp());
}

class GraphBuilder {
public:
  /// Unlike in the finished graph, `softDeps` may name later work.
  WorkGraph build(Block &block) {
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
      addSoftDeps(buffer, writer);
    for (BlockArgument argument : block.getArguments())
      if (Value overwriter = getOverwriter(argument))
        if (std::optional<Work::Edge> producer = findProducer(overwriter))
          addSoftDeps(argument, producer->work);
    return std::move(graph);
  }

private:
  /// The work in this block that makes `value`, if there is any.
  std::optional<Work::Edge> findProducer(Value value) const {
    auto found = producers.find(value.getDefiningOp());
    return found == producers.end() ? std::nullopt
                                    : std::optional(found->second);
  }

  void addWork(Operation *op, Work::Kind kind, int64_t device) {
    unsigned index = graph.size();
    Work work{kind, device, {op}};
    for (Value used : getUsedValues(op)) {
      readers[getUnderlyingValue(used)].push_back(index);
      if (std::optional<Work::Edge> edge = findProducer(used)) {
        edge->isCut |= kind != Work::Dispatch;
        graph[edge->work].isSent |= kind == Work::IncomingTransfer;
        work.deps.push_back(*edge);
      }
    }
    producers[op] = {index, false};
    graph.push_back(std::move(work));
  }

  /// Adds `op` to the work that makes its operand, if there is any.
  void attach(Operation *op) {
    if (std::optional<Work::Edge> producer = findProducer(op->getOperand(0))) {
      graph[producer->work].ops.push_back(op);
      graph[producer->work].isSent |= isa<TransferOp>(op);
      producers[op] = {producer->work, producer->isCut || isa<BarrierOp>(op)};
    }
  }

  void noteOverwritten(ValueRange values) {
    for (Value buffer : llvm::map_range(values, getUnderlyingValue))
      if (!isReadOnly(buffer))
        lastWriters[buffer] = graph.size() - 1;
  }

  void addSoftDeps(Value buffer, unsigned writer) {
    for (unsigned reader : readers.lookup(buffer))
      if (reader != writer)
        graph[writer].softDeps.push_back(reader);
  }

  WorkGraph graph;
  /// The work that each op belongs to. `isCut` is set behind a barrier.
  DenseMap<Operation *, Work::Edge> producers;
  DenseMap<Value, SmallVector<unsigned>> readers;
  /// The last work to update each buffer, which alone can do so in place.
  llvm::MapVector<Value, unsigned> lastWriters;
};

} // namespace

WorkGraph buildWorkGraph(Block &block) {
  WorkGraph written = GraphBuilder().build(block);
  std::vector<Task> tasks(written.size());
  for (auto [task, work] : llvm::zip(tasks, written)) {
    for (Work::Edge edge : work.deps)
      task.deps.push_back(edge.work);
    task.softDeps = work.softDeps;
  }
  for (unsigned index : listSchedule(tasks))
    for (Operation *op : written[index].ops)
      op->moveBefore(block.getTerminator());

  // A reader that still follows the overwriting work could not be moved up.
  WorkGraph graph = GraphBuilder().build(block);
  for (auto [index, work] : llvm::enumerate(graph))
    llvm::erase_if(work.softDeps,
                   [&](unsigned other) { return other > index; });
  return graph;
}

} // namespace weir::stream
