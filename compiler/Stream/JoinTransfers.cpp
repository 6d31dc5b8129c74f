//===- JoinTransfers.cpp - Find partitions for incoming transfers ---------===//
// P5 lets a transfer wait for more than it needs, so unlike a dispatch it may
// fit in many partitions, and P6 says that it must join one if it can. Most
// transfers feed a single partition, and join that. The other transfers are
// tried against every partition in turn.

#include "compiler/Stream/WorkGraph.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"

namespace weir::stream {
namespace {

/// Keeps the transitive closure of the waits up to date while groups merge. A
/// node is a group, numbered by its place in the run order before any merge.
class TransferMerger {
public:
  TransferMerger(const WorkGraph &graph, llvm::IntEqClasses &classes)
      : classes(classes) {
    std::vector<Group> groups = getRunOrder(graph, classes);
    std::vector<unsigned> nodeOf(graph.size());
    merged.grow(groups.size());
    transfersOnly.resize(groups.size());
    for (auto [index, group] : llvm::enumerate(groups)) {
      Node &node = nodes.emplace_back(group[0], graph[group[0]].device);
      node.closure.resize(groups.size());
      node.closure.set(index);
      for (unsigned member : group) {
        const Work &work = graph[member];
        nodeOf[member] = index;
        node.isSent |= work.isSent;
        if (work.kind != Work::IncomingTransfer)
          node.kind = work.kind;
        for (Work::Edge edge : work.deps) {
          nodes[nodeOf[edge.work]].users.push_back(
              {nodeOf[member], edge.isCut});
          node.closure |= nodes[nodeOf[edge.work]].closure;
        }
      }
      transfersOnly[index] = node.kind == Work::IncomingTransfer;
    }
    for (auto [index, node] : llvm::enumerate(nodes))
      if (node.device != kSeveralDevices)
        allowedOn.try_emplace(node.device, transfersOnly)
            .first->second.set(index);
  }

  void mergeTransfers() {
    for (unsigned transfers : transfersOnly.set_bits()) {
      // Try the users first: they have to wait for the transfer in any case.
      SmallVector<unsigned> candidates;
      for (Work::Edge edge : nodes[transfers].users)
        candidates.push_back(edge.work);
      llvm::append_range(candidates, llvm::seq(nodes.size()));
      for (unsigned candidate : candidates)
        if (nodes[merged.findLeader(transfers)].kind == Work::IncomingTransfer)
          mergeIfAllowed(transfers, candidate);
    }
  }

private:
  struct Node {
    unsigned firstWork;
    int64_t device;
    /// `IncomingTransfer` as long as the node holds only such transfers.
    Work::Kind kind = Work::IncomingTransfer;
    bool isSent = false;
    SmallVector<Work::Edge> users;
    /// This node, and all nodes that it waits for, directly or not.
    BitVector closure;
  };

  /// Whether a barrier, a transfer or a third node lies between the two.
  bool mustPrecede(unsigned first, unsigned second) const {
    const BitVector &awaited = nodes[second].closure;
    return awaited.test(first) &&
           llvm::any_of(nodes[first].users, [&](Work::Edge edge) {
             unsigned user = merged.findLeader(edge.work);
             return user == second ? edge.isCut
                                   : user != first && awaited.test(user);
           });
  }

  /// Whether P5 still holds if `waiter` and its descendants wait for `awaited`.
  bool mayWaitFor(unsigned waiter, unsigned awaited) const {
    llvm::SmallSetVector<unsigned, 8> reached;
    reached.insert(waiter);
    for (unsigned next = 0; next < reached.size(); ++next) {
      const Node &node = nodes[reached[next]];
      if (node.closure.test(awaited))
        continue;
      if (node.kind != Work::IncomingTransfer) {
        bool isStrict = node.isSent || node.device == kSeveralDevices;
        BitVector added = nodes[awaited].closure;
        if (added.reset(node.closure)
                .test(isStrict ? transfersOnly : allowedOn.at(node.device)))
          return false;
      }
      for (Work::Edge edge : node.users)
        reached.insert(merged.findLeader(edge.work));
    }
    return true;
  }

  void mergeIfAllowed(unsigned transfers, unsigned other) {
    transfers = merged.findLeader(transfers);
    other = merged.findLeader(other);
    Node &a = nodes[transfers], &b = nodes[other];
    if (transfers == other || a.device != b.device ||
        b.kind == Work::ControlFlow || (a.isSent && b.kind == Work::Dispatch) ||
        !mayWaitFor(transfers, other) || !mayWaitFor(other, transfers) ||
        mustPrecede(transfers, other) || mustPrecede(other, transfers))
      return;

    BitVector closure = a.closure;
    closure |= b.closure;
    addWaits(transfers, closure);
    addWaits(other, closure);
    classes.join(a.firstWork, b.firstWork);
    Node &kept = nodes[merged.join(transfers, other)];
    kept.users.append((&kept == &a ? b : a).users);
    kept.kind = b.kind;
    kept.isSent = a.isSent || b.isSent;
  }

  void addWaits(unsigned waiter, const BitVector &awaited) {
    SmallVector<unsigned> worklist = {waiter};
    while (!worklist.empty()) {
      Node &node = nodes[merged.findLeader(worklist.pop_back_val())];
      if (!awaited.test(node.closure))
        continue;
      node.closure |= awaited;
      for (Work::Edge edge : node.users)
        worklist.push_back(edge.work);
    }
  }

  llvm::IntEqClasses &classes;
  std::vector<Node> nodes;
  /// Union-find over the nodes. Only the node of a leader is up to date.
  llvm::IntEqClasses merged;
  /// The nodes that P5 lets any work wait for needlessly, and for each device
  /// the nodes that it lets work on that device wait for.
  BitVector transfersOnly;
  DenseMap<int64_t, BitVector> allowedOn;
};

} // namespace

void joinIncomingTransfers(const WorkGraph &graph,
                           llvm::IntEqClasses &classes) {
  // For each work, the only class that uses it, if the two may be joined.
  constexpr int64_t kNoUser = -1, kNoChoice = -2;
  std::vector<int64_t> users(graph.size(), kNoUser);
  for (auto [index, work] : llvm::enumerate(graph))
    for (Work::Edge edge : work.deps) {
      int64_t &user = users[edge.work], leader = classes.findLeader(index);
      bool isOnly = user == kNoUser || user == leader;
      user = isOnly && !edge.isCut ? leader : kNoChoice;
    }

  bool anyLeft = false;
  for (auto [index, work] : llvm::enumerate(graph)) {
    if (work.kind != Work::IncomingTransfer)
      continue;
    if (users[index] >= 0)
      classes.join(index, users[index]);
    else
      anyLeft = true;
  }
  if (anyLeft)
    TransferMerger(graph, classes).mergeTransfers();
}

} // namespace weir::stream
