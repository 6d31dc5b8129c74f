//===- Scheduler.h - A good order for work on several queues --------------===//

#pragma once

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"

#include <vector>

namespace weir::stream {

/// The queue of a task that starts only once no other task can.
inline constexpr int64_t kLastResort = -1;

struct Task {
  /// A queue runs one task at a time.
  int64_t queue = 0;
  double duration = 1;
  /// Of the tasks that could start, the most urgent does; then the first.
  double urgency = 0;
  /// Tasks that must end first. They form no cycle.
  llvm::SmallVector<unsigned> needs;
  /// Tasks that should end first, unless nothing else could run.
  llvm::SmallVector<unsigned> follows;
};

/// Plays the tasks through, never leaving a queue idle while it has one that
/// could run. Returns their indices in the order in which they started.
std::vector<unsigned> schedule(llvm::ArrayRef<Task> tasks);

} // namespace weir::stream
