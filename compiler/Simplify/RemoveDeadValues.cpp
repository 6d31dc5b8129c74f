//===- RemoveDeadValues.cpp - Drop what no result depends on --------------===//
// A loop-carried value has a use, its own next iteration, even if nothing else
// needs it. So liveness is propagated backwards from the function's results.
// Expects: core ops. Ensures: each op, carried value and branch result is live.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::simplifier {
namespace {

class Liveness {
public:
  explicit Liveness(func::FuncOp function) {
    for (Value result : function.front().back().getOperands())
      mark(result);
    while (!pending.empty())
      propagate(pending.pop_back_val());
  }

  void sweep(Block &block) {
    // Backwards, so that users are erased before the values that they use.
    for (Operation &op :
         llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(block)))) {
      if (!liveOps.contains(&op))
        op.erase();
      else if (isControlFlow(&op))
        sweepControlFlow(&op);
    }
  }

private:
  /// A loop's block arguments are live if its result at the same position is.
  void mark(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      Operation *owner = argument.getOwner()->getParentOp();
      if (!isLoop(owner))
        return;
      value = owner->getResult(argument.getArgNumber());
    }
    if (liveValues.insert(value).second)
      pending.push_back(cast<OpResult>(value));
  }

  void propagate(OpResult result) {
    Operation *op = result.getOwner();
    if (liveOps.insert(op).second) {
      if (Value tested = getTestedValue(op))
        mark(tested);
      else if (!isLoop(op))
        llvm::for_each(op->getOperands(), [&](Value value) { mark(value); });
    }
    if (isLoop(op))
      mark(op->getOperand(result.getResultNumber()));
    if (isControlFlow(op))
      for (Value yielded : getYieldedValues(result))
        mark(yielded);
  }

  void sweepControlFlow(Operation *op) {
    BitVector dead;
    SmallVector<Value> kept;
    for (Value result : op->getResults()) {
      dead.push_back(!liveValues.contains(result));
      if (!dead.back())
        kept.push_back(result);
    }
    for (Region &region : op->getRegions()) {
      if (!isCondition(region))
        region.front().back().eraseOperands(dead);
      sweep(region.front());
      if (isLoop(op))
        region.front().eraseArguments(dead);
    }
    if (dead.none())
      return;
    if (isLoop(op))
      op->eraseOperands(dead);
    Operation *slim =
        rebuild(op, op->getOperands(), ValueRange(kept).getTypes());
    for (auto [old, result] : llvm::zip_equal(kept, slim->getResults()))
      old.replaceAllUsesWith(result);
    op->erase();
  }

  DenseSet<Value> liveValues;
  DenseSet<Operation *> liveOps;
  SmallVector<OpResult> pending;
};

} // namespace

LogicalResult removeDeadValues(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    Liveness(function).sweep(function.front());
  return success();
}

} // namespace weir::simplifier
