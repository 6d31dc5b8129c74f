//===- MergeEqualOps.h - Common subexpression elimination -----------------===//

#pragma once

#include "mlir/IR/Operation.h"

namespace weir::simplifier {

/// Replaces each pure op under `root` by an equal one that dominates it, and
/// erases those that had no uses.
void mergeEqualOps(mlir::Operation *root);

} // namespace weir::simplifier
