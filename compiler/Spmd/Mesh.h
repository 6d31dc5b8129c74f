//===- Mesh.h - The one form in which the compiler sees shardings ---------===//
// Users name meshes, axes and sub-axes, or list devices. Here there is one
// mesh, whose axes have prime sizes: a user's axis is a run of these, and so is
// any part of it. An axis that a tensor does not use holds copies.

#pragma once

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"

namespace weir::spmd {

/// An index into the mesh's axes.
using Axis = unsigned;
/// Major first.
using Axes = SmallVector<Axis, 4>;
/// The axes that cut each dimension of a tensor.
using Sharding = SmallVector<Axes, 4>;

inline bool isPrefix(ArrayRef<Axis> prefix, ArrayRef<Axis> axes) {
  return axes.take_front(prefix.size()) == prefix;
}
Axes getUsedAxes(ArrayRef<Axes> sharding);

class Mesh {
public:
  /// The mesh that expresses the most of a module's tilings.
  static Mesh infer(ModuleOp module);

  int64_t getDeviceCount() const { return std::ssize(devices); }
  int64_t countTiles(ArrayRef<Axis> axes) const;
  Shape getTiles(const Sharding &sharding) const;
  /// A dimension that does not divide evenly is padded at its end.
  int64_t getTileSize(int64_t size, ArrayRef<Axis> axes) const;
  RankedTensorType getTileType(RankedTensorType whole,
                               const Sharding &sharding) const;

  /// For each device, its row-major position along `axes`.
  Shape getIndices(ArrayRef<Axis> axes) const;
  /// The groups of devices that differ only along `axes`.
  Exchange getGroups(ArrayRef<Axis> axes, const Twine &reason) const;

  TilingAttr getTiling(const Sharding &sharding) const;
  /// Has the tiles of `tiling`. It has them on the same devices, too, unless
  /// the module mixes orders of devices that no one mesh expresses.
  Sharding getSharding(TilingAttr tiling) const;
  bool expresses(TilingAttr tiling) const { return match(tiling).has_value(); }

private:
  Mesh(MLIRContext *context, ArrayRef<int64_t> sizes, Shape devices);
  std::optional<Sharding> match(TilingAttr tiling) const;

  MLIRContext *context;
  SmallVector<MeshAxis> axes;
  /// The device at each position.
  Shape devices;
  mutable DenseMap<TilingAttr, std::optional<Sharding>> matches;
};

} // namespace weir::spmd
