//===- Passes.h - The passes over one StableHLO input ---------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::importer {

LogicalResult checkTypes(ModuleOp module);
LogicalResult isolateBodies(ModuleOp module);
LogicalResult readPrecisions(ModuleOp module, bool allowsTf32);
LogicalResult readShardings(ModuleOp module);
LogicalResult resolveCustomCalls(ModuleOp module);
LogicalResult readCollectives(ModuleOp module);
LogicalResult resolveShapes(ModuleOp module);
LogicalResult resolveScans(ModuleOp module);
LogicalResult expandRaggedDots(ModuleOp module);
LogicalResult inlineCalls(ModuleOp module);
LogicalResult choosePlatform(ModuleOp module);
LogicalResult refuseUnsupportedOps(ModuleOp module);

/// `@main`, or else the only public function. Gives null after an error.
func::FuncOp findEntry(ModuleOp module);

/// Whether `op` is a core op, or a later pass can reduce it to core ops.
bool isSupported(Operation *op);

/// The attribute or property `name` of `op`, which may be unregistered.
inline Attribute getAnyAttr(Operation *op, StringRef name) {
  auto properties =
      dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute());
  Attribute found = properties ? properties.get(name) : nullptr;
  return found ? found : op->getDiscardableAttr(name);
}

/// The body of an op that no verifier has checked. Null unless `op` has one
/// region of one block, whose last op could be a terminator.
inline Block *getOnlyBlock(Operation *op) {
  if (op->getNumRegions() != 1 || !op->getRegion(0).hasOneBlock())
    return nullptr;
  Block &body = op->getRegion(0).front();
  return !body.empty() && body.back().getNumResults() == 0 ? &body : nullptr;
}

} // namespace weir::importer
