//===- Combiners.h - What the body of a reduction does --------------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/StablehloOps.h"

namespace weir {

/// The op that a scalar body applies to its two arguments, if that is all that
/// it does.
Operation *getCombiner(Region &body);

/// The element that leaves others unchanged under a binary `op`, on either
/// side, or under `body`. Null if none is known.
TypedAttr getIdentity(Operation *op);
TypedAttr getIdentity(Region &body);

/// How many elements `op` folds into each of its results, if those are next to
/// each other in row-major order: a row. Otherwise zero.
int64_t getRowSize(stablehlo::ReduceOp op);

} // namespace weir
