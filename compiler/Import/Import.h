//===- Import.h - From users' files to one module -------------------------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <string>

namespace weir {

/// A program whose `@main` becomes the function `name`.
struct Input {
  std::string name = "main";
  std::string path; ///< "-" is standard input.
};

/// A safetensors file that holds the arguments under `root`.
struct WeightsFile {
  std::string root; ///< If empty, the first root with a matching argument.
  std::string path;
  std::string prefix; ///< What the file's keys have before the arguments' keys.
};

/// Adds the dialects that programs are written in, and weir.
void registerDialects(mlir::DialectRegistry &registry);

/// Reads `inputs`, and gives a verified module with one public
/// function for each, with calls inlined and weights bound. The passes in
/// `Passes.h` reduce it to core ops. On failure it emits errors and gives null.
mlir::OwningOpRef<mlir::ModuleOp>
importProgram(mlir::MLIRContext &context, llvm::ArrayRef<Input> inputs,
              llvm::ArrayRef<WeightsFile> weights);

} // namespace weir
