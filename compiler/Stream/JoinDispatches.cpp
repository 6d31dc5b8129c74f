//===- JoinDispatches.cpp - The largest partitions without false waits ----===//
// A partition waits and signals as a whole. So P5 holds exactly when all of its
// dispatches depend on the same work of other devices, and the same sent values
// depend on all of them. No path leaves such a class and comes back, and the
// classes form no cycle, since along any path the first set only grows and the
// second only shrinks. It remains to cut each class at barriers and control
// flow, into as few levels as its longest chain of those requires.

#include "compiler/Stream/Grouping.h"

#include "llvm/ADT/BitVector.h"

namespace weir::stream {
namespace {

/// Every dependence between two devices passes through such work, so sets of
/// it can stand for sets of all work.
bool isCrossing(const Work &work) {
  return work.device == kSeveralDevices ||
         (work.isSent && work.kind != Work::IncomingTransfer);
}

/// Gives equal numbers to work that may share a partition under P5.
std::vector<unsigned> classifyByWaits(const WorkGraph &graph) {
  // Bit 0 is never set, as a DenseMap reserves the key without bits.
  unsigned bitCount = 1 + llvm::count_if(graph, isCrossing);
  std::vector<BitVector> before(graph.size(), BitVector(bitCount));
  std::vector<BitVector> after = before;
  DenseMap<int64_t, BitVector> onDevice;
  for (unsigned bit = 1; auto [index, work] : llvm::enumerate(graph)) {
    if (isCrossing(work)) {
      onDevice.try_emplace(work.device, bitCount).first->second.set(bit);
      before[index].set(bit);
      after[index].set(bit++);
    }
    for (Work::Edge edge : work.needs)
      before[index] |= before[edge.work];
  }
  for (unsigned index : llvm::reverse(llvm::seq(graph.size())))
    for (Work::Edge edge : graph[index].needs)
      after[edge.work] |= after[index];

  DenseMap<std::tuple<int64_t, BitVector, BitVector>, unsigned> numbers;
  std::vector<unsigned> classes;
  for (auto [index, work] : llvm::enumerate(graph)) {
    before[index].reset(onDevice[work.device]);
    std::tuple key(work.device, std::move(before[index]),
                   std::move(after[index]));
    classes.push_back(numbers.try_emplace(std::move(key), index).first->second);
  }
  return classes;
}

} // namespace

void joinDispatches(const WorkGraph &graph, llvm::IntEqClasses &classes) {
  std::vector<unsigned> waits = classifyByWaits(graph);
  // For control flow, the lowest level that can come after it.
  std::vector<unsigned> levels(graph.size());
  DenseMap<std::pair<unsigned, unsigned>, unsigned> firstOfLevel;
  for (auto [index, work] : llvm::enumerate(graph)) {
    if (work.kind == Work::IncomingTransfer)
      continue;
    auto comeAfter = [&](unsigned earlier, bool apart) {
      bool above = apart && graph[earlier].kind == Work::Dispatch;
      if (waits[earlier] == waits[index])
        levels[index] = std::max(levels[index], levels[earlier] + above);
    };
    for (Work::Edge edge : work.needs)
      comeAfter(edge.work, edge.apart);
    if (work.kind == Work::ControlFlow)
      continue;
    for (unsigned reader : work.follows)
      if (graph[reader].kind == Work::Dispatch)
        comeAfter(reader, false);
    std::pair level(waits[index], levels[index]);
    classes.join(index, firstOfLevel.try_emplace(level, index).first->second);
  }
}

} // namespace weir::stream
