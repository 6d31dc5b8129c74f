//===- Library.h - Dispatches that a vendor's library may run -------------===//

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace weir::codegen {

/// On a dispatch: the product that it is, as `CudaProduct.h` spells it.
inline constexpr llvm::StringLiteral kCublasAttr = "weir.cublas";
/// On a dispatch: the bytes of a temporary that is bound after its results, and
/// counts as written.
inline constexpr llvm::StringLiteral kWorkspaceAttr = "weir.workspace";

/// Zero if `dispatch` has no workspace.
inline int64_t getWorkspaceBytes(mlir::Operation *dispatch) {
  auto bytes = dispatch->getAttrOfType<mlir::IntegerAttr>(kWorkspaceAttr);
  return bytes ? bytes.getInt() : 0;
}

} // namespace weir::codegen
