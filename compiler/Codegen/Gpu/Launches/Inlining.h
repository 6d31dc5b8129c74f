//===- Inlining.h - Compute a dispatch again inside its reader ------------===//

#pragma once

#include "compiler/Codegen/Target.h"

namespace weir::codegen::gpu {

/// Whether `inlineProducer` may be called: the two are in one block, have no
/// configurations yet, and `producer` reads nothing that `reader` overwrites.
bool canInline(fusion::DispatchOp producer, fusion::DispatchOp reader);

/// Copies the body of `producer` to the start of that of `reader`, which then
/// reads the copy's results. The caller must see to the reader's kind, and call
/// `eraseUnused`. `producer` stays as it is.
void inlineProducer(fusion::DispatchOp producer, fusion::DispatchOp reader);

} // namespace weir::codegen::gpu
