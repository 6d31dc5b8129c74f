//===- ChoosePlatform.cpp - Keep one platform of an export for several ----===//
// Such an export branches on a leading argument. The branches compute the same
// thing, but some may use custom calls that only their platform has.
// Expects: calls are inlined. Ensures: the argument and its branches are gone.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Import/Steps.h"

namespace weir::importer {

/// cpu, cuda, rocm and tpu. The text does not say which an export is for.
constexpr int64_t kMostPlatforms = 4;

static void specialize(func::FuncOp function, int64_t platform) {
  BlockArgument argument = function.getArgument(0);
  RankedTensorType type = typeOf(argument);
  auto builder = OpBuilder::atBlockBegin(&function.front());
  Attribute index = builder.getIntegerAttr(type.getElementType(), platform);
  argument.replaceAllUsesWith(stablehlo::ConstantOp::create(
      builder, function.getLoc(), DenseElementsAttr::get(type, index)));
  (void)function.eraseArgument(0);
  foldConstantCases(function);
}

static bool isUsable(func::FuncOp entry, int64_t platform) {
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

void choosePlatform(func::FuncOp entry) {
  if (!hasPlatformIndex(entry))
    return;
  int64_t platform = 0;
  while (platform < kMostPlatforms && !isUsable(entry, platform))
    ++platform;
  specialize(entry, platform < kMostPlatforms ? platform : 0);
}

} // namespace weir::importer
