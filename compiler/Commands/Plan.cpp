//===- Plan.cpp - The order of the steps that make a plan -----------------===//

#include "compiler/Commands/Plan.h"

#include "compiler/Commands/Passes.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "llvm/ADT/MapVector.h"

namespace weir::commands {

static Plan finish(Plan plan, ArrayRef<ModuleOp> versions) {
  for (auto [target, version] : llvm::enumerate(versions))
    if (version->hasAttr(kLimitsBuffersAttr))
      plan.limitedTarget = target;
  orderReadersFirst(plan);
  findWaits(plan);
  coalesceBuffers(plan);
  findWaits(plan);
  foldCopies(plan);
  findWaits(plan);
  formWaves(plan);
  layOutArenas(plan);
  return plan;
}

std::vector<Plan> planFunctions(ArrayRef<ModuleOp> versions) {
  llvm::MapVector<StringRef, SmallVector<func::FuncOp>> functions;
  for (ModuleOp version : versions)
    for (auto function : version.getOps<func::FuncOp>())
      functions[function.getName()].push_back(function);
  GlobalIndices globals = numberGlobals(versions.front());
  std::vector<Plan> plans;
  for (auto &[name, copies] : functions)
    plans.push_back(finish(lowerFunction(copies, globals), versions));
  return plans;
}

GlobalIndices numberGlobals(ModuleOp module) {
  GlobalIndices globals;
  for (auto global : module.getOps<fusion::GlobalOp>())
    globals.try_emplace(global.getSymNameAttr(), globals.size());
  return globals;
}

Plan planGlobal(fusion::GlobalOp global, const GlobalIndices &globals) {
  Plan plan =
      finish(lowerGlobal(global, globals), global->getParentOfType<ModuleOp>());
  Buffer &output = plan.buffers[plan.outputs.front().buffer];
  output.home = Home::Global;
  output.index = globals.at(global.getSymNameAttr());
  return plan;
}

SmallVector<Operation *> getSources(fusion::GlobalOp global) {
  SmallVector<Operation *> sources;
  for (Operation &op : global.getBody().front())
    if (isa<WeightOp, stablehlo::ConstantOp, spmd::PerDeviceOp>(op) &&
        !op.use_empty())
      sources.push_back(&op);
  return sources;
}

} // namespace weir::commands
