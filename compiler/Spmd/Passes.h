//===- Passes.h - From a few shardings to one program for all devices -----===//

#pragma once

#include "compiler/Cost/Machine.h"
#include "mlir/IR/BuiltinOps.h"

namespace weir::spmd {

/// `mesh` is empty, or as in `data=2,model=4`. A rule is as in `*.w=data,_`.
mlir::LogicalResult shardArguments(mlir::ModuleOp module, llvm::StringRef mesh,
                                   llvm::ArrayRef<std::string> rules);

mlir::LogicalResult checkManualRegions(mlir::ModuleOp module);
mlir::LogicalResult partition(mlir::ModuleOp module, const Machine &machine);

} // namespace weir::spmd
