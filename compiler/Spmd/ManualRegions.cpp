//===- ManualRegions.cpp - What is written for one device, and what for all
//===//
// Outside a manual region a program describes one computation, in which there
// are no devices to name. A region is what lies between `spmd.enter` and
// `spmd.leave`, seen from the results.
// Expects: core ops. Ensures: `kManualAttr`, and no collective outside a
// region.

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

class Checker {
public:
  /// Users come before what they use, so an op's depth is known in its turn.
  LogicalResult check(Block &block, int64_t yieldDepth);

private:
  void use(Value value, int64_t depth) {
    if (Operation *op = value.getDefiningOp()) {
      int64_t &known = depths.try_emplace(op, depth).first->second;
      known = std::min(known, depth);
    }
  }

  /// How many manual regions each op is in. A constant may serve several.
  DenseMap<Operation *, int64_t> depths;
};

LogicalResult Checker::check(Block &block, int64_t yieldDepth) {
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
      if (isControlFlow && failed(check(region.front(), depth)))
        return failure();
    for (Value operand : op.getOperands())
      use(operand, depth + isa<LeaveOp>(op) - isa<EnterOp>(op));
  }
  return success();
}

} // namespace

LogicalResult checkManualRegions(ModuleOp module) {
  if (getMeshSize(module) == 1)
    return success();
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(Checker().check(function.front(), 0)))
      return failure();
  return success();
}

} // namespace weir::spmd
