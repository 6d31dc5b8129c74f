//===- Passes.h - Which device does what, and when ------------------------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::placement {

/// Adds transfers that cut a one-device program into a stage for each of
/// `shares`, which are positive, with the bytes of weights in proportion.
mlir::LogicalResult splitOverDevices(mlir::ModuleOp module,
                                     llvm::ArrayRef<double> shares);

/// Gives every value a device, as `Devices.h` describes.
mlir::LogicalResult placeOnDevices(mlir::ModuleOp module);

/// Moves weights, constants and work that needs nothing else into globals.
mlir::LogicalResult hoistToGlobals(mlir::ModuleOp module);

} // namespace weir::placement
