//===- RefuseUnsupportedOps.cpp - Report every unsupported op at once -----===//
// Finding unsupported ops one compile at a time would be slow for the user.
// Expects: any module that parses; source lines are best once calls are
// inlined. Ensures: `decompose` knows every op that is not a core op.

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"

namespace weir::importer {

/// Whether `op` is XLA's LU factorization, with the types that `decompose`
/// gives: the factors, the pivots and the permutation.
static bool isLuDecomposition(stablehlo::CustomCallOp op) {
  StringAttr target = op.getCallTargetNameAttr();
  if (!target || target != "LuDecomposition" || op.getNumOperands() != 1)
    return false;
  auto a = dyn_cast<RankedTensorType>(op.getOperand(0).getType());
  if (!a || a.getRank() < 2 || a.getElementType().isInteger())
    return false;
  ArrayRef<int64_t> batch = a.getShape().drop_back(2);
  ArrayRef<int64_t> sizes = a.getShape().take_back(2);
  Type i32 = Builder(op).getI32Type();
  Type pivots = a.clone(joinDims(batch, std::min(sizes[0], sizes[1])), i32);
  Type permutation = a.clone(joinDims(batch, sizes[0]), i32);
  return llvm::equal(op.getResultTypes(),
                     ArrayRef<Type>{a, pivots, permutation});
}

bool isSupported(Operation *op) {
  if (auto call = dyn_cast<stablehlo::CustomCallOp>(op))
    return isLuDecomposition(call);
  // `resolve-shapes` has replaced these three ops wherever it can.
  if (!op->isRegistered() ||
      isa<stablehlo::DynamicConvOp, stablehlo::DynamicPadOp,
          stablehlo::RealDynamicSliceOp>(op))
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
      .Case("scan", "use jax.export, which writes it in plain ops")
      .Default("");
}

LogicalResult refuseUnsupportedOps(ModuleOp module) {
  llvm::StringSet<> reported;
  module.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isSupported(op))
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
