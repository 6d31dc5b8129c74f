//===- LocalOps.h - What an op becomes once its factors are cut -----------===//

#pragma once

#include "compiler/Spmd/TileBuilder.h"

namespace weir::spmd {

/// The halo for `reach` under `assignment`, unless gathering is better.
std::optional<Halo> findHalo(Operation *op, const Rule &rule,
                             const Assignment &assignment, const Reach &reach,
                             const Mesh &mesh);

/// Runs `op` on `operands`, which are sharded as `assignment` says, and
/// completes any partial results. Those are scattered towards `wanted`, if it
/// helps.
SmallVector<Tile> emitLocalOp(TileBuilder &b, Operation *op, const Rule &rule,
                              const Assignment &assignment,
                              SmallVector<Tile> operands,
                              const Sharding &wanted);

} // namespace weir::spmd
