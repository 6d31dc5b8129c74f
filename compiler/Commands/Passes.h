//===- Passes.h - From partitions of values to commands over buffers ------===//

#pragma once

#include "compiler/Commands/Plan.h"

namespace weir::commands {

LogicalResult assignIds(ModuleOp program);
/// `programs` has each target's copy of the program.
FailureOr<Plans> bufferize(ArrayRef<ModuleOp> programs);

void orderReadersFirst(Plan &plan);
void findWaits(Plan &plan);
void coalesceBuffers(Plan &plan);
void foldCopies(Plan &plan);
void formWaves(Plan &plan);
void layOutArenas(Plan &plan);

/// The ops in `root` that targets must leave in place, parents first.
SmallVector<Operation *> getSharedOps(Operation *root);

/// Maps each shared op of the first target to that op in the other targets.
using Counterparts = DenseMap<Operation *, SmallVector<Operation *, 2>>;
FailureOr<Counterparts> matchSharedOps(ArrayRef<ModuleOp> programs);

} // namespace weir::commands
