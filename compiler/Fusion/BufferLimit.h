//===- BufferLimit.h - What a target tells the planner of memory ----------===//

#pragma once

#include "llvm/ADT/StringRef.h"

namespace weir {

/// On a target's copy of the program: its devices limit the size of a buffer,
/// so the runtime must be able to cut each arena into blocks.
inline constexpr llvm::StringLiteral kLimitsBuffersAttr = "weir.limits_buffers";

} // namespace weir
