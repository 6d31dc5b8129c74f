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
/// After partitioning, on a function's argument or result, or on a weight: its
/// tiling, and the type of the whole. Its own type is that of one tile.
inline constexpr StringLiteral kTilingAttr = "spmd.tiling";
inline constexpr StringLiteral kWholeTypeAttr = "spmd.whole_type";
/// On a loop, a branch or a constraint in a manual region. There, each device
/// tests its own scalar.
inline constexpr StringLiteral kManualAttr = "spmd.manual";

/// One, unless the module is sharded.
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

/// Who takes part in a collective, and why.
struct Exchange {
  /// As for `CollectiveOp`.
  SmallVector<int64_t> devices;
  int64_t groupSize = 0;
  std::string reason;
};

Value createCollective(ImplicitLocOpBuilder &b, CollectiveKind kind,
                       Value source, const Exchange &exchange,
                       Reduction reduction = Reduction::None);

/// Cuts each dimension into `tiles`, which divide it, and stacks the tiles
/// along a new leading dimension. `unstackTiles` is the inverse.
Value stackTiles(ImplicitLocOpBuilder &b, Value whole, ArrayRef<int64_t> tiles);
Value unstackTiles(ImplicitLocOpBuilder &b, Value stack,
                   ArrayRef<int64_t> tiles);

/// What a scalar body does, if a collective can do the same. Otherwise `None`.
Reduction getReduction(Region &body);
Value createReduction(ImplicitLocOpBuilder &b, Reduction reduction, Value lhs,
                      Value rhs);

} // namespace weir::spmd
