//===- Copies.h - Copy only what is live ----------------------------------===//
// Outputs, carried values and updates in place need a buffer of their own.
// Where they cannot take over their operand's, the planner adds a copy command,
// and that moves the whole capacity. A kernel can stop at the extents.

#pragma once

#include "compiler/Dialects/Weir/Extents.h"

namespace weir::extents {

/// Whether the planner is likely to copy the value of `use`.
bool needsCopy(OpOperand &use);

/// Gives `use` a copy of the part `extents` of its value.
void copyLivePart(OpOperand &use, ArrayRef<Size> extents);

} // namespace weir::extents
