//===- Locations.h - Naming the user's source line ------------------------===//

#pragma once

#include "mlir/IR/Diagnostics.h"

#include <string>

namespace weir {

/// The innermost frame of `location` in the user's own code, as
/// `file:line:column`. Empty if it has none.
std::string describeLocation(mlir::Location location);

/// While it lives, prints diagnostics as `file:line:column: error: message`.
class DiagnosticPrinter : public mlir::ScopedDiagnosticHandler {
public:
  DiagnosticPrinter(mlir::MLIRContext &context, llvm::raw_ostream &stream);
};

} // namespace weir
