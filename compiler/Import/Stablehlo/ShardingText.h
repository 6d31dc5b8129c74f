//===- ShardingText.h - Shardy's and GSPMD's annotations, from their text -===//
// A function that fails has emitted an error.

#pragma once

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "llvm/ADT/StringMap.h"

namespace weir::importer {

struct NamedMesh {
  llvm::StringMap<spmd::MeshAxis> axes;
  /// The device at each row-major position of the mesh.
  SmallVector<int64_t> devices;
};

struct Annotation {
  /// Null if the annotation leaves the sharding to the compiler.
  spmd::TilingAttr tiling;
  /// The manual axes, as in `spmd::EnterOp`. Null outside a manual region.
  spmd::TilingAttr manual;
  /// At the boundary of a manual region, the groups of devices whose partial
  /// sums add up to the value outside. Empty unless a manual axis is unreduced.
  spmd::Exchange unreducedGroups;
};

/// The text of an opaque attribute or of a string, and empty for any other.
StringRef getText(Attribute attribute);

class ShardingReader {
public:
  /// For the module of `op`. Reads its number of devices, and each `sdy.mesh`,
  /// as in `mesh<["x"=2], device_ids=[1, 0]>`.
  static FailureOr<ShardingReader> of(Operation *op);

  /// `sharding<@mesh, [{"x"}, {?}]>`, or a list of such, one for each of
  /// `types`. `manualAxes` is empty, or as in `{"x"}`.
  FailureOr<SmallVector<Annotation>>
  readShardy(Location location, StringRef text, TypeRange types,
             StringRef manualAxes = "") const;

  /// `{devices=[2,1]<=[2]}`, or a tuple of such, one for each of `types`.
  FailureOr<SmallVector<Annotation>>
  readGspmd(Location location, StringRef text, TypeRange types) const;

  /// The groups of a collective, from
  /// `replica_group_mesh_axes<mesh = @mesh, axes = [...]>`.
  FailureOr<spmd::Exchange> readGroups(Location location, StringRef text) const;

  int64_t deviceCount;

private:
  explicit ShardingReader(int64_t deviceCount) : deviceCount(deviceCount) {}

  llvm::StringMap<NamedMesh> meshes;
};

// ReadShardings.cpp

/// The annotations of the operands and results of an `sdy.manual_computation`.
struct ManualEdges {
  SmallVector<Annotation> in, out;
};
FailureOr<ManualEdges> readManualEdges(Operation *op);

// ReadCollectives.cpp

/// Whether `op` is one of StableHLO's collectives, and the size of its groups.
bool isCollective(Operation *op);
FailureOr<int64_t> readGroupSize(Operation *op);

} // namespace weir::importer
