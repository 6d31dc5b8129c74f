//===- Passes.h - The steps that make a plan ------------------------------===//
// In the order in which they first run. Each keeps the plan right when its
// partitions run one after another.

#pragma once

#include "compiler/Commands/Plan.h"

namespace weir::commands {

/// Gives every value a buffer of its own, and copies it wherever a particular
/// buffer is needed.
Plan lowerFunction(ArrayRef<func::FuncOp> versions,
                   const GlobalIndices &globals);
Plan lowerGlobal(fusion::GlobalOp global, const GlobalIndices &globals);

/// Moves a command that should overwrite a buffer behind the buffer's readers.
void orderReadersFirst(Plan &plan);

/// Derives all waits from the buffers that partitions touch.
void findWaits(Plan &plan);

/// Merges buffers where that is safe, and drops the copies between them.
/// Expects waits, and leaves them stale.
void coalesceBuffers(Plan &plan);

/// Moves copies into partitions that have other work, and drops what is empty.
/// Expects waits, and leaves them stale.
void foldCopies(Plan &plan);

/// Groups independent commands into waves, as far as memory allows.
void formWaves(Plan &plan);

/// Gives each temporary its offset, and each arena its size. Expects waits.
void layOutArenas(Plan &plan);

} // namespace weir::commands
