//===- Passes.h - From a few shardings to one program for all devices -----===//
// In the order in which they run. `docs/sharding.md` tells the whole story.

#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace weir::spmd {

/// Shards the arguments of a one-device program, by name. `mesh` is empty, or
/// as in `data=2,model=4`. Each rule is as in `*.weight=data+model,_`.
mlir::LogicalResult shardArguments(mlir::ModuleOp module, llvm::StringRef mesh,
                                   llvm::ArrayRef<std::string> rules);

/// Refuses what only makes sense inside a manual region, or on one device.
/// Marks the loops and branches in which devices may take different paths.
mlir::LogicalResult checkManualRegions(mlir::ModuleOp module);

/// Rewrites each function into what one device does with its own tiles.
mlir::LogicalResult partition(mlir::ModuleOp module);

} // namespace weir::spmd
