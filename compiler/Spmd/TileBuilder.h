//===- TileBuilder.h - Ops on the tile that one device holds --------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Spmd/Routes.h"

namespace weir::spmd {

/// One device's part of a tensor. Its padding holds anything at all.
struct Tile {
  Value value;
  RankedTensorType whole;
  Sharding sharding;
};

class TileBuilder : public ImplicitLocOpBuilder {
public:
  TileBuilder(const Mesh &mesh, Location location)
      : ImplicitLocOpBuilder(location, location.getContext()), mesh(mesh) {}

  /// An integer type that holds positions up to about `size`.
  Type getPositionType(int64_t size);
  Expr getScalar(Attribute element, Type type);
  /// `values[i]`, on the devices at position `i` along `axes`.
  Expr lookUp(ArrayRef<Axis> axes, Type type,
              function_ref<int64_t(int64_t)> values);
  /// Where this device's tile starts along `dim`.
  Expr getOffset(const Tile &tile, int64_t dim, Type type);
  /// The position of each element of a tile of `type` along `dim`.
  Expr getPositions(RankedTensorType type, int64_t dim, ArrayRef<Axis> axes);

  Expr padAlong(Expr x, int64_t dim, int64_t low, int64_t high,
                int64_t interior = 0, Value filler = {});
  /// `length` elements from `start` on, which is clamped as in dynamic_slice.
  Expr sliceAlong(Expr x, int64_t dim, Expr start, int64_t length);
  /// Puts the scalar `filler` in the tile's padding along `dim`.
  Value fillPadding(const Tile &tile, int64_t dim, Value filler);

  Tile reshard(Tile tile, const Sharding &to, const Twine &reason);
  /// Moves whole tiles between two tilings with the same numbers of tiles.
  Value permute(Value tile, TilingAttr from, TilingAttr to,
                const Twine &reason);
  /// Combines partial results along `axes`. It scatters them where that brings
  /// the sharding nearer to `wanted`.
  Tile reduce(Tile partial, Axes axes, Reduction reduction,
              const Sharding &wanted, const Twine &reason);
  /// The elements that this device's part of a result reads along one
  /// dimension. Those outside the tensor are `filler`, or anything if that is
  /// null.
  Value exchangeHalo(const Tile &tile, const Reach &reach, const Halo &halo,
                     Value filler, const Twine &reason);

  const Mesh &mesh;

private:
  Expr padForCuts(const Tile &tile, const Sharding &to);
  Expr dropExcess(Expr x, const Tile &tile, const Sharding &to);
  Expr takeWindows(Expr x, int64_t dim, ArrayRef<Axis> axes,
                   ArrayRef<int64_t> starts, int64_t length);
  Value move(const Tile &tile, const Route::Move &move, const Twine &reason);
};

} // namespace weir::spmd
