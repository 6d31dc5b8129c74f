//===- Demand.h - What part of its operands an op needs -------------------===//

#pragma once

#include "compiler/Dialects/Weir/Extents.h"

namespace weir::extents {

/// The part of the operand at `use` that its op needs, to give the part
/// `wanted` of its results. Not for a loop, a branch or a terminator.
Extents getDemand(OpOperand &use, ArrayRef<Size> wanted);

/// What `op` has to give of its results, if its users need `wanted`.
Extents limitResult(Operation *op, Extents wanted);

} // namespace weir::extents
