//===- Passes.h - From core ops to dispatches -----------------------------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::fusion {

mlir::LogicalResult formDispatches(mlir::ModuleOp module);
mlir::LogicalResult removeFusionBarriers(mlir::ModuleOp module);
mlir::LogicalResult viewSlices(mlir::ModuleOp module);

/// A dispatch that reads a producer which it could not fuse has a fused
/// location whose metadata holds this key: the reason as a name, around the
/// producer's location. As an attribute, it would keep dispatches from sharing
/// a kernel.
inline constexpr llvm::StringLiteral kUnfusedKey = "weir.unfused";

} // namespace weir::fusion
