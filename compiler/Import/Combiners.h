//===- Combiners.h - What the body of a reduction does --------------------===//

#pragma once

#include "compiler/Import/WeirOps.h"

namespace weir {

/// The op that a scalar body applies to its two arguments, if that is all that
/// it does.
Operation *getCombiner(Region &body);

/// The element that leaves others unchanged under a binary `op`, on either
/// side, or under `body`. Null if none is known.
TypedAttr getIdentity(Operation *op);
TypedAttr getIdentity(Region &body);

} // namespace weir
