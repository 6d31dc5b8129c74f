//===- Passes.h - Passes that reduce a program to simple core ops ---------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::simplifier {

mlir::LogicalResult decompose(mlir::ModuleOp module);
mlir::LogicalResult expandAggregates(mlir::ModuleOp module);
mlir::LogicalResult simplifyControlFlow(mlir::ModuleOp module);
mlir::LogicalResult removeDeadValues(mlir::ModuleOp module);
mlir::LogicalResult checkCore(mlir::ModuleOp module);
mlir::LogicalResult countInitialValuesOnce(mlir::ModuleOp module);
mlir::LogicalResult raiseExperts(mlir::ModuleOp module);
mlir::LogicalResult groupExperts(mlir::ModuleOp module);
mlir::LogicalResult simplify(mlir::ModuleOp module);
mlir::LogicalResult updateStacksInPlace(mlir::ModuleOp module);
mlir::LogicalResult raiseAttention(mlir::ModuleOp module);
mlir::LogicalResult moveChannelsLast(mlir::ModuleOp module);
mlir::LogicalResult splitReductions(mlir::ModuleOp module);
mlir::LogicalResult roundSharedValues(mlir::ModuleOp module);

/// Common subexpression elimination (CSE) under `root`. Also erases unused ops.
void mergeEqualOps(mlir::Operation *root);

} // namespace weir::simplifier
