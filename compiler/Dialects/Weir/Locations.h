//===- Locations.h - Naming the user's source line ------------------------===//

#pragma once

#include "mlir/IR/Diagnostics.h"

#include <string>

namespace weir {

/// Whether the path is in an installed Python package, such as Flax.
bool isInLibrary(llvm::StringRef path);

/// The line and column of the byte at `position` in the file's `text`.
mlir::Location locate(mlir::StringAttr path, llvm::StringRef text,
                      size_t position);

/// The location for an op at `callee` that is inlined into a call at `caller`:
/// whichever has the better stack frame for `describeLocation`.
mlir::Location chooseLocation(mlir::Location callee, mlir::Location caller);

/// The innermost frame of `location` in the user's own code, as
/// `file:line:column`. Empty if it has none.
std::string describeLocation(mlir::Location location);

/// The user's named scopes in JAX's name stack at `location`: `block3/attn` for
/// `jit(f)/block3/attn/dot_general`. Empty if there are none.
std::string describeScope(mlir::Location location);

/// While it lives, prints diagnostics as `file:line:column: error: message`.
class DiagnosticPrinter : public mlir::ScopedDiagnosticHandler {
public:
  DiagnosticPrinter(mlir::MLIRContext &context, llvm::raw_ostream &stream);
};

} // namespace weir
