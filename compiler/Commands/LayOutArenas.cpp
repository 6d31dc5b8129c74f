//===- LayOutArenas.cpp - Assign each temporary its offset ----------------===//
// Buffer assignment, greedy by size: temporaries whose live ranges do not
// overlap may share bytes. Live ranges cover all the time in which another
// queue may touch a buffer, so sharing needs no waits.
//
// A Vulkan device limits the size of a buffer, and so may have to hold an arena
// in several. For such a target the arena is a row of blocks that no temporary
// crosses, none of them larger than the call's largest tensor. Any device that
// can hold each tensor can then hold each block, whatever its limit is.
// Expects: waits and waves. Ensures: offsets, and the size of each arena.

#include "compiler/Commands/Liveness.h"
#include "compiler/Commands/Passes.h"
#include "runtime/schema/FileFormat.h"

#include <map>

namespace weir::commands {
namespace {

struct Temporary {
  BufferId buffer;
  uint64_t sizeBytes;
  const Intervals *live;
  /// Whether the temporary must lie within one block.
  bool staysInBlock;
};

/// Buffers of this size fit any device, and smaller blocks would waste bytes.
constexpr uint64_t kMinBlockBytes = uint64_t{1} << 20;

/// Where an arena can be cut. The last block grows until it is full.
class Blocks {
public:
  explicit Blocks(uint64_t maxBytes) : maxBytes(maxBytes) {}

  /// The lowest offset from `offset` on where `sizeBytes` fit in one block.
  uint64_t findRoom(uint64_t offset, uint64_t sizeBytes) const {
    auto next = llvm::upper_bound(starts, offset);
    for (; next != starts.end(); offset = *next++)
      if (offset + sizeBytes <= std::min(*next, next[-1] + maxBytes))
        return offset;
    return fitsInLast(offset + sizeBytes) ? offset : std::max(offset, end);
  }

  /// Takes bytes that `findRoom` offered.
  void take(Interval bytes) {
    if (!fitsInLast(bytes.end()))
      starts.push_back(bytes.start());
    end = std::max(end, bytes.end());
  }

private:
  bool fitsInLast(uint64_t offset) const {
    return offset <= starts.back() + maxBytes;
  }

  uint64_t maxBytes;
  std::vector<uint64_t> starts = {0};
  uint64_t end = 0;
};

/// Which bytes are occupied at each time. A segment tree over time, whose nodes
/// merge adjacent ranges of bytes, keeps a query from visiting each buffer.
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

  /// Visits the nodes that `time` overlaps, down to those that it covers.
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

/// First fit: the lowest offset with `sizeBytes` free bytes, which lie within
/// one of `blocks` if that is not null.
uint64_t findFirstFit(std::vector<Interval> &taken, uint64_t sizeBytes,
                      const Blocks *blocks) {
  llvm::sort(taken);
  auto findRoom = [&](uint64_t offset) {
    return blocks ? blocks->findRoom(offset, sizeBytes) : offset;
  };
  uint64_t offset = findRoom(0);
  for (Interval bytes : taken) {
    if (bytes.start() >= offset + sizeBytes)
      break;
    offset = findRoom(std::max(offset, bytes.end()));
  }
  return offset;
}

uint64_t getPeakLiveBytes(ArrayRef<Temporary> temporaries) {
  std::map<uint64_t, uint64_t> changes;
  for (const Temporary &temporary : temporaries)
    for (Interval time : *temporary.live) {
      changes[time.start()] += temporary.sizeBytes;
      changes[time.end()] -= temporary.sizeBytes;
    }
  uint64_t bytes = 0, peak = 0;
  for (auto [time, change] : changes)
    peak = std::max(peak, bytes += change);
  return peak;
}

/// Places the largest temporary first. Returns the size of the arena.
uint64_t layOut(Plan &plan, std::vector<Temporary> &temporaries,
                uint64_t endTime, Blocks blocks) {
  llvm::sort(temporaries, [](const Temporary &a, const Temporary &b) {
    return std::tie(b.sizeBytes, a.buffer) < std::tie(a.sizeBytes, b.buffer);
  });
  Occupancy occupancy(endTime);
  uint64_t arenaBytes = 0;
  for (const Temporary &temporary : temporaries) {
    std::vector<Interval> taken;
    for (Interval time : *temporary.live)
      occupancy.collect(time, taken);
    uint64_t offset = findFirstFit(taken, temporary.sizeBytes,
                                   temporary.staysInBlock ? &blocks : nullptr);
    if (temporary.staysInBlock)
      blocks.take({offset, offset + temporary.sizeBytes});
    for (Interval time : *temporary.live)
      occupancy.take(time, {offset, offset + temporary.sizeBytes});
    plan.buffers[temporary.buffer].offset = static_cast<int64_t>(offset);
    arenaBytes = std::max(arenaBytes, offset + temporary.sizeBytes);
  }
  return arenaBytes;
}

} // namespace

void layOutArenas(Plan &plan) {
  Liveness liveness = computeLiveness(plan, Scope::Call);
  std::vector<bool> staysInBlock(plan.buffers.size());
  std::vector<uint64_t> blockBytes(plan.arenas.size(), kMinBlockBytes);
  auto noteTensors = [&](const Command &command) {
    for (const Slice &slice : command.getSlices()) {
      const Buffer &buffer = plan.buffers[slice.buffer];
      // A global's size is the first target's, which may have padded it.
      int64_t size =
          buffer.space == Space::Global ? slice.sizeBytes : buffer.sizeBytes;
      staysInBlock[slice.buffer] = true;
      blockBytes[buffer.device] = std::max(
          blockBytes[buffer.device], llvm::alignTo(size, schema::kAlignment));
    }
  };
  if (plan.limitedTarget)
    for (const Partition &partition : plan.partitions)
      forEachCommand(partition, *plan.limitedTarget, noteTensors);

  std::map<int64_t, std::vector<Temporary>> temporariesOn;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    const Buffer &buffer = plan.buffers[id];
    if (buffer.space == Space::Arena && !liveness.live[id].empty())
      temporariesOn[buffer.device].push_back(
          {id, llvm::alignTo(buffer.sizeBytes, schema::kAlignment),
           &liveness.live[id], staysInBlock[id]});
  }
  plan.isLaidOut = true;
  uint64_t endTime = 2 * liveness.commandAt.size();
  for (auto &[device, temporaries] : temporariesOn)
    plan.arenas[device] = {
        layOut(plan, temporaries, endTime, Blocks(blockBytes[device])),
        getPeakLiveBytes(temporaries)};
}

} // namespace weir::commands
