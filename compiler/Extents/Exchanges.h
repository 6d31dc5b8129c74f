//===- Exchanges.h - Moving only live elements between devices ------------===//

#pragma once

#include "compiler/Dialects/Weir/Extents.h"

namespace weir::extents {

/// Whether `op` is a transfer or a collective. It may be null.
bool isExchange(Operation *op);

/// The part of the source of `exchange` that gives the part `wanted` of its
/// result. For a collective, the part is in another replica's source.
Extents getSentExtents(Operation *exchange, Extents wanted);

/// Has `exchange` move only the part `sent` of its source. This may put ops
/// just before and after it, the last of which takes over its uses. Returns the
/// part of the new source that is moved. Extents are the same on all replicas.
Extents packExchange(Operation *exchange, Extents sent);

/// Skips unpacking a tensor only to pack it again, next to an exchange.
void skipRepacking(Operation *function);

} // namespace weir::extents
