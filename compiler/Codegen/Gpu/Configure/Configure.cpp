//===- Configure.cpp - Choose each GPU kernel's emitter and tiles ---------===//
// Every choice is made in this folder, from the kind, the shapes and the
// machine. Ensures: each dispatch has a `#codegen.gpu`. One that it had already
// stays.

#include "compiler/Codegen/Gpu/Configure/Configure.h"

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;
using fusion::Kind;

Config configureDispatch(const Machine &machine, DispatchOp dispatch) {
  Operation *op = dispatch.getDominantOp();
  switch (dispatch.getKind()) {
  case Kind::Rows:
    return configureRows(machine, dispatch);
  case Kind::Columns:
    return configureColumns(machine, cast<stablehlo::ReduceOp>(op));
  case Kind::Contraction:
    return configureContraction(machine, dispatch);
  case Kind::Attention:
    return configureAttention(machine, dispatch);
  case Kind::Sort:
  case Kind::TopK:
    return configureSort(machine, dispatch);
  case Kind::Scatter:
    return configureScatter(machine, op);
  case Kind::Phase:
    if (isa<MergedOp>(op)) {
      auto first = cast<GpuConfigAttr>(getMembers(dispatch)[0].getConfigAttr());
      return {GpuEmitter::Merged, {first.getThreads()}, {1}};
    }
    if (isa<MergeRunsOp>(op))
      return configureMerge(machine, dispatch);
    if (auto scan = dyn_cast<ScanOp>(op))
      return configureScan(machine, scan);
    return isa<SplitKOp>(op)     ? configureContraction(machine, dispatch)
           : isa<SortRunsOp>(op) ? configureSort(machine, dispatch)
                                 : configureScatter(machine, op);
  default:
    return configureLoop(machine, dispatch);
  }
}

} // namespace

static GpuConfigAttr toAttribute(Builder b, const Config &config,
                                 DictionaryAttr variants = {}) {
  DenseI64ArrayAttr threadTile = b.getDenseI64ArrayAttr(config.subTile),
                    warpTile;
  if (config.hasWarps())
    std::swap(threadTile, warpTile);
  return b.getAttr<GpuConfigAttr>(
      config.emitter, b.getDenseI64ArrayAttr(config.tile), threadTile, warpTile,
      config.getThreads(), config.stages, config.splitK, config.swap,
      config.transposedDim, config.chunk, config.integerDot, config.holdsRow,
      variants);
}

GpuConfigAttr chooseConfig(DispatchOp dispatch, const Machine &machine) {
  Config config = configureDispatch(machine, dispatch);
  Builder b(dispatch);
  GpuConfigAttr plain = toAttribute(b, config);
  NamedAttrList variants;
  for (Config &other : config.variants) {
    other.splitK = config.splitK;
    other.swap = config.swap;
    if (GpuConfigAttr own = toAttribute(b, other); own != plain)
      variants.set(other.variant, own);
  }
  if (variants.empty() || machine.target != Machine::Vulkan)
    return plain;
  return toAttribute(b, config, variants.getDictionary(b.getContext()));
}

LogicalResult configure(Target &target) {
  for (EqualDispatches &group : groupEqualDispatches(*target.program)) {
    if (group.dispatches[0].getConfig())
      continue;
    GpuConfigAttr config = chooseConfig(group.dispatches[0], target.machine);
    for (DispatchOp dispatch : group.dispatches)
      dispatch.setConfigAttr(config);
  }
  return success();
}

} // namespace weir::codegen::gpu
