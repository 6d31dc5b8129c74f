//===- Passes.h - From core ops to dispatches on devices ------------------===//
// In the order in which they run. Each takes and leaves a valid module.

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::fusion {

/// The most devices that a program may name.
inline constexpr int64_t kMaxDeviceCount = 1024;

/// Folds constants and views, merges equal ops, and removes dead ones and work
/// on empty tensors.
mlir::LogicalResult simplify(mlir::ModuleOp module);

/// Transposes the values between convolutions, so that channels come last.
mlir::LogicalResult moveChannelsLast(mlir::ModuleOp module);

/// Cuts long reductions, large windows and running sums into levels.
mlir::LogicalResult splitReductions(mlir::ModuleOp module);

/// Rounds each narrow float that has several readers, so that they all agree.
mlir::LogicalResult roundSharedValues(mlir::ModuleOp module);

/// Adds transfers that cut a one-device program into a stage for each of
/// `shares`, which are positive, with the bytes of weights in proportion.
mlir::LogicalResult splitOverDevices(mlir::ModuleOp module,
                                     llvm::ArrayRef<double> shares);

/// Gives every value a device, as `Devices.h` describes.
mlir::LogicalResult placeOnDevices(mlir::ModuleOp module);

/// Moves weights, constants and work that needs nothing else into globals.
mlir::LogicalResult hoistToGlobals(mlir::ModuleOp module);

/// Groups ops into dispatches. Outside them, functions are left with views,
/// loads, empty tensors, transfers, barriers and control flow.
mlir::LogicalResult formDispatches(mlir::ModuleOp module);

/// Replaces each fusion barrier by its operand.
mlir::LogicalResult removeFusionBarriers(mlir::ModuleOp module);

/// Gives a dispatch a view in place of an input that it only slices.
mlir::LogicalResult viewSlices(mlir::ModuleOp module);

} // namespace weir::fusion
