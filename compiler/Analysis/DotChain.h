//===- DotChain.h - Two dots, and the dispatches between them -------------===//
// A target may merge such a chain into one attention kernel. The schedule is
// made before that, and must leave the chain in one partition.

#pragma once

#include "compiler/Analysis/OpKinds.h"

namespace weir {

/// Wider heads would not fit in L2 with their keys and values.
constexpr int64_t kMaxHeadSize = 512;

/// The dot that sets the loops of `op`, if `op` is such a dispatch. Else null.
stablehlo::DotGeneralOp getDominantDot(Operation *op);

/// The dispatch of a dot, `first`, and the dispatches through which all of its
/// results flow into one other dot, in program order. Empty if there is no such
/// chain.
SmallVector<Operation *> findDotChain(Operation *first);

} // namespace weir
