//===- Pipeline.cpp - The passes from a program to partitions -------------===//

#include "compiler/Pipeline.h"

#include "compiler/Fusion/FusionOps.h"
#include "compiler/Fusion/Passes.h"
#include "compiler/Import/Import.h"
#include "compiler/Import/Passes.h"
#include "compiler/Spmd/Passes.h"
#include "compiler/Stream/Passes.h"
#include "compiler/Stream/StreamOps.h"

namespace weir {

// weir-opt reads its flags after this call, so capture `options` by reference.
std::vector<PipelinePass> getPipeline(const PipelineOptions &options) {
  return {
      // From StableHLO to a small core of ops.
      {"shard-arguments",
       [&](ModuleOp module) {
         return spmd::shardArguments(module, options.mesh, options.shard);
       }},
      {"decompose", importer::decompose},
      {"expand-aggregates", importer::expandAggregates},
      {"simplify-control-flow", importer::simplifyControlFlow},
      {"remove-dead-values", importer::removeDeadValues},
      {"check-core", importer::checkCore},
      {"count-initial-values-once", importer::countInitialValuesOnce},

      // From a few shardings to one program for all devices.
      {"check-manual-regions", spmd::checkManualRegions},
      {"partition", spmd::partition},

      // From core ops to dispatches on devices.
      {"simplify", fusion::simplify},
      {"move-channels-last", fusion::moveChannelsLast},
      {"split-reductions", fusion::splitReductions},
      {"round-shared-values", fusion::roundSharedValues},
      {"split",
       [&](ModuleOp module) {
         return fusion::splitOverDevices(module, options.split);
       }},
      {"place-on-devices", fusion::placeOnDevices},
      {"hoist-to-globals", fusion::hoistToGlobals},
      {"form-dispatches", fusion::formDispatches},
      {"remove-fusion-barriers", fusion::removeFusionBarriers},
      {"view-slices", fusion::viewSlices},

      // From dispatches to partitions.
      {"form-partitions", stream::formPartitions},
      {"add-combiners", stream::addCombiners},
  };
}

void registerPipelineDialects(DialectRegistry &registry) {
  registerDialects(registry);
  registry.insert<fusion::FusionDialect, stream::StreamDialect>();
}

} // namespace weir
