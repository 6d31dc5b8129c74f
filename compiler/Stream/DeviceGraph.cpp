//===- DeviceGraph.cpp - One device's work, with its times and tensors ----===//

#include "compiler/Stream/DeviceGraph.h"

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Stream/WorkGraph.h"

namespace weir::stream {
namespace {

using Node = DeviceGraph::Node;

/// Tensor cores multiply up to this many times as fast as `Machine` says.
constexpr double kTensorCoreSpeedup = 16;

void sortUnique(SmallVector<unsigned> &indices) {
  llvm::sort(indices);
  indices.erase(llvm::unique(indices), indices.end());
}

bool isDispatchOf(Operation *op, fusion::Kind kind) {
  auto dispatch = dyn_cast_or_null<fusion::DispatchOp>(op);
  return dispatch && dispatch.getKind() == kind;
}

class GraphBuilder {
public:
  GraphBuilder(int64_t device, const DenseSet<Operation *> &asyncOps)
      : device(device), asyncOps(asyncOps) {}

  void addNodes(ArrayRef<Operation *> ops, unsigned partition) {
    for (Operation *op : ops) {
      auto transfer = dyn_cast<TransferOp>(op);
      bool isOutgoing = transfer && transfer.getRunner() != transfer.getTo();
      if (isa<BarrierOp, fusion::ViewOp>(op) ||
          (isOutgoing && !asyncOps.contains(op))) {
        addOp(op, nodeOf.at(op->getOperand(0).getDefiningOp()));
        continue;
      }
      Node::Kind kind = transfer                      ? Node::Transfer
                        : isa<spmd::CollectiveOp>(op) ? Node::Collective
                                                      : Node::Dispatch;
      graph.nodes.push_back({kind, partition, {}, asyncOps.contains(op)});
      addOp(op, graph.nodes.size() - 1);
    }
  }

  DeviceGraph finish(const EarlierReaders &readers, const Machine &machine) && {
    for (auto [index, node] : llvm::enumerate(graph.nodes)) {
      for (Operation *op : node.ops) {
        addOperands(op, index);
        addResults(op, index);
        addTime(op, node, machine);
        for (Operation *reader : readers.lookup(op))
          if (nodeOf.lookup_or(reader, index) < index)
            node.deps.push_back(nodeOf.at(reader));
      }
      sortUnique(node.deps);
      sortUnique(node.reads);
      for (unsigned dep : node.deps)
        graph.nodes[dep].users.push_back(index);
      for (unsigned read : node.reads) {
        graph.tensors[read].last = index;
        ++graph.tensors[read].readerCount;
      }
    }
    return std::move(graph);
  }

private:
  void addOp(Operation *op, unsigned node) {
    nodeOf[op] = node;
    graph.nodes[node].ops.push_back(op);
  }

  /// Arguments and globals take no room in the arena, nor does a value that is
  /// written where the block's results go.
  bool isTemporary(Value buffer) const {
    return getDevice(buffer) == device && buffer.getDefiningOp() &&
           !buffer.getDefiningOp<fusion::LoadOp>() &&
           llvm::none_of(buffer.getUsers(), [](Operation *user) {
             return user->hasTrait<OpTrait::IsTerminator>();
           });
  }

  unsigned getTensor(Value value) {
    Value buffer = getUnderlyingValue(value);
    auto [entry, isNew] = tensorOf.try_emplace(buffer, graph.tensors.size());
    if (isNew)
      graph.tensors.push_back(
          {isTemporary(buffer) ? fusion::getSizeBytes(buffer.getType()) : 0});
    return entry->second;
  }

  void addOperands(Operation *op, unsigned index) {
    Node &node = graph.nodes[index];
    for (Value operand : op->getOperands()) {
      unsigned producer = nodeOf.lookup_or(operand.getDefiningOp(), UINT_MAX);
      if (producer == index)
        continue;
      node.reads.push_back(getTensor(operand));
      if (producer < index)
        node.deps.push_back(producer);
    }
    if (auto transfer = dyn_cast<TransferOp>(op)) {
      Value source = getUnderlyingValue(transfer.getSource());
      node.waitsForOtherDevice |= transfer.getRunner() == transfer.getTo() &&
                                  source.getDefiningOp() &&
                                  source.getParentBlock() == op->getBlock() &&
                                  !source.getDefiningOp<fusion::LoadOp>();
      if (node.isAsync)
        sendersOf[getTensor(source)].push_back(index);
    }
    // An update would have to copy a tensor that is still being sent.
    if (auto dispatch = dyn_cast<fusion::DispatchOp>(op))
      for (int64_t tied : dispatch.getTied())
        node.deps.append(sendersOf.lookup(getTensor(op->getOperand(tied))));
  }

  void addResults(Operation *op, unsigned index) {
    auto define = [&](unsigned id) {
      DeviceGraph::Tensor &tensor = graph.tensors[id];
      tensor.first = tensor.last = index;
      tensor.comesIn = false;
      graph.nodes[index].writes.push_back(id);
    };
    for (Value result : op->getResults()) {
      unsigned id = getTensor(result);
      if (!isa<BarrierOp, fusion::ViewOp>(op))
        define(id);
      graph.tensors[id].goesOut |=
          llvm::any_of(result.getUsers(),
                       [&](Operation *user) { return !nodeOf.contains(user); });
    }
    if (auto collective = dyn_cast<spmd::CollectiveOp>(op)) {
      graph.tensors.push_back({spmd::getScratchBytes(collective)});
      define(graph.tensors.size() - 1);
    }
  }

  static void addTime(Operation *op, Node &node, const Machine &machine) {
    Cost cost = getCost(op);
    cost.launches = 0;
    node.seconds += cost.getSeconds(machine);
    if (isDispatchOf(op, fusion::Kind::Contraction) ||
        isDispatchOf(op, fusion::Kind::Attention))
      cost.operations /= kTensorCoreSpeedup;
    node.leastSeconds += cost.getSeconds(machine);
  }

  int64_t device;
  const DenseSet<Operation *> &asyncOps;
  DeviceGraph graph;
  DenseMap<Operation *, unsigned> nodeOf;
  DenseMap<Value, unsigned> tensorOf;
  /// The transfers on the Transfer queue that read each tensor.
  DenseMap<unsigned, SmallVector<unsigned>> sendersOf;
};

} // namespace

DeviceGraph buildDeviceGraph(ArrayRef<Pieces *> partitions,
                             const DenseSet<Operation *> &asyncOps,
                             const EarlierReaders &readers,
                             const Machine &machine) {
  GraphBuilder builder(partitions.front()->front().device, asyncOps);
  for (auto [index, pieces] : llvm::enumerate(partitions))
    builder.addNodes(pieces->front().ops, index);
  return std::move(builder).finish(readers, machine);
}

} // namespace weir::stream
