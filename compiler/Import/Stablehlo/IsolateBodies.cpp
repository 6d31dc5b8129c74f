//===- IsolateBodies.cpp - Make scalar bodies self-contained --------------===//
// JAX hoists the constants of a reduction's body out of the body, but a kernel
// evaluates the body on its own. So the constants are copied back in.
// Expects: any module that parses. Ensures: the regions of reductions, scatters
// and sorts capture nothing.

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/Transforms/RegionUtils.h"

namespace weir::importer {

static LogicalResult isolate(Region &body) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(body, body, captured);
  for (Value value : captured) {
    auto constant = value.getDefiningOp<stablehlo::ConstantOp>();
    if (!constant)
      return body.getParentOp()->emitOpError(
          "has a body that uses a value from outside; only constants may be "
          "captured");
    Operation *copy = OpBuilder::atBlockBegin(&body.front()).clone(*constant);
    body.walk([&](Operation *op) {
      op->replaceUsesOfWith(value, copy->getResult(0));
    });
  }
  return success();
}

LogicalResult isolateBodies(ModuleOp module) {
  WalkResult walk = module.walk([](Region *region) -> WalkResult {
    Operation *op = region->getParentOp();
    if (!isa_and_present<stablehlo::StablehloDialect>(op->getDialect()) ||
        !op->hasTrait<OpTrait::IsIsolatedFromAbove>())
      return success();
    return isolate(*region);
  });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer
