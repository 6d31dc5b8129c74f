//===- CheckManualRegions.cpp - Keep per-device ops in manual regions -----===//
// Outside a manual region (`shard_map`, or `spmd.enter` to `spmd.leave`) a
// program describes one computation, with no devices to name.
// Expects: core ops. Ensures: no transfer; no collective or per-device value
// outside a region; and `kManualAttr` on control flow and constraints inside.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Spmd/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::spmd {
namespace {

LogicalResult refuse(Operation *op, StringRef name) {
  InFlightDiagnostic error = emitError(op->getLoc());
  error << name << " is outside a manual region, in a program for "
        << getMeshSize(op->getParentOfType<ModuleOp>()) << " devices";
  error.attachNote() << "the compiler moves the data of a sharded program; to "
                        "write what each device does, use shard_map";
  return error;
}

/// How many manual regions each op is in. For an op with users at several
/// depths, such as a constant, the least.
using Depths = DenseMap<Operation *, int64_t>;

/// Goes backwards, so that an op's users have set its depth when it is reached.
LogicalResult check(Block &block, int64_t yieldDepth, Depths &depths) {
  depths[&block.back()] = yieldDepth;
  for (Operation &op : llvm::reverse(block)) {
    int64_t depth = depths.lookup(&op);
    if (isa<TransferOp>(op)) {
      InFlightDiagnostic error = emitError(op.getLoc());
      error << "weir.transfer cannot be used in a sharded program, which runs "
               "on every device, nor in the same module as one";
      error.attachNote() << "use a sharding constraint, or ppermute inside "
                            "shard_map";
      return error;
    }
    if (auto collective = dyn_cast<CollectiveOp>(op); collective && depth == 0)
      return refuse(&op, collective.getReason());
    if (isa<PerDeviceOp>(op) && depth == 0)
      return refuse(&op, "stablehlo.partition_id");
    if (isa<EnterOp>(op) && depth == 0)
      return refuse(&op, "a use of one device's part of a tensor");

    bool isControlFlow = weir::isControlFlow(&op);
    if (depth > 0 && (isControlFlow || isa<ConstrainOp>(op)))
      op.setAttr(kManualAttr, UnitAttr::get(op.getContext()));
    for (Region &region : op.getRegions())
      if (isControlFlow && failed(check(region.front(), depth, depths)))
        return failure();
    depth += isa<LeaveOp>(op) - isa<EnterOp>(op);
    for (Value operand : op.getOperands())
      if (Operation *source = operand.getDefiningOp())
        depths[source] = std::min(depths.lookup_or(source, depth), depth);
  }
  return success();
}

} // namespace

LogicalResult checkManualRegions(ModuleOp module) {
  if (getMeshSize(module) == 1)
    return success();
  Depths depths;
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(check(function.front(), 0, depths)))
      return failure();
  return success();
}

} // namespace weir::spmd
