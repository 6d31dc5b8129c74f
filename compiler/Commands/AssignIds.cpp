//===- AssignIds.cpp - Identify the ops that all targets share ------------===//
// Each target rewrites its own copy of the program, but all targets run one
// schedule. The id lets bufferization find an op again in every copy.
// Expects: partitions. Ensures: every function, partition, transfer,
// collective, loop and branch has a `stream.id` of its own.

#include "compiler/Commands/Passes.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stream/StreamOps.h"

namespace weir::commands {

constexpr StringLiteral kIdAttr = "stream.id";

SmallVector<Operation *> getSharedOps(Operation *root) {
  SmallVector<Operation *> shared;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isControlFlow(op) || isa<func::FuncOp, stream::PartitionOp,
                                 stream::TransferOp, spmd::CollectiveOp>(op))
      shared.push_back(op);
    return isa<fusion::DispatchOp>(op) ? WalkResult::skip()
                                       : WalkResult::advance();
  });
  return shared;
}

LogicalResult assignIds(ModuleOp program) {
  for (int64_t id = 0; Operation *op : getSharedOps(program))
    op->setAttr(kIdAttr, Builder(op).getI64IntegerAttr(id++));
  return success();
}

FailureOr<Counterparts> matchSharedOps(ArrayRef<ModuleOp> programs) {
  Counterparts counterparts;
  if (programs.size() == 1)
    return counterparts;
  auto fail = [](Operation *op, size_t target) {
    return emitError(op->getLoc())
           << "internal error: the passes of target " << target << " ";
  };
  llvm::MapVector<int64_t, SmallVector<Operation *, 2>> copiesById;
  for (auto [target, program] : llvm::enumerate(programs))
    for (int64_t previous = -1; Operation *op : getSharedOps(program)) {
      auto id = op->getAttrOfType<IntegerAttr>(kIdAttr);
      if (!id)
        return fail(op, target) << "left " << op->getName() << " with no id";
      // Ids ascend through a partition, unless a target moved an op.
      bool isMoved = std::exchange(previous, id.getInt()) + 1 != id.getInt() &&
                     isa<stream::PartitionOp>(op->getParentOp());
      auto &copies = copiesById[id.getInt()];
      copies.resize(programs.size());
      if (isMoved || std::exchange(copies[target], op))
        return fail(op, target)
               << "moved or copied the op with id " << previous;
    }
  for (auto &[id, copies] : copiesById) {
    if (auto *lost = llvm::find(copies, nullptr); lost != copies.end())
      return fail(*llvm::find_if(copies, std::identity()),
                  lost - copies.begin())
             << "lost the op with id " << id;
    counterparts[copies.front()].assign(copies.begin() + 1, copies.end());
  }
  return counterparts;
}

} // namespace weir::commands
