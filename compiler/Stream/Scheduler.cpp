//===- Scheduler.cpp - A good order for work on several queues ------------===//

#include "compiler/Stream/Scheduler.h"

#include "llvm/ADT/ArrayRef.h"

#include <map>
#include <set>

namespace weir::stream {
namespace {

class Simulation {
public:
  explicit Simulation(llvm::ArrayRef<Task> tasks);

  std::vector<unsigned> run();

private:
  struct Progress {
    unsigned unmetNeeds = 0, unmetFollows = 0;
    bool released = false;
    llvm::SmallVector<unsigned> neededBy, followedBy;
  };
  struct Queue {
    bool busy = false;
    /// Negated urgency and task, so that the best comes first.
    std::set<std::pair<double, unsigned>> ready;
  };

  void releaseIfReady(unsigned task);
  void release(unsigned task);
  void startIfIdle(Queue &queue);
  void finishEarliest();

  llvm::ArrayRef<Task> tasks;
  std::vector<Progress> progress;
  std::map<int64_t, Queue> queues;
  /// Tasks that wait only for those that they should follow.
  std::set<unsigned> held;
  /// The time at which each running task ends.
  std::set<std::pair<double, unsigned>> running;
  double now = 0;
  std::vector<unsigned> order;
};

Simulation::Simulation(llvm::ArrayRef<Task> tasks)
    : tasks(tasks), progress(tasks.size()) {
  for (auto [index, task] : llvm::enumerate(tasks)) {
    progress[index].unmetNeeds = task.needs.size();
    progress[index].unmetFollows = task.follows.size();
    for (unsigned earlier : task.needs)
      progress[earlier].neededBy.push_back(index);
    for (unsigned earlier : task.follows)
      progress[earlier].followedBy.push_back(index);
    releaseIfReady(index);
  }
}

void Simulation::releaseIfReady(unsigned task) {
  if (progress[task].released || progress[task].unmetNeeds)
    return;
  if (progress[task].unmetFollows)
    held.insert(task);
  else
    release(task);
}

void Simulation::release(unsigned task) {
  held.erase(task);
  progress[task].released = true;
  queues[tasks[task].queue].ready.emplace(-tasks[task].urgency, task);
}

void Simulation::startIfIdle(Queue &queue) {
  if (queue.busy || queue.ready.empty())
    return;
  unsigned task = queue.ready.extract(queue.ready.begin()).value().second;
  queue.busy = true;
  running.emplace(now + tasks[task].duration, task);
  order.push_back(task);
}

void Simulation::finishEarliest() {
  now = running.begin()->first;
  while (!running.empty() && running.begin()->first == now) {
    unsigned task = running.extract(running.begin()).value().second;
    queues[tasks[task].queue].busy = false;
    for (unsigned later : progress[task].neededBy) {
      --progress[later].unmetNeeds;
      releaseIfReady(later);
    }
    for (unsigned later : progress[task].followedBy) {
      --progress[later].unmetFollows;
      releaseIfReady(later);
    }
  }
}

std::vector<unsigned> Simulation::run() {
  while (order.size() < tasks.size()) {
    for (auto &[id, queue] : queues)
      if (id != kLastResort)
        startIfIdle(queue);
    if (running.empty())
      startIfIdle(queues[kLastResort]);
    if (running.empty())
      release(*held.begin());
    else
      finishEarliest();
  }
  return std::move(order);
}

} // namespace

std::vector<unsigned> schedule(llvm::ArrayRef<Task> tasks) {
  return Simulation(tasks).run();
}

} // namespace weir::stream
