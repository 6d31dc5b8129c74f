//===- Scans.h - What is left of a running sum that was cut into levels ---===//

#pragma once

#include "llvm/ADT/StringRef.h"

namespace weir {

/// On the op that combines the running results within blocks with the totals of
/// the blocks before: the number of the former operand, which a `reduce_window`
/// gives. The op's result is the running result over all of that window's
/// input, so a target may compute it in another way.
inline constexpr llvm::StringLiteral kEndsScanAttr = "weir.ends_scan";

} // namespace weir
