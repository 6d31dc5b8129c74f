//===- Pipeline.cpp - Every pass of the compiler --------------------------===//
// Four lists, in the order in which `Compile.cpp` runs them: over each input
// file, over the whole program, over each target's copy of the program, and
// over the plan of buffers. Each pass's file says what the pass does; the
// comments here say why it runs where it does.

#include "compiler/Pipeline.h"

#include "compiler/Commands/Passes.h"
#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Sdy/SdyDialect.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Extents/Passes.h"
#include "compiler/Fusion/Passes.h"
#include "compiler/Import/Import.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Placement/Passes.h"
#include "compiler/Simplify/Narrow/Passes.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Spmd/Passes.h"
#include "compiler/Stream/Passes.h"
#include "mlir/IR/Verifier.h"

namespace weir {

// These run on each input file as it was parsed, and leave one function, which
// `mergeInput` then moves into the program.
std::vector<ProgramPass> getStablehloPasses(const CompileOptions &options,
                                            importer::Dimensions &dimensions) {
  using namespace importer;
  auto verifyOps = [](ModuleOp module) { return verify(module); };
  return {
      // The ops' verifiers rely on static, bounded shapes and on bodies that
      // capture nothing, so these three passes take unverified IR.
      {"check-types", checkTypes},
      {"isolate-bodies", isolateBodies},
      {"bound-shapes",
       [&](ModuleOp module) { return boundShapes(module, dimensions); }},
      {"verify-input", verifyOps},

      // Before any pass that replaces one kind of product by another.
      {"read-precisions",
       [&](ModuleOp module) { return readPrecisions(module, options.tf32); }},
      // Shardings are read before the hints that carry them are dropped, and
      // give the number of devices that collectives need.
      {"read-shardings", readShardings},
      {"resolve-custom-calls", resolveCustomCalls},
      {"read-collectives", readCollectives},
      {"resolve-shapes", resolveShapes},
      {"resolve-scans", resolveScans},
      {"expand-ragged-dots", expandRaggedDots},
      // Checks the ops that the passes above made, and so their originals.
      {"verify-resolved-ops", verifyOps},

      // Inlining comes late, so that the passes above see each function once,
      // and recognize composites before their decompositions replace them.
      {"inline-calls", inlineCalls},
      // The platform index reaches its branches only after inlining. Ops in
      // other platforms' branches, or in unused functions, are not refused.
      {"choose-platform", choosePlatform},
      {"refuse-unsupported-ops", refuseUnsupportedOps},
      // Last, because it drops the exporter's attributes.
      {"describe-signature", describeSignature},
  };
}

// weir-opt reads its flags after this call, so capture `options` by reference.
std::vector<ProgramPass> getProgramPasses(const CompileOptions &options,
                                          const Machine &machine,
                                          BoundWeights &weights) {
  return {
      // After the inputs are merged, because their functions share weights.
      {kBindWeightsStage,
       [&](ModuleOp module) {
         SmallVector<importer::WeightsFile> files;
         for (const auto &[root, path] : options.weights)
           files.push_back({root, path, options.weightsPrefix});
         return importer::bindWeights(module, files, weights);
       }},

      // From StableHLO to a small core of ops.
      // First, while each argument and weight is still one named tensor.
      {"shard-arguments",
       [&](ModuleOp module) {
         return spmd::shardArguments(module, options.mesh, options.shard);
       }},
      {"decompose", simplifier::decompose},
      // After `decompose`, only ops with regions carry tuples and complex
      // tensors. A loop counter in a tuple is then visible, and a counted loop
      // loses its condition, which may leave values dead.
      {"expand-aggregates", simplifier::expandAggregates},
      {"simplify-control-flow", simplifier::simplifyControlFlow},
      {"remove-dead-values", simplifier::removeDeadValues},
      // After dead values are gone, so that they are never refused.
      {"check-core", simplifier::checkCore},
      // Once each port is one tensor, and before any pass that plans for
      // donations.
      {"find-state",
       [&](ModuleOp module) {
         return placement::findState(module, options.donate, options.state);
       }},
      // Before any pass that cuts a reduction into parts, as `partition` does.
      {"count-initial-values-once", simplifier::countInitialValuesOnce},
      // On whole weights, so that their formats do not depend on the sharding.
      {"quantize",
       [&](ModuleOp module) {
         return simplifier::quantize(module, options.quantize, weights);
       }},
      // These two respell a program's own narrow weights as they shard best.
      {"lift-gathers", simplifier::liftGathers},
      {"merge-groups", simplifier::mergeGroups},
      // Last of the raising, so that it sees narrow weights as any others.
      {"raise-experts", simplifier::raiseExperts},

      // From a few shardings to one program for all devices. Only core ops have
      // sharding rules, and all later passes see one device's shapes. The check
      // needs the edges of manual regions, which partitioning removes.
      {"check-manual-regions", spmd::checkManualRegions},
      {"partition",
       [&](ModuleOp module) { return spmd::partition(module, machine); }},
      // Each device groups just its own rows, by just its own experts.
      {"group-experts", simplifier::groupExperts},
      // Each device's tile of a port is dense on its own.
      {"pack-ports", extents::packPorts},

      // From core ops to dispatches on devices.
      {"simplify", simplifier::simplify},
      // These two need short chains of views and merged equal ops, and run
      // `simplify` again after their work.
      {"update-stacks-in-place", simplifier::updateStacksInPlace},
      {"move-channels-last", simplifier::moveChannelsLast},
      // Each device packs its own shard. Stages are measured in narrow bytes.
      {"raise-dequantize", simplifier::raiseDequantize},
      // After `partition`, so that attention shards as its ops do. Before its
      // softmax is cut up.
      {"raise-attention", simplifier::raiseAttention},
      // Which reductions are rows depends on the final order of dimensions.
      {"split-reductions", simplifier::splitReductions},
      // Last of these, because the passes above change each value's users.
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
      // Until here, masks keep a program right whatever a pass does. Work at
      // load knows no sizes, so it is hoisted first.
      {"trim-to-extents", extents::trimToExtents},
      // Once it is known which collectives vary in size, and before fusion,
      // which can then write elementwise results into a bucket.
      {"bucket-collectives", stream::bucketCollectives},
      // Decides each dispatch's kind, once for all targets.
      {"form-dispatches", fusion::formDispatches},
      // Barriers have done their work once ops are grouped, and would hide from
      // `view-slices` that an operand is a global.
      {"remove-fusion-barriers", fusion::removeFusionBarriers},
      {"view-slices", fusion::viewSlices},
      {"bind-sizes", extents::bindSizes},

      // From dispatches to partitions. All targets share the schedule, so it is
      // made before any of them rewrites a dispatch.
      {"form-partitions",
       [&](ModuleOp module) {
         return stream::formPartitions(module, machine);
       }},
      // After scheduling, since the host never submits a combiner's dispatch.
      {"add-combiners", stream::addCombiners},
      // Last, because each target then takes its copy of the program.
      {"assign-ids", commands::assignIds},
  };
}

// The columns are the CPU, Vulkan and CUDA.
std::vector<TargetPass> getTargetPasses() {
  using namespace codegen;
  namespace gpu = codegen::gpu;
  return {
      // These three change which ops share a dispatch, so they come before any
      // choice for one.
      {"regroup-long-rows",
       {nullptr, gpu::regroupLongRows, gpu::regroupLongRows}},
      {"fuse-scatter-indices",
       {nullptr, gpu::fuseScatterIndices, gpu::fuseScatterIndices}},
      {"fuse-expansions", {nullptr, gpu::fuseExpansions, gpu::fuseExpansions}},
      // Chooses each dispatch's emitter and tiles.
      {"configure", {cpu::configure, gpu::configure, gpu::configure}},
      // A weight's panels are as wide as its reader's tile, and the number of
      // launches depends on the tile too, so both passes follow `configure`.
      // They configure again the dispatches that they change.
      {"assign-layouts", {cpu::assignLayouts, nullptr, nullptr}},
      {"split-launches",
       {cpu::splitLaunches, gpu::splitLaunches, gpu::splitLaunches}},
      // After `split-launches`, since the library takes the place of one
      // launch.
      {"offer-to-cublas", {nullptr, nullptr, ptx::offerToCublas}},
      // Last of the passes that change dispatches, since the others look at one
      // dominant op at a time.
      {"merge-launches", {nullptr, gpu::mergeLaunches, ptx::mergeLaunches}},
      // Only now is it final which dispatches are equal, and share a kernel.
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

DialectRegistry getPipelineDialects() {
  DialectRegistry registry;
  registry.insert<func::FuncDialect, stablehlo::StablehloDialect,
                  chlo::ChloDialect, sdy::SdyDialect, spmd::SpmdDialect,
                  WeirDialect, codegen::CodegenDialect, fusion::FusionDialect,
                  stream::StreamDialect>();
  return registry;
}

} // namespace weir
