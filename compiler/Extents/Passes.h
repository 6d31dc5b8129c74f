//===- Passes.h - Making work follow the true sizes -----------------------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::extents {

mlir::LogicalResult packPorts(mlir::ModuleOp module);
mlir::LogicalResult trimToExtents(mlir::ModuleOp module);
mlir::LogicalResult bindSizes(mlir::ModuleOp module);

} // namespace weir::extents
