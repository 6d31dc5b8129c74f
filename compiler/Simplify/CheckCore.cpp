//===- CheckCore.cpp - The promise that later stages rely on --------------===//
// A few programs are valid but have no decomposition, and some decompositions
// make larger tensors than the program had.
// Ensures: only core ops on real tensors of sane sizes are left, and the bodies
// of reductions, scatters and sorts are elementwise ops on scalars.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Simplify/Passes.h"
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

static bool isScalarOp(Operation *op) {
  return (op->hasTrait<OpTrait::Elementwise>() ||
          isa<stablehlo::ConstantOp, stablehlo::ReturnOp>(op)) &&
         llvm::all_of(op->getResults(), [](Value v) { return rankOf(v) == 0; });
}

static LogicalResult checkOp(Operation *op) {
  // A bundle is left only if its user has no decomposition: blame the user.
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
