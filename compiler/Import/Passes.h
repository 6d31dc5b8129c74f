//===- Passes.h - From an imported program to core ops --------------------===//
// In the order in which they run, after `importProgram`. Each takes and leaves
// a valid module.

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::importer {

/// On a fusion barrier: equal for those made from one optimization barrier.
inline constexpr llvm::StringLiteral kSiblingsAttr = "weir.siblings";

/// Rewrites ops outside the core, and rare forms of core ops, into core ops.
mlir::LogicalResult decompose(mlir::ModuleOp module);

/// Replaces each tuple by its elements, and each complex tensor by its parts.
mlir::LogicalResult expandAggregates(mlir::ModuleOp module);

/// Resolves branches, carried values and trip counts that are known now.
mlir::LogicalResult simplifyControlFlow(mlir::ModuleOp module);

/// Removes ops, carried values and branch results that no result depends on.
mlir::LogicalResult removeDeadValues(mlir::ModuleOp module);

/// Refuses whatever could not be reduced to the core.
mlir::LogicalResult checkCore(mlir::ModuleOp module);

/// Moves the initial value of a reduction out of it, unless that value may
/// count any number of times.
mlir::LogicalResult countInitialValuesOnce(mlir::ModuleOp module);

} // namespace weir::importer
