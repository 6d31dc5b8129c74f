//===- Import.h - From users' files to one module -------------------------===//
// What all input formats share. A subfolder parses one format, and has the
// passes that reduce a file of that format to one function.

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/io/NamedPath.h"

namespace weir {
struct BoundWeights;
} // namespace weir

namespace weir::importer {

/// A safetensors file that holds the arguments under `root`.
struct WeightsFile {
  std::string root; ///< If empty, the first root with a matching argument.
  std::string path;
  std::string prefix; ///< What the file's keys have before the arguments' keys.
};

/// Parses each input, and calls `process` with the unverified module and the
/// input's name. Goes on after a failure, to report the errors of all inputs.
LogicalResult
forEachInput(MLIRContext &context, ArrayRef<io::NamedPath> inputs,
             function_ref<LogicalResult(ModuleOp, StringRef)> process);

/// Moves the only function of `input` into `program`, as `name`.
LogicalResult mergeInput(ModuleOp program, ModuleOp input, StringRef name);

class Dimensions;
LogicalResult boundShapes(ModuleOp module, Dimensions &dimensions);
LogicalResult describeSignature(ModuleOp module);
LogicalResult bindWeights(ModuleOp module, ArrayRef<WeightsFile> files,
                          BoundWeights &weights);

} // namespace weir::importer
