//===- RunOrder.cpp - The order in which devices run partitions -----------===//
// Any topological order is correct, but a device that reaches a partition whose
// inputs are late stands idle. So the order comes from list scheduling, with
// the critical path as the priority and with times from the cost model.

#include "compiler/Stream/WorkGraph.h"

#include "compiler/Analysis/ListSchedule.h"

namespace weir::stream {
namespace {

/// The host blocks to read the condition of a loop or a branch, and no
/// partition may overtake a loop on any of its devices. So everything that can
/// be submitted before such control flow should be.
bool blocksOtherDevices(const Work &work) {
  auto findTest = [](Operation *op) {
    return getTestedValue(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return work.kind == Work::ControlFlow &&
         (work.device == kSeveralDevices ||
          work.ops.front()->walk(findTest).wasInterrupted());
}

/// Makes a task of each of `classes`, which must be compressed.
std::vector<Task> makeTasks(const WorkGraph &graph,
                            const llvm::IntEqClasses &classes) {
  std::vector<Task> tasks(classes.getNumClasses());
  for (auto [index, work] : llvm::enumerate(graph)) {
    Task &task = tasks[classes[index]];
    task.queue = blocksOtherDevices(work) ? kLastResortQueue : work.device;
    task.seconds += work.seconds;
    for (Work::Edge edge : work.deps)
      if (classes[edge.work] != classes[index])
        task.deps.push_back(classes[edge.work]);
    for (unsigned reader : work.softDeps)
      if (classes[reader] != classes[index])
        task.softDeps.push_back(classes[reader]);
  }
  return tasks;
}

/// A task's priority is the length of the critical path that it keeps from
/// starting on another queue. A task that only its own queue waits for can run
/// at any time.
void setPriorities(MutableArrayRef<Task> tasks) {
  std::vector<double> pathsAfter(tasks.size());
  std::vector<unsigned> order = listSchedule(tasks);
  for (unsigned index : llvm::reverse(order)) {
    const Task &task = tasks[index];
    double path = task.seconds + pathsAfter[index];
    for (unsigned dep : task.deps) {
      pathsAfter[dep] = std::max(pathsAfter[dep], path);
      Task &earlier = tasks[dep];
      earlier.priority = std::max(
          earlier.priority, earlier.queue == task.queue ? task.priority : path);
    }
  }
}

} // namespace

std::vector<Group> getRunOrder(const WorkGraph &graph,
                               llvm::IntEqClasses classes) {
  classes.compress();
  std::vector<Group> groups(classes.getNumClasses()), ordered;
  for (unsigned index : llvm::seq(graph.size()))
    groups[classes[index]].push_back(index);
  std::vector<Task> tasks = makeTasks(graph, classes);
  setPriorities(tasks);
  for (unsigned index : listSchedule(tasks))
    ordered.push_back(std::move(groups[index]));
  return ordered;
}

} // namespace weir::stream
