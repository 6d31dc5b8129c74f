//===- Pipeline.cpp - Every pass of the compiler --------------------------===//

#include "compiler/Pipeline.h"

#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Fusion/Passes.h"
#include "compiler/Import/Import.h"
#include "compiler/Placement/Passes.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Spmd/Passes.h"
#include "compiler/Stream/Passes.h"

namespace weir {

// weir-opt reads its flags after this call, so capture `options` by reference.
std::vector<ProgramPass> getProgramPasses(const CompileOptions &options,
                                          const Machine &machine) {
  return {
      // From StableHLO to a small core of ops.
      {"shard-arguments",
       [&](ModuleOp module) {
         return spmd::shardArguments(module, options.mesh, options.shard);
       }},
      {"decompose", simplifier::decompose},
      {"expand-aggregates", simplifier::expandAggregates},
      {"simplify-control-flow", simplifier::simplifyControlFlow},
      {"remove-dead-values", simplifier::removeDeadValues},
      {"check-core", simplifier::checkCore},
      {"count-initial-values-once", simplifier::countInitialValuesOnce},

      // From a few shardings to one program for all devices.
      {"check-manual-regions", spmd::checkManualRegions},
      {"partition", spmd::partition},

      // From core ops to dispatches on devices.
      {"simplify", simplifier::simplify},
      {"move-channels-last", simplifier::moveChannelsLast},
      {"split-reductions", simplifier::splitReductions},
      {"round-shared-values", simplifier::roundSharedValues},
      {"split",
       [&](ModuleOp module) {
         return placement::splitOverDevices(module, options.split);
       }},
      {"place-on-devices", placement::placeOnDevices},
      {"hoist-to-globals", placement::hoistToGlobals},
      {"form-dispatches", fusion::formDispatches},
      {"remove-fusion-barriers", fusion::removeFusionBarriers},
      {"view-slices", fusion::viewSlices},

      // From dispatches to partitions.
      {"form-partitions", stream::formPartitions},
      {"add-combiners", stream::addCombiners},
  };
}

std::vector<TargetPass> getTargetPasses() {
  using namespace codegen;
  // The columns are the CPU, Vulkan and CUDA.
  return {
      {"fuse-attention", {cpu::fuseAttention, nullptr, nullptr}},
      {"configure",
       {cpu::configure, codegen::gpu::configure, codegen::gpu::configure}},
      {"assign-layouts", {cpu::assignLayouts, nullptr, nullptr}},
      {"split-launches",
       {nullptr, codegen::gpu::splitLaunches, codegen::gpu::splitLaunches}},
      {kKernelIrStage,
       {cpu::emitKernels, codegen::spirv::emitKernels, ptx::emitKernels}},
      {"kernels",
       {cpu::lowerKernels, codegen::spirv::lowerKernels, ptx::lowerKernels}},
  };
}

void registerPipelineDialects(DialectRegistry &registry) {
  registerDialects(registry);
  registry.insert<codegen::CodegenDialect, fusion::FusionDialect,
                  stream::StreamDialect>();
}

} // namespace weir
