//===- Passes.h - From core ops to dispatches on devices ------------------===//
// In the order in which they run. Each takes and leaves a valid module.

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::fusion {

/// Groups ops into dispatches. Outside them, functions are left with views,
/// loads, empty tensors, transfers, barriers and control flow.
mlir::LogicalResult formDispatches(mlir::ModuleOp module);

/// Replaces each fusion barrier by its operand.
mlir::LogicalResult removeFusionBarriers(mlir::ModuleOp module);

/// Gives a dispatch a view in place of an input that it only slices.
mlir::LogicalResult viewSlices(mlir::ModuleOp module);

} // namespace weir::fusion
