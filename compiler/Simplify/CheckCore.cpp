//===- CheckCore.cpp - Refuse what was not reduced to core ops ------------===//
// A few programs are valid but have no decomposition, and some decompositions
// make larger tensors than the program had.
// Ensures: only core ops on real tensors of bounded sizes are left, and the
// bodies of reductions, scatters and sorts are elementwise ops on scalars.

#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::simplifier {

static bool isCompound(Operation *op) {
  return isa<
#define GET_OP_LIST
#include "compiler/Dialects/Chlo/ChloCompoundOps.cpp.inc"
      ,
#define GET_OP_LIST
#include "compiler/Dialects/Stablehlo/StablehloCompoundOps.cpp.inc"
      >(op);
}

static bool isRealTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getElementType().isIntOrFloat();
}

static LogicalResult checkOp(Operation *op) {
  // A tuple or a complex tensor remains only if the op that uses it has no
  // decomposition, so the error names that op.
  if (isa<stablehlo::ComplexOp, stablehlo::TupleOp>(op))
    return success();
  if (isCompound(op) || !llvm::all_of(op->getOperandTypes(), isRealTensor) ||
      !llvm::all_of(op->getResultTypes(), isRealTensor))
    return op->emitOpError("is not supported for ") << op->getOperandTypes();
  for (Value result : op->getResults())
    if (!isSaneShape(shapeOf(result)))
      return op->emitError() << "this needs a temporary " << result.getType()
                             << ", which is too large";
  Operation *parent = op->getParentOp();
  if (parent->hasTrait<OpTrait::IsIsolatedFromAbove>() &&
      !isa<func::FuncOp>(parent) && !isScalarOp(op))
    return op->emitOpError("is not supported in the body of ")
           << parent->getName()
           << ", which may hold only elementwise ops on scalars";
  return success();
}

LogicalResult checkCore(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    WalkResult walk = function.getBody().walk(
        [](Operation *op) { return WalkResult(checkOp(op)); });
    if (walk.wasInterrupted())
      return failure();
  }
  return success();
}

} // namespace weir::simplifier
