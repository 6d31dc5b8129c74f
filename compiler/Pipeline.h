//===- Pipeline.h - The passes from a program to partitions ---------------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"

#include <functional>
#include <string>
#include <vector>

namespace weir {

struct PipelineOptions {
  /// Each device's share of the weights, or empty to keep the program whole.
  std::vector<double> split;
  /// The text of `--mesh`, and of each `--shard`.
  std::string mesh;
  std::vector<std::string> shard;
};

struct PipelinePass {
  /// As in `weir-opt --weir-NAME` and `weir-compile --emit NAME`.
  llvm::StringLiteral name;
  std::function<mlir::LogicalResult(mlir::ModuleOp)> run;
};

/// The passes that all targets share, in order. They refer to `options`.
std::vector<PipelinePass> getPipeline(const PipelineOptions &options);

/// Adds the dialects that those passes read and write.
void registerPipelineDialects(mlir::DialectRegistry &registry);

} // namespace weir
