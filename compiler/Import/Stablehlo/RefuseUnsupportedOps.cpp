//===- RefuseUnsupportedOps.cpp - Name all that stands in the way ---------===//
// Finding unsupported ops one compile at a time would be slow for the user.
// Expects: any IR; source lines are best once calls are inlined.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Steps.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"

namespace weir::importer {

bool isSupported(Operation *op) {
  // Where these can be resolved, they have been.
  if (!op->isRegistered() ||
      isa<stablehlo::CustomCallOp, stablehlo::DynamicConvOp,
          stablehlo::DynamicPadOp, stablehlo::RealDynamicSliceOp>(op))
    return false;
  if (isa<func::FuncOp>(op))
    return isa<ModuleOp>(op->getParentOp());
  return isa<func::CallOp, func::ReturnOp>(op) ||
         isa<stablehlo::StablehloDialect, chlo::ChloDialect, spmd::SpmdDialect,
             WeirDialect>(op->getDialect());
}

static StringRef adviseOnCustomCall(StringRef target) {
  if (target.contains("callback"))
    return "remove jax.debug.print and other calls back into Python";
  if (target.contains("threefry"))
    return "export for the cpu platform, which writes this out in plain ops";
  return "it runs code outside the program; of linear algebra, Weir runs only "
         "Cholesky and LU factors and triangular solves, exported with "
         "platforms=['tpu']";
}

static StringRef adviseOnOp(OperationName name) {
  return llvm::StringSwitch<StringRef>(name.stripDialect())
      .Cases({"dynamic_conv", "dynamic_pad", "real_dynamic_slice"},
             "its padding or strides must be constants")
      .Cases({"ragged_dot", "scan"},
             "use jax.export, which writes it in plain ops")
      .Default("");
}

LogicalResult refuseUnsupportedOps(Operation *root) {
  llvm::StringSet<> reported;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op == root || isSupported(op))
      return;
    auto call = dyn_cast<stablehlo::CustomCallOp>(op);
    StringAttr target = call ? call.getCallTargetNameAttr() : nullptr;
    StringRef name = target ? target.getValue() : op->getName().getStringRef();
    // A layer that is called many times has its ops on the same lines.
    if (!reported.insert(describeLocation(op->getLoc()) + name.str()).second)
      return;
    InFlightDiagnostic error = emitError(op->getLoc());
    error << (target ? "custom call '" : "op '") << name
          << "' is not supported";
    StringRef advice =
        target ? adviseOnCustomCall(name) : adviseOnOp(op->getName());
    if (!advice.empty())
      error.attachNote() << advice;
  });
  return success(reported.empty());
}

} // namespace weir::importer
