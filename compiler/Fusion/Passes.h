//===- Passes.h - From core ops to dispatches -----------------------------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::fusion {

mlir::LogicalResult formDispatches(mlir::ModuleOp module);
mlir::LogicalResult removeFusionBarriers(mlir::ModuleOp module);
mlir::LogicalResult viewSlices(mlir::ModuleOp module);

/// A key in a dispatch's `FusedLoc`: why a producer was not fused, as a
/// `NameLoc` around the producer's location. An attribute would keep equal
/// dispatches from sharing a kernel.
inline constexpr llvm::StringLiteral kUnfusedKey = "weir.unfused";

} // namespace weir::fusion
