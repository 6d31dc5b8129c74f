//===- OrderReadersFirst.cpp - Let updates work in place ------------------===//
// A command can overwrite a buffer only after the buffer's last read. So such a
// command moves behind the readers, unless one of those needs its result.
// Expects: reuse hints. Ensures: all other commands keep their written order.

#include "compiler/Analysis/ListSchedule.h"
#include "compiler/Commands/Dependencies.h"
#include "compiler/Commands/Passes.h"

namespace weir::commands {

static void reorder(const Plan &plan, CommandList &commands) {
  DenseMap<BufferId, unsigned> overwriterOf;
  DenseSet<BufferId> written;
  for (auto [position, command] : llvm::enumerate(commands))
    for (const Slice &slice : command.writes)
      if (auto old = plan.buffers[slice.buffer].reuseHint;
          old && written.insert(slice.buffer).second)
        overwriterOf[*old] = position;

  std::vector<Task> tasks(commands.size());
  for (auto [position, deps] : llvm::enumerate(findDependencies(commands))) {
    tasks[position].deps = deps;
    for (const Slice &slice : commands[position].reads)
      if (unsigned overwriter = overwriterOf.lookup_or(slice.buffer, position);
          overwriter != position)
        tasks[overwriter].softDeps.push_back(position);
  }
  CommandList ordered;
  for (unsigned position : listSchedule(tasks))
    ordered.push_back(std::move(commands[position]));
  commands = std::move(ordered);
}

void orderReadersFirst(Plan &plan) {
  for (Partition &partition : plan.partitions)
    for (Step &step : partition.steps)
      for (CommandList &commands : step.commands)
        if (!partition.onlyCopies)
          reorder(plan, commands);
}

} // namespace weir::commands
