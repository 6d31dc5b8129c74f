//===- ShardBuilder.h - Ops on the shard that one device holds ------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Spmd/Resharding.h"

namespace weir::spmd {

/// One device's part of a tensor. The padding of an uneven shard is undefined.
struct Shard {
  Value value;
  RankedTensorType whole;
  Sharding sharding;
};

class ShardBuilder : public ImplicitLocOpBuilder {
public:
  ShardBuilder(const Mesh &mesh, Location location)
      : ImplicitLocOpBuilder(location, location.getContext()), mesh(mesh) {}

  /// An integer type that holds positions up to about `size`.
  Type getPositionType(int64_t size);
  /// A scalar that is `values(i)` on the devices at position `i` along `axes`.
  Expr lookUp(ArrayRef<Axis> axes, Type type,
              function_ref<int64_t(int64_t)> values);
  /// Where this device's shard starts, among shards of `size` along `axes`.
  Expr getOffset(ArrayRef<Axis> axes, int64_t size, Type type) {
    return lookUp(axes, type, [&](int64_t i) { return i * size; });
  }
  /// For each element of a shard, its position in the whole tensor along `dim`.
  Expr getPositions(RankedTensorType type, int64_t dim, ArrayRef<Axis> axes);

  Expr padAlong(Expr x, int64_t dim, int64_t low, int64_t high,
                int64_t interior = 0, Value filler = {});
  /// `length` elements from `start` on, which is clamped as in dynamic_slice.
  Expr sliceAlong(Expr x, int64_t dim, Expr start, int64_t length);
  /// Puts the scalar `filler` in the shard's padding along `dim`.
  Value fillPadding(const Shard &shard, int64_t dim, Value filler);

  Shard reshard(Shard shard, const Sharding &to, const Twine &reason);
  /// Moves whole shards between two tilings with the same shard counts.
  Value permute(Value shard, TilingAttr from, TilingAttr to,
                const Twine &reason);
  /// Combines partial results along `axes`: by a reduce-scatter where that
  /// brings the sharding nearer to `wanted`, and otherwise by an all-reduce.
  Shard reduce(Shard partial, Axes axes, Reduction reduction,
               const Sharding &wanted, const Twine &reason);
  /// Gives the elements that this device's shard of a result reads along one
  /// dimension. Elements outside the tensor are `filler`, or undefined if that
  /// is null.
  Value exchangeHalo(const Shard &shard, const Stencil &stencil,
                     const Halo &halo, Value filler, const Twine &reason);

  const Mesh &mesh;

private:
  Expr padToDivide(const Shard &shard, const Sharding &to);
  Expr takeWindows(Expr x, int64_t dim, ArrayRef<Axis> axes,
                   ArrayRef<int64_t> starts, int64_t length);
  Value emitStep(const Shard &shard, const ReshardPlan::Step &step,
                 const Twine &reason);
};

/// Creates the per-device form of `op`, whose `operands` are sharded as
/// `assignment` says. Combines any partial results, towards `wanted`.
SmallVector<Shard> emitLocalOp(ShardBuilder &b, Operation *op, const Rule &rule,
                               const Assignment &assignment,
                               SmallVector<Shard> operands,
                               const Sharding &wanted);

} // namespace weir::spmd
