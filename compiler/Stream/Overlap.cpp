//===- Overlap.cpp - Start communication early, and wait for it late ------===//
// A large transfer or collective runs on its device's Transfer queue, and the
// partition around it is cut where it starts and where it ends:
//
//   dW2, reduce 2, dx, dW1, reduce 1, update 1, update 2
//
//   Compute:   dW2 | dx, dW1  | update 2 | update 1
//   Transfer:      | reduce 2 | reduce 1 |
//
// The scheduler follows the written order, which is good for memory and caches,
// and departs from it in three ways. Communication starts ahead of its turn,
// with the dispatch that feeds it. Work that would have to wait is postponed,
// if nothing needs it soon. And otherwise later work fills the wait. A tensor
// that is live where the written order does not have it live counts against a
// budget, and communication ends early rather than exceed that.

#include "compiler/Stream/Overlap.h"

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Stream/DeviceGraph.h"

#include <deque>
#include <random>
#include <set>

namespace weir::stream {
namespace {

using Node = DeviceGraph::Node;

/// The budget, as a multiple of the largest tensor that is moved: room for one
/// result fetched ahead, and a reduce-scatter's source and scratch behind.
constexpr int64_t kBudgetTensors = 4;
/// Communication is given this many times its estimate before it is waited for.
constexpr double kLinkMargin = 2;
/// Less work than this many launches take is not worth the cuts.
constexpr double kMinOverlapLaunches = 2;
/// These two keep the time near linear: how many nodes are tried for each
/// decision, and how often the schedule is made.
constexpr unsigned kMaxCandidates = 8, kMaxRounds = 4;

struct Limits {
  /// How many bytes of results may be fetched ahead, and how many extra bytes
  /// may be live in all.
  int64_t aheadBytes, extraBytes;
  double minOverlapSeconds, linkMargin;
};

class Scheduler {
public:
  Scheduler(const DeviceGraph &graph, int64_t device, const Limits &limits)
      : nodes(graph.nodes), tensors(graph.tensors), device(device),
        limits(limits), states(nodes.size()), uses(tensors.size()),
        piece{device} {
    for (auto [use, tensor] : llvm::zip_equal(uses, tensors))
      use = {tensor.readerCount, tensor.comesIn};
    for (const Node &node : nodes) {
      bool computes = node.kind == Node::Dispatch;
      workBefore.push_back(workBefore.back() + computes * node.seconds);
      leastWorkBefore.push_back(leastWorkBefore.back() +
                                computes * node.leastSeconds);
    }
    unsigned nextCollective = nodes.size();
    for (unsigned index : llvm::reverse(llvm::seq(nodes.size()))) {
      if (nodes[index].kind == Node::Collective && !nodes[index].isAsync)
        nextCollective = index;
      states[index].nextCollective = nextCollective;
      states[index].pendingDeps = nodes[index].deps.size();
      if (nodes[index].deps.empty())
        makeReady(index);
    }
  }

  /// Returns the pieces of each partition.
  std::vector<Pieces> schedule(bool endsCall) {
    while (front < nodes.size()) {
      end = front;
      while (end < nodes.size() &&
             nodes[end].partition == nodes[front].partition)
        ++end;
      partitions.emplace_back();
      advanceFront();
      while (front < end || postponedCount > 0)
        step();
      // An end that no piece has taken yet is left to the next partition.
      if (!piece.ops.empty())
        cut();
    }
    while (!running.empty())
      endOldest();
    if (!endsCall)
      cut();
    return std::move(partitions);
  }

  /// The communication that had too little work beside it.
  SmallVector<Operation *> unhidden;

private:
  struct State {
    unsigned pendingDeps = 0;
    /// The first collective of the Compute queue from this node on.
    unsigned nextCollective = 0;
    bool isStarted = false, isPostponed = false;
  };
  struct Use {
    unsigned pendingReaders = 0;
    bool isMade = false, isInFlight = false, isExtra = false;
  };
  struct Running {
    unsigned node;
    /// When it should have ended, and `workDone` at its start.
    double endTime, workAtStart;
  };

  /// Takes one decision. The first rule that applies counts.
  void step() {
    bool hasFront = front < end;
    if (hasFront && nodes[front].isAsync && states[front].pendingDeps == 0 &&
        (extraBytes <= limits.extraBytes || running.empty()))
      return start(front);
    if (!ready.empty() && *ready.begin() < front)
      return run(*ready.begin());
    if (running.empty() && !readyCollectives.empty() &&
        *readyCollectives.begin() < front)
      return run(*readyCollectives.begin());
    if (!running.empty() && (!hasFront || extraBytes > limits.extraBytes))
      return endOldest();
    if (startEarly())
      return;
    // A device runs one collective at a time, whatever their queues.
    if (states[front].pendingDeps == 0 &&
        (nodes[front].kind != Node::Collective || running.empty()))
      return run(front);
    if (running.front().endTime > now && (postponeFront() || fillWait()))
      return;
    endOldest();
  }

  // Departures from the written order.

  bool startEarly() {
    if (getWork(front, states[front].nextCollective) < limits.minOverlapSeconds)
      return false;
    for (unsigned tried = 0; unsigned next : startable) {
      if (++tried > kMaxCandidates)
        break;
      unsigned feeder = next;
      for (unsigned dep : nodes[next].deps)
        if (!states[dep].isStarted)
          feeder = dep;
      if (feeder == front || (feeder != next && feeder >= end))
        continue;
      if (!shouldStart(next, feeder))
        break;
      if (feeder != next)
        run(feeder);
      start(next);
      return true;
    }
    return false;
  }

  /// Whether `next` would be late if it started after the front, and fits now.
  /// `feeder` is the dispatch that must run first, or else `next`.
  bool shouldStart(unsigned next, unsigned feeder) const {
    int64_t resultBytes = tensors[nodes[next].writes.front()].sizeBytes;
    int64_t newBytes =
        countNewBytes(next) + (feeder == next ? 0 : countNewBytes(feeder));
    double leadIfDelayed = leastWorkBefore[feeder] - leastWorkBefore[front + 1];
    return now + leadIfDelayed <= getEndTime(next) &&
           aheadBytes + resultBytes <= limits.aheadBytes &&
           extraBytes + newBytes <= limits.extraBytes;
  }

  bool postponeFront() {
    const Node &node = nodes[front];
    unsigned needed = node.users.empty() ? end : std::min(node.users[0], end);
    if (node.isAsync || getWork(front + 1, needed) < limits.minOverlapSeconds ||
        llvm::any_of(node.deps,
                     [&](unsigned dep) { return states[dep].isPostponed; }))
      return false;
    states[front].isPostponed = true;
    ++postponedCount;
    advanceFront();
    return true;
  }

  bool fillWait() {
    for (unsigned tried = 0; unsigned filler : ready) {
      if (filler >= end || ++tried > kMaxCandidates)
        break;
      if (extraBytes + countNewBytes(filler) <= limits.extraBytes) {
        run(filler);
        return true;
      }
    }
    return false;
  }

  // The two queues.

  void cut() {
    if (!piece.ops.empty() || piece.ends)
      partitions.back().push_back(std::exchange(piece, {device}));
  }

  void run(unsigned index) {
    const Node &node = nodes[index];
    piece.ops.append(node.ops);
    now += node.leastSeconds;
    workDone += getWork(index, index + 1);
    markStarted(index);
    markEnded(index);
  }

  void start(unsigned index) {
    cut();
    partitions.back().push_back({device, nodes[index].ops, true});
    running.push_back({index, getEndTime(index), workDone});
    if (index > front)
      aheadBytes += tensors[nodes[index].writes.front()].sizeBytes;
    markStarted(index);
    // What should be over by now ends at this cut, which is there anyway.
    while (!running.empty() && running.front().endTime <= now &&
           running.front().node < front)
      endOldest();
  }

  void endOldest() {
    Running oldest = running.front();
    running.pop_front();
    if (!piece.ops.empty())
      cut();
    piece.ends = nodes[oldest.node].ops.front();
    now = std::max(now, oldest.endTime);
    if (workDone - oldest.workAtStart < limits.minOverlapSeconds)
      unhidden.push_back(piece.ends);
    markEnded(oldest.node);
  }

  /// When communication would end if it started now.
  double getEndTime(unsigned index) const {
    return std::max(now, running.empty() ? 0 : running.back().endTime) +
           limits.linkMargin * nodes[index].seconds;
  }

  /// The time of the dispatches in a range of the written order.
  double getWork(unsigned from, unsigned to) const {
    return workBefore[to] - workBefore[from];
  }

  // Dependencies.

  void makeReady(unsigned index) {
    const Node &node = nodes[index];
    if (node.isAsync) {
      if (!node.waitsForOtherDevice)
        startable.insert(index);
    } else if (node.kind == Node::Collective) {
      readyCollectives.insert(index);
    } else {
      ready.insert(index);
      for (unsigned user : node.users)
        if (nodes[user].isAsync && !nodes[user].waitsForOtherDevice &&
            states[user].pendingDeps == 1)
          startable.insert(user);
    }
  }

  /// The Transfer queue runs in order, so its nodes may start once their
  /// dependencies have. The others wait for those to end.
  void releaseUsers(unsigned index, bool async) {
    for (unsigned user : nodes[index].users)
      if (nodes[user].isAsync == async && --states[user].pendingDeps == 0)
        makeReady(user);
  }

  void markStarted(unsigned index) {
    states[index].isStarted = true;
    postponedCount -= std::exchange(states[index].isPostponed, false);
    ready.erase(index);
    readyCollectives.erase(index);
    startable.erase(index);
    for (unsigned tensor : nodes[index].writes)
      uses[tensor].isMade = uses[tensor].isInFlight = true;
    recountTensors(index);
    releaseUsers(index, /*async=*/true);
    advanceFront();
  }

  void markEnded(unsigned index) {
    for (unsigned tensor : nodes[index].reads)
      --uses[tensor].pendingReaders;
    for (unsigned tensor : nodes[index].writes)
      uses[tensor].isInFlight = false;
    recountTensors(index);
    releaseUsers(index, /*async=*/false);
  }

  void advanceFront() {
    while (front < end &&
           (states[front].isStarted || states[front].isPostponed)) {
      recountTensors(front++);
      if (front == nodes.size())
        return;
      recountTensors(front);
      if (nodes[front].isAsync && states[front].isStarted)
        aheadBytes -= tensors[nodes[front].writes.front()].sizeBytes;
    }
  }

  // Memory.

  int64_t countNewBytes(unsigned index) const {
    int64_t bytes = 0;
    for (unsigned tensor : nodes[index].writes)
      bytes += tensors[tensor].sizeBytes;
    return bytes;
  }

  void recountTensors(unsigned index) {
    const Node &node = nodes[index];
    for (unsigned id : llvm::concat<const unsigned>(node.reads, node.writes)) {
      const DeviceGraph::Tensor &tensor = tensors[id];
      Use &use = uses[id];
      bool isLive = use.isMade && (use.pendingReaders > 0 || use.isInFlight ||
                                   tensor.goesOut);
      bool isDue =
          tensor.first <= front && (front <= tensor.last || tensor.goesOut);
      extraBytes -= use.isExtra ? tensor.sizeBytes : 0;
      use.isExtra = isLive && !isDue;
      extraBytes += use.isExtra ? tensor.sizeBytes : 0;
    }
  }

  ArrayRef<Node> nodes;
  ArrayRef<DeviceGraph::Tensor> tensors;
  int64_t device;
  Limits limits;
  std::vector<State> states;
  std::vector<Use> uses;
  /// Running sums of the dispatches' times, in the written order.
  std::vector<double> workBefore = {0}, leastWorkBefore = {0};

  /// The first node that is neither started nor postponed, and the end of the
  /// partition that is being cut.
  unsigned front = 0, end = 0;
  unsigned postponedCount = 0;
  /// Nodes of the Compute queue whose dependencies have ended.
  std::set<unsigned> ready, readyCollectives;
  /// Nodes of the Transfer queue that lack at most one dispatch, a ready one.
  std::set<unsigned> startable;
  std::deque<Running> running;
  /// The Compute queue's time if all goes fast, and the work that it has done.
  double now = 0, workDone = 0;
  int64_t extraBytes = 0, aheadBytes = 0;

  std::vector<Pieces> partitions;
  Draft piece;
};

/// The larger of the source and the result, or zero for other ops.
int64_t getMovedBytes(Operation *op) {
  if (!isa<TransferOp, spmd::CollectiveOp>(op))
    return 0;
  return std::max(fusion::getSizeBytes(op->getOperand(0).getType()),
                  fusion::getSizeBytes(op->getResult(0).getType()));
}

} // namespace

void overlap(ArrayRef<Pieces *> partitions, const EarlierReaders &readers,
             bool endsCall, const Machine &machine) {
  // Under stress any size may be large, and no overlap is too short.
  bool stress = machine.stressSeed.has_value();
  std::mt19937_64 random(machine.stressSeed.value_or(0) * 1001 +
                         partitions.back()->front().ops.size());
  DenseSet<Operation *> asyncOps;
  int64_t largest = 0;
  for (Pieces *pieces : partitions)
    for (Operation *op : pieces->front().ops)
      if (int64_t bytes = getMovedBytes(op);
          stress ? bytes > 0 && random() % 4 != 0 : bytes >= kLargeBytes) {
        asyncOps.insert(op);
        largest = std::max(largest, bytes);
      }
  Limits limits{largest, kBudgetTensors * largest,
                kMinOverlapLaunches * machine.launchSeconds, kLinkMargin};
  if (stress)
    limits = {largest << random() % 3, largest << random() % 5, 0,
              std::ldexp(1, static_cast<int>(random() % 16) - 8)};

  // What has too little beside it goes back to the Compute queue, where it may
  // get in the way of others.
  int64_t device = partitions.front()->front().device;
  for (unsigned round = 1; !asyncOps.empty(); ++round) {
    DeviceGraph graph =
        buildDeviceGraph(partitions, asyncOps, readers, machine);
    Scheduler scheduler(graph, device, limits);
    std::vector<Pieces> cut = scheduler.schedule(endsCall);
    if (scheduler.unhidden.empty() || round == kMaxRounds) {
      for (auto [old, pieces] : llvm::zip_equal(partitions, cut))
        *old = std::move(pieces);
      return;
    }
    for (Operation *op : scheduler.unhidden)
      asyncOps.erase(op);
  }
}

} // namespace weir::stream
