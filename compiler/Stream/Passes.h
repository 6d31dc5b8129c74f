//===- Passes.h - From dispatches on devices to partitions ----------------===//
// In the order in which they run. `docs/devices.md` states rules P1 to P6.

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace weir::stream {

/// Puts every dispatch and transfer of a function in a partition, and writes
/// the partitions in the order in which devices run them.
mlir::LogicalResult formPartitions(mlir::ModuleOp module);

/// Puts a `stream.combiner` before each collective that reduces.
mlir::LogicalResult addCombiners(mlir::ModuleOp module);

/// Fails, naming the rule, unless the partitions obey P1 to P6.
mlir::LogicalResult verifyPartitions(mlir::ModuleOp module);

} // namespace weir::stream
