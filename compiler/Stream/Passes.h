//===- Passes.h - From dispatches on devices to partitions ----------------===//

#pragma once

#include "compiler/Cost/Machine.h"
#include "mlir/IR/BuiltinOps.h"

namespace weir::stream {

mlir::LogicalResult bucketCollectives(mlir::ModuleOp module);
mlir::LogicalResult formPartitions(mlir::ModuleOp module,
                                   const Machine &machine);
mlir::LogicalResult addCombiners(mlir::ModuleOp module);

/// Fails, naming the rule, unless P1 to P8 of `docs/devices.md` hold.
mlir::LogicalResult verifyPartitions(mlir::ModuleOp module);

} // namespace weir::stream
