//===- FoldCopies.cpp - Avoid partitions that only copy -------------------===//
// The copies that end a block join their device's last partition in the block,
// unless that partition would then have to wait for more.
// Expects: waits. Ensures: no step is empty, nor any partition but one that
// only ends a transfer or a collective. Waits are stale.

#include "compiler/Commands/Dependencies.h"
#include "compiler/Commands/Passes.h"

namespace weir::commands {
namespace {

bool isEmpty(const Step &step) {
  return llvm::all_of(step.commands, std::mem_fn(&CommandList::empty));
}

void foldCopies(Plan &plan, const BasicBlock &block) {
  HappensBefore order(plan, block);
  for (PartitionId id = block.begin; id < block.end; ++id) {
    Partition &copies = plan.partitions[id];
    ArrayRef<PartitionId> queue = order.getQueue(copies.getQueue());
    if (!copies.onlyCopies || copies.steps.empty() || queue.size() < 2)
      continue;
    PartitionId lastId = queue.drop_back().back();
    Partition &last = plan.partitions[lastId];
    auto isAwaitedAnyway = [&](PartitionId other) {
      return plan.partitions[other].getQueue() == last.getQueue() ||
             llvm::binary_search(last.waits, other) ||
             (other >= block.begin && order.precedes(other, lastId));
    };
    if (!llvm::all_of(copies.waits, isAwaitedAnyway) ||
        !llvm::all_of(copies.extraWaits, isAwaitedAnyway))
      continue;

    if (last.steps.empty() || last.steps.back().isTransfer ||
        last.steps.back().isCollective())
      last.steps.emplace_back().commands.resize(plan.targetCount);
    for (auto [commands, added] :
         llvm::zip_equal(last.steps.back().commands, copies.steps[0].commands))
      llvm::append_range(commands, added);
    copies.steps.clear();
  }
}

} // namespace

void foldCopies(Plan &plan) {
  for (Partition &partition : plan.partitions)
    llvm::erase_if(partition.steps, isEmpty);
  for (const BasicBlock &block : plan.blocks)
    foldCopies(plan, block);

  // Drop the partitions that have nothing left to do.
  std::vector<Partition> kept;
  std::vector<PartitionId> newIds;
  for (BasicBlock &block : plan.blocks) {
    PartitionId begin = kept.size();
    for (PartitionId id = block.begin; id < block.end; ++id) {
      Partition &partition = plan.partitions[id];
      newIds.push_back(kept.size());
      if (partition.ends)
        partition.ends = newIds[*partition.ends];
      if (!partition.steps.empty() || partition.ends)
        kept.push_back(std::move(partition));
    }
    block.begin = begin;
    block.end = kept.size();
  }
  plan.partitions = std::move(kept);
}

} // namespace weir::commands
