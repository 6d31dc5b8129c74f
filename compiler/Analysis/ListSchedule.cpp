//===- ListSchedule.cpp - List scheduling of tasks on several queues ------===//

#include "compiler/Analysis/ListSchedule.h"

#include <map>
#include <set>

namespace weir {

std::vector<unsigned> listSchedule(llvm::ArrayRef<Task> tasks) {
  struct State {
    unsigned pendingDeps = 0, pendingSoftDeps = 0;
    /// The tasks that depend on this one, and whether they do so softly.
    llvm::SmallVector<std::pair<unsigned, bool>, 4> successors;
  };
  struct Queue {
    bool isBusy = false;
    /// Pairs of negated priority and task, so that the best comes first.
    std::set<std::pair<double, unsigned>> ready;
  };
  std::vector<State> states(tasks.size());
  std::map<int64_t, Queue> queues;
  std::set<unsigned> heldBySoftDeps;
  std::set<std::pair<double, unsigned>> runningByEndTime;
  std::vector<unsigned> order;
  double now = 0;

  auto makeReady = [&](unsigned task) {
    queues[tasks[task].queue].ready.emplace(-tasks[task].priority, task);
  };
  auto onDepsMet = [&](unsigned task) {
    if (states[task].pendingSoftDeps > 0)
      heldBySoftDeps.insert(task);
    else
      makeReady(task);
  };
  auto startIfIdle = [&](Queue &queue) {
    if (queue.isBusy || queue.ready.empty())
      return;
    unsigned task = queue.ready.extract(queue.ready.begin()).value().second;
    queue.isBusy = true;
    runningByEndTime.emplace(now + tasks[task].seconds, task);
    order.push_back(task);
  };
  auto finish = [&](unsigned task) {
    queues[tasks[task].queue].isBusy = false;
    for (auto [next, isSoft] : states[task].successors) {
      if (!isSoft && --states[next].pendingDeps == 0)
        onDepsMet(next);
      if (isSoft && --states[next].pendingSoftDeps == 0 &&
          heldBySoftDeps.erase(next))
        makeReady(next);
    }
  };

  for (auto [index, task] : llvm::enumerate(tasks)) {
    states[index].pendingDeps = task.deps.size();
    states[index].pendingSoftDeps = task.softDeps.size();
    for (unsigned earlier : task.deps)
      states[earlier].successors.emplace_back(index, false);
    for (unsigned earlier : task.softDeps)
      states[earlier].successors.emplace_back(index, true);
    if (task.deps.empty())
      onDepsMet(index);
  }
  while (order.size() < tasks.size()) {
    for (auto &[id, queue] : queues)
      if (id != kLastResortQueue)
        startIfIdle(queue);
    if (runningByEndTime.empty())
      startIfIdle(queues[kLastResortQueue]);
    if (runningByEndTime.empty())
      makeReady(heldBySoftDeps.extract(heldBySoftDeps.begin()).value());
    else
      now = runningByEndTime.begin()->first;
    while (!runningByEndTime.empty() && runningByEndTime.begin()->first == now)
      finish(runningByEndTime.extract(runningByEndTime.begin()).value().second);
  }
  return order;
}

} // namespace weir
