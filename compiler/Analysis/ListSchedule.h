//===- ListSchedule.h - List scheduling of tasks on several queues --------===//

#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace weir {

/// The queue for tasks that start only when no other queue has work.
inline constexpr int64_t kLastResortQueue = -1;

struct Task {
  /// A queue runs one task at a time.
  int64_t queue = 0;
  double seconds = 0;
  /// Among a queue's ready tasks the highest priority wins, then the first.
  double priority = 0;
  /// Tasks that must end first. These edges form no cycle.
  llvm::SmallVector<unsigned, 4> deps;
  /// Tasks that should end first, unless nothing else could run.
  llvm::SmallVector<unsigned, 4> softDeps;
};

/// Simulates a run in which no queue idles while it has a ready task. Returns
/// the tasks' indices in the order in which they started.
std::vector<unsigned> listSchedule(llvm::ArrayRef<Task> tasks);

} // namespace weir
