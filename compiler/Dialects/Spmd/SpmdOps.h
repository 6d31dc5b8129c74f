//===- SpmdOps.h - Shardings and collectives, in one form -----------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"

#include "compiler/Dialects/Spmd/SpmdDialect.h.inc"
#include "compiler/Dialects/Spmd/SpmdEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Spmd/SpmdAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Spmd/SpmdOps.h.inc"

namespace weir::spmd {

/// The most devices that a sharded program may have.
inline constexpr int64_t kMaxMeshSize = 16384;

/// On a sharded module: how many devices run it.
inline constexpr StringLiteral kMeshSizeAttr = "spmd.mesh_size";
/// After partitioning, on a function's argument or result, or on a weight: the
/// tiling, and the global type. The value's own type is the type of one tile.
inline constexpr StringLiteral kTilingAttr = "spmd.tiling";
inline constexpr StringLiteral kWholeTypeAttr = "spmd.whole_type";
/// On a loop, a branch or a constraint in a manual region, where devices may
/// take different branches.
inline constexpr StringLiteral kManualAttr = "spmd.manual";

/// The number of devices of a sharded module, and otherwise 1.
int64_t getMeshSize(Operation *module);

/// One coordinate of a position in a mesh: `position / stride % size`.
struct MeshAxis {
  int64_t stride = 1;
  int64_t size = 1;
};

/// Cuts each dimension along its axes, major first. `devices` has the device at
/// each position. Gives null if the axes overlap.
TilingAttr getTiling(MLIRContext *context, ArrayRef<SmallVector<MeshAxis>> dims,
                     ArrayRef<int64_t> devices, ArrayRef<int64_t> open = {});

/// A scalar of `type` that is `values[i]` on device `i`.
Value createPerDevice(ImplicitLocOpBuilder &b, Type type,
                      ArrayRef<int64_t> values);

/// The replica groups of a collective, and its reason, as in `CollectiveOp`.
struct Exchange {
  SmallVector<int64_t> devices;
  int64_t groupSize = 0;
  std::string reason;
};

Value createCollective(ImplicitLocOpBuilder &b, CollectiveKind kind,
                       Value source, const Exchange &exchange,
                       Reduction reduction = Reduction::None);

/// Whether a reduction is so small that one kernel should combine a piece from
/// every member, which takes one round.
bool combinesAll(CollectiveOp op);

/// The room that a collective needs beside its source and its result.
int64_t getScratchBytes(CollectiveOp op);

/// Cuts each dimension into `tiles`, which divide it, and stacks the tiles
/// along a new leading dimension. `unstackTiles` is the inverse.
Value stackTiles(ImplicitLocOpBuilder &b, Value whole, ArrayRef<int64_t> tiles);
Value unstackTiles(ImplicitLocOpBuilder &b, Value stack,
                   ArrayRef<int64_t> tiles);

/// The reduction that a scalar body computes, or `None` if collectives lack it.
Reduction getReduction(Region &body);
Value createReduction(ImplicitLocOpBuilder &b, Reduction reduction, Value lhs,
                      Value rhs);

} // namespace weir::spmd
