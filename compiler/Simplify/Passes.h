//===- Passes.h - From an imported program to core ops --------------------===//
// In the order in which they run, after `importProgram`. Each takes and leaves
// a valid module.

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::simplifier {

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

/// Folds constants and views, merges equal ops, and removes dead ones and work
/// on empty tensors.
mlir::LogicalResult simplify(mlir::ModuleOp module);

/// Transposes the values between convolutions, so that channels come last.
mlir::LogicalResult moveChannelsLast(mlir::ModuleOp module);

/// Cuts long reductions, large windows and running sums into levels.
mlir::LogicalResult splitReductions(mlir::ModuleOp module);

/// Rounds each narrow float that has several readers, so that they all agree.
mlir::LogicalResult roundSharedValues(mlir::ModuleOp module);

} // namespace weir::simplifier
