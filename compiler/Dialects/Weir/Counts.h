//===- Counts.h - Sizes that the host works out in each call --------------===//
// These attributes hold a `Size`, which is the same on all replicas.

#pragma once

#include "llvm/ADT/StringRef.h"

namespace weir {

/// On a `weir.repeat`: how many iterations it has in a call, which may be none.
/// The op's own count is then the most.
inline constexpr llvm::StringLiteral kTripCountAttr = "weir.trip_count";
/// On a transfer: how many elements it moves, counting from the first. On a
/// collective: the same, for each piece.
inline constexpr llvm::StringLiteral kLiveCountAttr = "weir.live_count";

} // namespace weir
