//===- Mesh.h - One device mesh for all shardings of a module -------------===//
// Users name meshes, axes and sub-axes, or list devices. Here there is one
// mesh, whose axes have prime sizes: a user's axis or sub-axis is a run of
// these. A tensor is replicated along the axes that its sharding does not use.

#pragma once

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"

namespace weir::spmd {

/// An index into the mesh's axes.
using Axis = unsigned;
/// A list of axes, from major to minor.
using Axes = SmallVector<Axis, 4>;
/// The axes that shard each dimension of a tensor.
using Sharding = SmallVector<Axes, 4>;

inline bool isPrefix(ArrayRef<Axis> prefix, ArrayRef<Axis> axes) {
  return axes.take_front(prefix.size()) == prefix;
}
Axes getUsedAxes(ArrayRef<Axes> sharding);
inline bool usesAxis(ArrayRef<Axes> sharding, Axis axis) {
  return llvm::is_contained(getUsedAxes(sharding), axis);
}

class Mesh {
public:
  /// Finds the mesh on which the most tilings of `module` are shardings.
  static Mesh infer(ModuleOp module);

  int64_t getDeviceCount() const { return std::ssize(devices); }
  int64_t countShards(ArrayRef<Axis> axes) const;
  Shape getShardCounts(const Sharding &sharding) const;
  /// A dimension that does not divide evenly is padded at its end.
  int64_t getShardSize(int64_t size, ArrayRef<Axis> axes) const;
  RankedTensorType getShardType(RankedTensorType whole,
                                const Sharding &sharding) const;

  /// For each device, its row-major position along `axes`.
  Shape getIndices(ArrayRef<Axis> axes) const;
  /// The groups of devices that differ only along `axes`.
  Exchange getGroups(ArrayRef<Axis> axes, const Twine &reason) const;

  TilingAttr getTiling(const Sharding &sharding) const;
  /// A sharding with the shard counts of `tiling`. Its shards are on the same
  /// devices too, unless the module mixes device orders that no one mesh has.
  Sharding getSharding(TilingAttr tiling) const;
  bool expresses(TilingAttr tiling) const { return match(tiling).has_value(); }

private:
  Mesh(MLIRContext *context, ArrayRef<int64_t> sizes, Shape devices);
  std::optional<Sharding> match(TilingAttr tiling) const;

  MLIRContext *context;
  SmallVector<MeshAxis> axes;
  /// The device at each row-major position of the mesh.
  Shape devices;
  mutable DenseMap<TilingAttr, std::optional<Sharding>> matches;
};

} // namespace weir::spmd
