//===- Arena.cpp - Where each temporary lies ------------------------------===//
// Temporaries that are never live together may share bytes. Lifetimes cover all
// the time in which another device may touch a buffer, so this needs no waits.

#include "compiler/Commands/Lifetimes.h"
#include "compiler/Commands/Passes.h"
#include "runtime/schema/FileFormat.h"

#include <map>

namespace weir::commands {
namespace {

struct Temporary {
  BufferId buffer;
  uint64_t sizeBytes;
  const Intervals *live;
};

/// The bytes taken at each time. A segment tree over time, whose nodes merge
/// neighbouring ranges of bytes, keeps a query from visiting each buffer.
class Occupancy {
public:
  explicit Occupancy(uint64_t endTime)
      : whole(0, llvm::PowerOf2Ceil(endTime)), nodes(2 * whole.size()) {}

  void take(Interval time, Interval bytes) {
    visit(time, 1, whole, [&](Node &node, bool covered) {
      node.sometimes.insert(bytes);
      if (covered)
        node.always.insert(bytes);
    });
  }

  /// Appends the bytes that are taken at any point of `time`.
  void collect(Interval time, std::vector<Interval> &taken) {
    visit(time, 1, whole, [&](Node &node, bool covered) {
      llvm::append_range(taken, covered ? node.sometimes : node.always);
    });
  }

private:
  struct Node {
    Intervals always;
    Intervals sometimes;
  };

  /// Visits the nodes that `time` meets, down to those that it covers.
  void visit(Interval time, size_t index, Interval span,
             function_ref<void(Node &, bool covered)> visitor) {
    if (!time.intersects(span))
      return;
    visitor(nodes[index], time.contains(span));
    if (time.contains(span))
      return;
    uint64_t middle = span.start() + span.size() / 2;
    visit(time, 2 * index, {span.start(), middle}, visitor);
    visit(time, 2 * index + 1, {middle, span.end()}, visitor);
  }

  Interval whole;
  std::vector<Node> nodes;
};

/// The lowest offset with `sizeBytes` that are not taken.
uint64_t findGap(std::vector<Interval> &taken, uint64_t sizeBytes) {
  llvm::sort(taken);
  uint64_t offset = 0;
  for (Interval bytes : taken) {
    if (bytes.start() >= offset + sizeBytes)
      break;
    offset = std::max(offset, bytes.end());
  }
  return offset;
}

uint64_t findMostLiveBytes(ArrayRef<Temporary> temporaries) {
  std::map<uint64_t, uint64_t> changes;
  for (const Temporary &temporary : temporaries)
    for (Interval time : *temporary.live) {
      changes[time.start()] += temporary.sizeBytes;
      changes[time.end()] -= temporary.sizeBytes;
    }
  uint64_t bytes = 0, most = 0;
  for (auto [time, change] : changes)
    most = std::max(most, bytes += change);
  return most;
}

/// Places the largest first, each as low as it can go. Returns the bytes used.
uint64_t layOut(Plan &plan, std::vector<Temporary> &temporaries,
                uint64_t endTime) {
  llvm::sort(temporaries, [](const Temporary &a, const Temporary &b) {
    return std::tie(b.sizeBytes, a.buffer) < std::tie(a.sizeBytes, b.buffer);
  });
  Occupancy occupancy(endTime);
  uint64_t arenaBytes = 0;
  for (const Temporary &temporary : temporaries) {
    std::vector<Interval> taken;
    for (Interval time : *temporary.live)
      occupancy.collect(time, taken);
    uint64_t offset = findGap(taken, temporary.sizeBytes);
    for (Interval time : *temporary.live)
      occupancy.take(time, {offset, offset + temporary.sizeBytes});
    plan.buffers[temporary.buffer].offset = static_cast<int64_t>(offset);
    arenaBytes = std::max(arenaBytes, offset + temporary.sizeBytes);
  }
  return arenaBytes;
}

} // namespace

void layOutArenas(Plan &plan) {
  Lifetimes lifetimes = findLifetimes(plan, Horizon::Call);
  std::map<int64_t, std::vector<Temporary>> temporariesOn;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    const Buffer &buffer = plan.buffers[id];
    if (buffer.home == Home::Arena && !lifetimes.live[id].empty())
      temporariesOn[buffer.device].push_back(
          {id, llvm::alignTo(buffer.sizeBytes, schema::kAlignment),
           &lifetimes.live[id]});
  }
  uint64_t endTime = 2 * lifetimes.commandAt.size();
  for (auto &[device, temporaries] : temporariesOn)
    plan.arenas[device] = {layOut(plan, temporaries, endTime),
                           findMostLiveBytes(temporaries)};
}

} // namespace weir::commands
