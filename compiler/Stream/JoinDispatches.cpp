//===- JoinDispatches.cpp - The largest partitions without false waits ----===//
// A partition waits and signals as a whole. So P5 holds exactly when all of its
// dispatches have the same ancestors on other devices, and the same sent values
// among their descendants. That defines classes of dispatches. No path leaves a
// class and comes back, and the classes form no cycle, since along any path the
// ancestors only grow and the descendants only shrink. Each class is then cut
// at barriers and control flow, into as few levels as its longest path allows.

#include "compiler/Stream/WorkGraph.h"

#include "llvm/ADT/BitVector.h"

namespace weir::stream {
namespace {

/// Whether `work` has an edge to another device. Every dependence between two
/// devices passes through such work, so the sets below need hold nothing else.
bool crossesDevices(const Work &work) {
  return work.device == kSeveralDevices ||
         (work.isSent && work.kind != Work::IncomingTransfer);
}

/// Gives equal numbers to work that may share a partition under P5.
std::vector<unsigned> classifyByWaits(const WorkGraph &graph) {
  // Bit 0 is never set, as a DenseMap reserves the key without bits.
  unsigned bitCount = 1 + llvm::count_if(graph, crossesDevices);
  std::vector<BitVector> ancestors(graph.size(), BitVector(bitCount));
  std::vector<BitVector> descendants = ancestors;
  DenseMap<int64_t, BitVector> onDevice;
  for (unsigned bit = 1; auto [index, work] : llvm::enumerate(graph)) {
    if (crossesDevices(work)) {
      onDevice.try_emplace(work.device, bitCount).first->second.set(bit);
      ancestors[index].set(bit);
      descendants[index].set(bit++);
    }
    for (Work::Edge edge : work.deps)
      ancestors[index] |= ancestors[edge.work];
  }
  for (unsigned index : llvm::reverse(llvm::seq(graph.size())))
    for (Work::Edge edge : graph[index].deps)
      descendants[edge.work] |= descendants[index];

  DenseMap<std::tuple<int64_t, BitVector, BitVector>, unsigned> numbers;
  std::vector<unsigned> classes;
  for (auto [index, work] : llvm::enumerate(graph)) {
    ancestors[index].reset(onDevice[work.device]);
    std::tuple key(work.device, std::move(ancestors[index]),
                   std::move(descendants[index]));
    classes.push_back(numbers.try_emplace(std::move(key), index).first->second);
  }
  return classes;
}

} // namespace

void joinDispatches(const WorkGraph &graph, llvm::IntEqClasses &classes) {
  std::vector<unsigned> classOf = classifyByWaits(graph);
  // For control flow, the lowest level that can come after it.
  std::vector<unsigned> levels(graph.size());
  DenseMap<std::pair<unsigned, unsigned>, unsigned> firstOfLevel;
  for (auto [index, work] : llvm::enumerate(graph)) {
    if (work.kind == Work::IncomingTransfer)
      continue;
    auto comeAfter = [&](unsigned earlier, bool isCut) {
      bool startsLevel = isCut && graph[earlier].kind == Work::Dispatch;
      if (classOf[earlier] == classOf[index])
        levels[index] = std::max(levels[index], levels[earlier] + startsLevel);
    };
    for (Work::Edge edge : work.deps)
      comeAfter(edge.work, edge.isCut);
    if (work.kind == Work::ControlFlow)
      continue;
    for (unsigned reader : work.softDeps)
      if (graph[reader].kind == Work::Dispatch)
        comeAfter(reader, false);
    std::pair level(classOf[index], levels[index]);
    classes.join(index, firstOfLevel.try_emplace(level, index).first->second);
  }
}

} // namespace weir::stream
