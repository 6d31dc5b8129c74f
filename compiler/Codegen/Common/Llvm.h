//===- Llvm.h - From a kernel's IR through one of LLVM's back ends --------===//

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Function.h"
#include "llvm/Target/TargetMachine.h"

namespace weir::codegen {

/// Loads the dialects that kernels are written in, and their ways to LLVM.
void loadKernelDialects(mlir::MLIRContext &context);

/// The object file or the assembly for a module of kernels, which it consumes.
/// `prepare` may give each kernel attributes. Several threads may call it at
/// once, each with its own `target`.
mlir::FailureOr<std::string>
compileWithLlvm(mlir::ModuleOp module, llvm::TargetMachine &target,
                llvm::CodeGenFileType fileType,
                llvm::function_ref<void(llvm::Function &)> prepare);

} // namespace weir::codegen
