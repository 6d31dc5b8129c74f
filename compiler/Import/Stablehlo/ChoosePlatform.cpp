//===- ChoosePlatform.cpp - Specialize a multi-platform export ------------===//
// A multi-platform export branches on a leading argument, the platform index.
// The branches compute the same thing, but some may use custom calls that only
// their platform has. This pass takes the first platform that Weir can compile.
// Expects: calls are inlined. Ensures: the argument and its branches are gone.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Import/Stablehlo/Passes.h"

namespace weir::importer {

/// cpu, cuda, rocm and tpu. The text does not say which an export is for.
constexpr int kMaxPlatforms = 4;

static void specialize(func::FuncOp function, int platform) {
  BlockArgument argument = function.getArgument(0);
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  argument.replaceAllUsesWith(Expr::full(b, typeOf(argument), platform));
  (void)function.eraseArgument(0);
  foldConstantCases(function);
}

static bool isUsable(func::FuncOp entry, int platform) {
  OwningOpRef<func::FuncOp> trial = entry.clone();
  specialize(*trial, platform);
  WalkResult walk = trial->getBody().walk(
      [](Operation *op) { return WalkResult(success(isSupported(op))); });
  return !walk.wasInterrupted();
}

static bool hasPlatformIndex(func::FuncOp entry) {
  if (entry.getNumArguments() == 0)
    return false;
  auto name = entry.getArgAttrOfType<StringAttr>(0, "jax.global_constant");
  auto type = dyn_cast<RankedTensorType>(entry.getArgumentTypes()[0]);
  return name && name == "_platform_index" && type &&
         (type.getElementType().isInteger(32) ||
          type.getElementType().isInteger(64));
}

LogicalResult choosePlatform(ModuleOp module) {
  for (auto entry : module.getOps<func::FuncOp>()) {
    if (!hasPlatformIndex(entry))
      continue;
    int platform = 0;
    while (platform < kMaxPlatforms && !isUsable(entry, platform))
      ++platform;
    specialize(entry, platform < kMaxPlatforms ? platform : 0);
  }
  return success();
}

} // namespace weir::importer
