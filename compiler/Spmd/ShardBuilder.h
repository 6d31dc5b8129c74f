//===- ShardBuilder.h - Ops on the shard that one device holds ------------===//

#pragma once

#include "compiler/Spmd/Cuts.h"
#include "compiler/Spmd/Resharding.h"

namespace weir::spmd {

/// One device's part of a tensor. The padding of an uneven shard is undefined.
struct Shard {
  Value value;
  RankedTensorType whole;
  Sharding sharding;
  Cuts cuts;
  /// The part of the whole that resharding must keep.
  Extents needed;
};

class ShardBuilder : public ImplicitLocOpBuilder {
public:
  ShardBuilder(const Mesh &mesh, const CutAnalysis &analysis, Location location)
      : ImplicitLocOpBuilder(location, location.getContext()), mesh(mesh),
        analysis(analysis) {}

  Shard makeShard(Value local, Value whole, Sharding sharding,
                  Cuts cuts) const {
    return {local, typeOf(whole), std::move(sharding), std::move(cuts),
            analysis.getNeeded(whole)};
  }
  Blocks getBlocks(const Shard &shard, int64_t dim) const;
  /// Whether `shard` would hold the same elements under `cuts`.
  bool hasCuts(const Shard &shard, const Cuts &cuts) const;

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
  Expr getPositions(const Shard &shard, int64_t dim);
  /// Where each position along `dim` is in this device's shard. One that
  /// another device has gets an index outside the shard.
  Expr locate(const Shard &shard, int64_t dim, Expr position);

  Expr padAlong(Expr x, int64_t dim, int64_t low, int64_t high,
                int64_t interior = 0, Value filler = {});
  /// `length` elements from `start` on, which is clamped as in dynamic_slice.
  Expr sliceAlong(Expr x, int64_t dim, Expr start, int64_t length);
  /// Puts the scalar `filler` in the shard's padding along `dim`.
  Value fillPadding(const Shard &shard, int64_t dim, Value filler);
  /// This device's part of a `weir.mask` of the whole.
  Value maskShard(const Shard &shard, ArrayRef<Size> extents,
                  Value filler = {});

  Shard reshard(Shard shard, const Sharding &to, const Cuts &cuts,
                const Twine &reason);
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
  /// The same, where the shards' starts vary. `factor` is the stencil's, and
  /// `start` replaces its own. No spare position is read or given.
  Value exchangeEnds(const Shard &shard, const Stencil &stencil, Size start,
                     const Factor &factor, Value filler, const Twine &reason);

  const Mesh &mesh;

private:
  /// The blocks into which `fine` cuts a shard of `coarse`, along `dim`.
  Blocks getParts(const Shard &shard, int64_t dim, const Sharding &coarse,
                  const Sharding &fine) const;
  /// Moves the positions of `x` into the order of `blocks`, or back.
  Expr reorder(Expr x, int64_t dim, const Blocks &blocks, bool intoBlocks,
               bool keepsSpare);
  /// This device's one of `blocks`, which are along `axes`.
  Expr takeBlock(Expr x, int64_t dim, const Blocks &blocks, ArrayRef<Axis> axes,
                 bool keepsSpare);
  Expr padToDivide(const Shard &shard, const Sharding &to);
  /// The shards of `to` that lie in `shard`, along a new leading dimension.
  Value stackParts(const Shard &shard, const Sharding &to);
  Expr takeWindows(Expr x, int64_t dim, ArrayRef<Axis> axes,
                   ArrayRef<int64_t> starts, int64_t length);
  Value emitStep(const Shard &shard, const ReshardPlan::Step &step,
                 const Twine &reason);

  const CutAnalysis &analysis;
};

/// Creates the per-device form of `op`, whose `operands` are sharded as
/// `assignment` says. Combines any partial results, towards `wanted`.
SmallVector<Shard> emitLocalOp(ShardBuilder &b, Operation *op, const Rule &rule,
                               const Assignment &assignment,
                               SmallVector<Shard> operands,
                               const Sharding &wanted);

} // namespace weir::spmd
