//===- Passes.h - Which device does what, and when ------------------------===//

#pragma once

#include "compiler/Cost/Machine.h"
#include "mlir/IR/BuiltinOps.h"

namespace weir::placement {

/// `donate` and `state` have the text of each `--donate` and `--state`.
mlir::LogicalResult findState(mlir::ModuleOp module,
                              llvm::ArrayRef<std::string> donate,
                              llvm::ArrayRef<std::string> state);
/// `shares` has each device's part of the weights, as positive proportions.
mlir::LogicalResult split(mlir::ModuleOp module, llvm::ArrayRef<double> shares,
                          const Machine &machine);
mlir::LogicalResult placeOnDevices(mlir::ModuleOp module);
mlir::LogicalResult hoistToGlobals(mlir::ModuleOp module);

} // namespace weir::placement
