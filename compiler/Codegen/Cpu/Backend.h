//===- Backend.h - From a kernel's IR to a shared library -----------------===//

#pragma once

#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Cost/Machine.h"

namespace weir::codegen::cpu {

/// The object file for a module of kernels. Safe to call from several threads.
mlir::FailureOr<std::string> compileToObject(mlir::ModuleOp module,
                                             const Machine &machine);

/// A shared library that needs no other.
llvm::Expected<std::string> link(llvm::ArrayRef<std::string> objects);

} // namespace weir::codegen::cpu
