//===- ControlFlow.cpp - Loops and branches, whatever their op ------------===//

#include "compiler/Fusion/ControlFlow.h"

#include "compiler/Import/StablehloOps.h"
#include "mlir/Transforms/RegionUtils.h"

namespace weir {

bool isLoop(Operation *op) { return isa<stablehlo::WhileOp, RepeatOp>(op); }

bool isControlFlow(Operation *op) {
  return isLoop(op) || isa<stablehlo::CaseOp>(op);
}

bool isCondition(Region &region) {
  auto loop = dyn_cast<stablehlo::WhileOp>(region.getParentOp());
  return loop && &region == &loop.getCond();
}

Value getTestedValue(Operation *op) {
  if (auto loop = dyn_cast<stablehlo::WhileOp>(op))
    return loop.getCond().front().back().getOperand(0);
  if (auto branch = dyn_cast<stablehlo::CaseOp>(op))
    return branch.getIndex();
  return {};
}

SmallVector<Value> getYieldedValues(OpResult result) {
  SmallVector<Value> values;
  for (Region &region : result.getOwner()->getRegions())
    if (!isCondition(region))
      values.push_back(
          region.front().back().getOperand(result.getResultNumber()));
  return values;
}

SmallVector<Value> getUsedValues(Operation *op) {
  SmallVector<Value> values(op->getOperands());
  if (!op->hasTrait<OpTrait::IsIsolatedFromAbove>()) {
    SetVector<Value> captured;
    getUsedValuesDefinedAbove(op->getRegions(), captured);
    llvm::append_range(values, captured);
  }
  return values;
}

} // namespace weir
