//===- RunOrder.cpp - The order in which devices run partitions -----------===//
// Any topological order is correct, but a device that reaches a partition whose
// inputs are late stands idle. So the order is that of a simulated run.

#include "compiler/Stream/Grouping.h"

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Stream/Scheduler.h"

namespace weir::stream {
namespace {

/// Durations are in the time that it takes to move one byte. All targets share
/// the order, so they can be no more than rough.
constexpr double kLaunchDuration = 4096;

double estimateDuration(Operation *op) {
  double duration = 0;
  if (isa<fusion::DispatchOp, TransferOp>(op)) {
    for (Type type : op->getOperandTypes())
      duration += fusion::getSizeBytes(type);
    for (Type type : op->getResultTypes())
      duration += fusion::getSizeBytes(type);
    return kLaunchDuration + duration;
  }
  for (Region &region : op->getRegions())
    for (Operation &nested : region.front())
      duration += estimateDuration(&nested);
  auto repeat = dyn_cast<RepeatOp>(op);
  return repeat ? repeat.getCount() * duration : duration;
}

/// The host stalls on a scalar, and no partition may overtake a loop on any of
/// its devices. So all that can be submitted before either should be.
bool holdsUpOtherDevices(const Work &work) {
  auto findTest = [](Operation *op) {
    return getTestedValue(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return work.kind == Work::ControlFlow &&
         (work.device == kSeveralDevices ||
          work.ops.front()->walk(findTest).wasInterrupted());
}

/// `classes` is compressed.
std::vector<Task> makeTasks(const WorkGraph &graph,
                            const llvm::IntEqClasses &classes) {
  std::vector<Task> tasks(classes.getNumClasses());
  for (auto [index, work] : llvm::enumerate(graph)) {
    Task &task = tasks[classes[index]];
    task.queue = holdsUpOtherDevices(work) ? kLastResort : work.device;
    for (Operation *op : work.ops)
      task.duration += estimateDuration(op);
    for (Work::Edge edge : work.needs)
      if (classes[edge.work] != classes[index])
        task.needs.push_back(classes[edge.work]);
    for (unsigned reader : work.follows)
      if (classes[reader] != classes[index])
        task.follows.push_back(classes[reader]);
  }
  return tasks;
}

/// A task is as urgent as the longest chain of work that it keeps from starting
/// on another queue. What only its own queue waits for can be done any time.
void setUrgencies(MutableArrayRef<Task> tasks) {
  std::vector<double> chainsAfter(tasks.size());
  std::vector<unsigned> order = schedule(tasks);
  for (unsigned index : llvm::reverse(order)) {
    const Task &task = tasks[index];
    double chain = task.duration + chainsAfter[index];
    for (unsigned needed : task.needs) {
      chainsAfter[needed] = std::max(chainsAfter[needed], chain);
      Task &earlier = tasks[needed];
      earlier.urgency = std::max(
          earlier.urgency, earlier.queue == task.queue ? task.urgency : chain);
    }
  }
}

} // namespace

std::vector<Group> putInRunOrder(const WorkGraph &graph,
                                 llvm::IntEqClasses classes) {
  classes.compress();
  std::vector<Group> groups(classes.getNumClasses()), ordered;
  for (unsigned index : llvm::seq(graph.size()))
    groups[classes[index]].push_back(index);
  std::vector<Task> tasks = makeTasks(graph, classes);
  setUrgencies(tasks);
  for (unsigned index : schedule(tasks))
    ordered.push_back(std::move(groups[index]));
  return ordered;
}

} // namespace weir::stream
