//===- Steps.h - The steps of `importProgram` -----------------------------===//
// In the order in which they run. Until calls are inlined, the module is one
// input file. A step that fails has emitted an error.

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "compiler/Import/Import.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::importer {

/// Gives `text` with its chains of locations cut short. Refuses any other
/// nesting that would overflow the stack, also through aliases.
FailureOr<std::string> limitNesting(StringAttr path, StringRef text);

/// Parses the file, and does not verify it.
OwningOpRef<ModuleOp> readProgram(MLIRContext &context, StringRef path);

/// Refuses dynamic shapes, and types and constants that Weir cannot
/// hold. Safe on a module that does not verify.
LogicalResult checkTypes(ModuleOp module);

/// Copies constants into the scalar bodies that capture them, and refuses other
/// captures. Safe on a module that does not verify.
LogicalResult isolateBodies(ModuleOp module);

/// How many devices the program is partitioned for.
FailureOr<int64_t> countDevices(ModuleOp module);

/// An attribute or a property, also of an op that is not registered.
Attribute getAnyAttr(Operation *op, StringRef name);

/// Turns Shardy's and GSPMD's annotations into ops of the spmd dialect.
LogicalResult readShardings(ModuleOp module, int64_t deviceCount);

/// Replaces ops that are only other names for simpler ones, or for nothing.
/// The new ops must be verified.
LogicalResult resolveAliases(ModuleOp module);

/// Turns collectives and `partition_id` into ops of the spmd dialect.
LogicalResult readCollectives(ModuleOp module, int64_t deviceCount);

/// Replaces ops whose shapes are implicit, or are operands, by core ops. The
/// new ops must be verified.
void resolveShapes(ModuleOp module);

/// Replaces running sums and the like by windows. The new ops must be verified.
void resolveScans(ModuleOp module);

/// Replaces the custom calls whose work Weir has ops for. The new ops must be
/// verified.
void resolveLibraryCalls(ModuleOp module);

/// Inlines all calls and composites into `entry`.
LogicalResult inlineCalls(func::FuncOp entry);

/// Specialises an export for several platforms to one that Weir can compile.
void choosePlatform(func::FuncOp entry);

/// Whether a later step can reduce `op` to the core.
bool isSupported(Operation *op);
/// Reports every op under `root` that is not supported.
LogicalResult refuseUnsupportedOps(Operation *root);

/// Replaces the attributes of arguments and results by `weir.name` and
/// `weir.donated`, and drops all others that have no bearing on results.
LogicalResult describeSignature(func::FuncOp entry);

/// Turns the arguments that `files` hold into `weir.weight` ops.
LogicalResult bindWeights(ModuleOp module, ArrayRef<WeightsFile> files);

} // namespace weir::importer
