//===- Pipeline.cpp - Every pass of the compiler --------------------------===//

#include "compiler/Pipeline.h"

#include "compiler/Commands/Passes.h"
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
      // First, while each argument and weight is still one named tensor.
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

      // From a few shardings to one program for all devices. Only core ops have
      // sharding rules, and all later passes see one device's shapes. The check
      // needs the edges of manual regions, which partitioning removes.
      {"check-manual-regions", spmd::checkManualRegions},
      {"partition",
       [&](ModuleOp module) { return spmd::partition(module, machine); }},

      // From core ops to dispatches on devices.
      {"simplify", simplifier::simplify},
      {"move-channels-last", simplifier::moveChannelsLast},
      {"split-reductions", simplifier::splitReductions},
      {"round-shared-values", simplifier::roundSharedValues},
      // Stages are cut once ops are final, by transfers like a user's own.
      {"split",
       [&](ModuleOp module) {
         return placement::split(module, options.split, machine);
       }},
      {"place-on-devices", placement::placeOnDevices},
      // After placement, because a global lives on one device. Before fusion,
      // which would merge work on weights into the dispatches of every call.
      {"hoist-to-globals", placement::hoistToGlobals},
      {"form-dispatches", fusion::formDispatches},
      {"remove-fusion-barriers", fusion::removeFusionBarriers},
      {"view-slices", fusion::viewSlices},

      // From dispatches to partitions. All targets share the schedule, so it is
      // made before any of them rewrites a dispatch.
      {"form-partitions",
       [&](ModuleOp module) {
         return stream::formPartitions(module, machine);
       }},
      // A combiner is a dispatch that the host never submits, so it must come
      // too late to be scheduled.
      {"add-combiners", stream::addCombiners},
      // Last, because each target then takes its copy of the program.
      {"assign-ids", commands::assignIds},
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

// `bufferize` makes the plans from all targets' copies of the program, with a
// buffer for every value and a copy wherever a particular buffer is needed.
std::vector<PlanPass> getPlanPasses() {
  using namespace commands;
  return {
      // Ends the live ranges of updated buffers early, so that they coalesce.
      {"order-readers-first", orderReadersFirst},
      // Waits follow from the buffers that partitions touch. The next passes
      // need them to see what may run concurrently, and two leave them stale.
      {"find-waits", findWaits},
      {"coalesce-buffers", coalesceBuffers},
      {"find-waits-after-coalescing", findWaits},
      // Only the copies that coalescing left need a partition to run in.
      {"fold-copies", foldCopies},
      {"find-waits-after-folding", findWaits},
      // Commands run concurrently only where that costs no memory, so waves
      // come after coalescing. They fix the live ranges, so offsets come last.
      {"form-waves", formWaves},
      {"lay-out-arenas", layOutArenas},
  };
}

void registerPipelineDialects(DialectRegistry &registry) {
  registerDialects(registry);
  registry.insert<codegen::CodegenDialect, fusion::FusionDialect,
                  stream::StreamDialect>();
}

} // namespace weir
