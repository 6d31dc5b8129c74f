//===- ShardBuilder.cpp - Ops on the shard that one device holds ----------===//

#include "compiler/Spmd/ShardBuilder.h"

namespace weir::spmd {
using namespace stablehlo;

Type ShardBuilder::getPositionType(int64_t size) {
  // Sums and differences of a few positions must fit too.
  return llvm::isInt<30>(size) ? getI32Type() : getI64Type();
}

Expr ShardBuilder::lookUp(ArrayRef<Axis> axes, Type type,
                          function_ref<int64_t(int64_t)> values) {
  return {*this,
          createPerDevice(*this, type,
                          llvm::map_to_vector(mesh.getIndices(axes), values))};
}

Expr ShardBuilder::getPositions(const Shard &shard, int64_t dim) {
  Blocks blocks = getBlocks(shard, dim);
  Type index = getPositionType(blocks.room * blocks.count);
  Expr own =
      getOffset(shard.sharding[dim], blocks.isFull() ? blocks.room : 1, index);
  Expr line = Expr::iota(*this, RankedTensorType::get(blocks.room, index), 0);
  own = own.broadcast(blocks.room);
  return (blocks.isFull() ? line + own : blocks.getPosition(own, line))
      .broadcast(mesh.getShardType(shard.whole, shard.sharding).getShape(),
                 dim);
}

Expr ShardBuilder::padAlong(Expr x, int64_t dim, int64_t low, int64_t high,
                            int64_t interior, Value filler) {
  if (low == 0 && high == 0 && interior == 0)
    return x;
  auto only = [&](int64_t amount) {
    Shape amounts(x.rank());
    amounts[dim] = amount;
    return amounts;
  };
  if (!filler)
    filler = Expr::full(*this, getScalarType(x.element()), 0);
  return x.make<PadOp>(x.get(), filler, only(low), only(high), only(interior));
}

Expr ShardBuilder::sliceAlong(Expr x, int64_t dim, Expr start, int64_t length) {
  if (length == x.shape()[dim])
    return x;
  SmallVector<Value> starts(x.rank(), Expr(0).like(start));
  Shape sizes(x.shape());
  starts[dim] = start;
  sizes[dim] = length;
  return x.make<DynamicSliceOp>(x.get(), starts, sizes);
}

Value ShardBuilder::fillPadding(const Shard &shard, int64_t dim, Value filler) {
  int64_t size = shard.whole.getDimSize(dim);
  if (size % mesh.countShards(shard.sharding[dim]) == 0)
    return shard.value;
  Expr x(*this, shard.value);
  return select(getPositions(shard, dim) < size, x,
                Expr(*this, filler).broadcast(x.shape()));
}

// Resharding

/// For each dimension, the axes that `fine` has beyond those of `coarse`.
static Sharding getExtraAxes(const Sharding &coarse, const Sharding &fine) {
  Sharding extra;
  for (auto [few, many] : llvm::zip_equal(coarse, fine))
    extra.emplace_back(many.begin() + std::min(few.size(), many.size()),
                       many.end());
  return extra;
}

static bool keepsSpare(const Shard &shard, int64_t dim) {
  return !shard.cuts[dim].covers(shard.needed[dim]);
}

Blocks ShardBuilder::getParts(const Shard &shard, int64_t dim,
                              const Sharding &coarse,
                              const Sharding &fine) const {
  Blocks parts = shard.cuts[dim].getBlocks(shard.whole.getDimSize(dim),
                                           mesh.countShards(fine[dim]));
  parts.count = mesh.countShards(getExtraAxes(coarse, fine)[dim]);
  return parts;
}

/// Pads the dimensions that `to` shards further, so that they divide evenly.
Expr ShardBuilder::padToDivide(const Shard &shard, const Sharding &to) {
  Expr x(*this, maskShard(shard, shard.needed));
  Shape counts = mesh.getShardCounts(getExtraAxes(shard.sharding, to));
  for (int64_t dim : llvm::seq(x.rank()))
    x = padAlong(x, dim, 0,
                 (counts[dim] - x.shape()[dim] % counts[dim]) % counts[dim]);
  return x;
}

Value ShardBuilder::stackParts(const Shard &shard, const Sharding &to) {
  Expr x = padToDivide(shard, to);
  for (int64_t dim : llvm::seq(x.rank()))
    x = reorder(x, dim, getParts(shard, dim, shard.sharding, to),
                /*intoBlocks=*/true, keepsSpare(shard, dim));
  return stackTiles(*this, x,
                    mesh.getShardCounts(getExtraAxes(shard.sharding, to)));
}

Value ShardBuilder::emitStep(const Shard &shard, const ReshardPlan::Step &step,
                             const Twine &reason) {
  Sharding gained = getExtraAxes(shard.sharding, step.to);
  Sharding lost = getExtraAxes(step.to, shard.sharding);
  if (step.kind == ReshardPlan::Step::Permute) {
    // The axes that only the old sharding uses stand in for those that only the
    // new one does, so that no device is the source of two.
    auto getGroups = [&](const Sharding &first, const Sharding &second) {
      SetVector<Axis> axes(llvm::from_range, getUsedAxes(first));
      axes.insert_range(getUsedAxes(second));
      return mesh.getGroups(axes.getArrayRef(), reason);
    };
    Exchange exchange = getGroups(shard.sharding, step.to);
    Shape senders = exchange.devices;
    Shape receivers = getGroups(step.to, shard.sharding).devices;
    for (auto [sender, receiver] : llvm::zip_equal(senders, receivers))
      exchange.devices[receiver] = sender;
    return createCollective(*this, CollectiveKind::Permute, shard.value,
                            exchange);
  }

  if (step.kind == ReshardPlan::Step::Slice) {
    Expr x = padToDivide(shard, step.to);
    for (auto [dim, axes] : llvm::enumerate(gained))
      if (!axes.empty())
        x = takeBlock(x, dim, getParts(shard, dim, shard.sharding, step.to),
                      axes, keepsSpare(shard, dim));
    return x;
  }
  bool gathers = step.kind == ReshardPlan::Step::AllGather;
  Value stack = createCollective(
      *this, gathers ? CollectiveKind::AllGather : CollectiveKind::AllToAll,
      gathers ? padToDivide(shard, step.to).get() : stackParts(shard, step.to),
      mesh.getGroups(getUsedAxes(lost), reason));
  Expr x(*this, unstackTiles(*this, stack, mesh.getShardCounts(lost)));
  // Drop the padding of the dimensions that are now whole.
  RankedTensorType type = mesh.getShardType(shard.whole, step.to);
  for (int64_t dim : llvm::seq(x.rank()))
    x = reorder(x, dim, getParts(shard, dim, step.to, shard.sharding),
                /*intoBlocks=*/false, keepsSpare(shard, dim))
            .slice(dim, 0, type.getDimSize(dim));
  return x;
}

bool ShardBuilder::hasCuts(const Shard &shard, const Cuts &cuts) const {
  return llvm::all_of(llvm::seq(shard.whole.getRank()), [&](int64_t dim) {
    Blocks own = getBlocks(shard, dim);
    return areEqual(
        own.tile,
        cuts[dim].getBlocks(shard.whole.getDimSize(dim), own.count).tile);
  });
}

Shard ShardBuilder::reshard(Shard shard, const Sharding &to, const Cuts &cuts,
                            const Twine &reason) {
  if (shard.whole.getNumElements() == 0 && shard.sharding != to)
    return {Expr::full(*this, mesh.getShardType(shard.whole, to), 0),
            shard.whole, to, cuts, shard.needed};
  // A dimension takes another cut by way of being whole.
  for (auto [dim, axes] : llvm::enumerate(to)) {
    Cuts changed = shard.cuts;
    changed[dim] = cuts[dim];
    if (axes.empty())
      continue;
    if (!hasCuts(shard, changed)) {
      Sharding gathered = shard.sharding;
      gathered[dim].clear();
      shard = reshard(shard, gathered, shard.cuts, reason);
    }
    shard.cuts = changed;
  }
  for (const ReshardPlan::Step &next :
       ReshardPlan::find(mesh, shard.whole, shard.sharding, to, shard.cuts)
           .steps) {
    shard.value = emitStep(shard, next, reason);
    shard.sharding = next.to;
  }
  return shard;
}

Value ShardBuilder::permute(Value shard, TilingAttr from, TilingAttr to,
                            const Twine &reason) {
  if (from.getTileOf() == to.getTileOf())
    return shard;
  DenseMap<int64_t, Shape> holders;
  for (int64_t device : llvm::reverse(llvm::seq(mesh.getDeviceCount())))
    holders[from.getTileOf()[device]].push_back(device);
  Exchange exchange{{}, mesh.getDeviceCount(), reason.str()};
  for (int64_t wanted : to.getTileOf())
    exchange.devices.push_back(holders[wanted].pop_back_val());
  return createCollective(*this, CollectiveKind::Permute, shard, exchange);
}

Shard ShardBuilder::reduce(Shard partial, Axes axes, Reduction reduction,
                           const Sharding &wanted, const Twine &reason) {
  Sharding to = partial.sharding;
  for (auto [current, target, size, cut] :
       llvm::zip_equal(to, wanted, partial.whole.getShape(), partial.cuts)) {
    if (!isPrefix(current, target))
      continue;
    Axes extended = current;
    while (extended.size() < target.size() &&
           llvm::is_contained(axes, target[extended.size()]))
      extended.push_back(target[extended.size()]);
    if (nests(mesh, size, cut, current, extended) &&
        nests(mesh, size, cut, extended, target))
      current = extended;
  }
  if (to != partial.sharding) {
    Axes scattered = getUsedAxes(getExtraAxes(partial.sharding, to));
    partial.value = createCollective(
        *this, CollectiveKind::ReduceScatter, stackParts(partial, to),
        mesh.getGroups(scattered, reason), reduction);
    partial.sharding = to;
    llvm::erase_if(
        axes, [&](Axis axis) { return llvm::is_contained(scattered, axis); });
  }
  llvm::sort(axes);
  if (!axes.empty())
    partial.value = createCollective(*this, CollectiveKind::AllReduce,
                                     maskShard(partial, partial.needed),
                                     mesh.getGroups(axes, reason), reduction);
  return partial;
}

// Halo exchange

/// Shard `i` takes `length` elements from `starts[i]` on, padded if need be.
Expr ShardBuilder::takeWindows(Expr x, int64_t dim, ArrayRef<Axis> axes,
                               ArrayRef<int64_t> starts, int64_t length) {
  auto [least, most] = std::ranges::minmax(starts);
  int64_t size = x.shape()[dim];
  int64_t low = std::max<int64_t>(-least, 0);
  x = x.slice(dim, least + low, std::min(most + length, size));
  x = padAlong(x, dim, low, std::max<int64_t>(most + length - size, 0));
  if (least == most)
    return x;
  return sliceAlong(x, dim,
                    lookUp(axes, getPositionType(x.shape()[dim]),
                           [&](int64_t i) { return starts[i] - least; }),
                    length);
}

Value ShardBuilder::exchangeHalo(const Shard &shard, const Stencil &stencil,
                                 const Halo &halo, Value filler,
                                 const Twine &reason) {
  int64_t dim = stencil.dim, gaps = stencil.dilation - 1;
  ArrayRef<Axis> axes = shard.sharding[dim];
  int64_t count = mesh.countShards(axes);
  Expr x = padAlong({*this, shard.value}, dim, 0, gaps, gaps, filler);
  Shape shape(x.shape());
  shape[dim] = halo.length;
  Value result;
  if (filler && halo.overhangs)
    result = Expr(*this, filler).broadcast(shape);

  // Merges a round's pieces into `result`. Shard `i` sent from `offsets[i]` on.
  auto place = [&](const Halo::Round &round, Expr received,
                   ArrayRef<int64_t> offsets) {
    Shape starts, begins(count), ends(count);
    for (auto [from, to, begin, end] : round) {
      int64_t start = halo.getStart(to);
      int64_t shift = start - from * halo.shardSize - offsets[from];
      starts.resize(count, shift);
      starts[to] = shift;
      begins[to] = begin - start;
      ends[to] = end - start;
    }
    Expr window = takeWindows(received, dim, axes, starts, halo.length);
    if (result) {
      Type type = getPositionType(halo.length);
      Expr at = Expr::iota(*this, RankedTensorType::get(halo.length, type), 0);
      auto bound = [&](ArrayRef<int64_t> values) {
        return lookUp(axes, type, [&](int64_t i) { return values[i]; })
            .broadcast(halo.length);
      };
      Expr inside = (at >= bound(begins)) & (at < bound(ends));
      window = select(inside.broadcast(shape, dim), window, {*this, result});
    }
    result = window;
  };

  if (!halo.own.empty())
    place(halo.own, x, Shape(count));
  Shape members = mesh.getGroups(axes, "").devices;
  for (const Halo::Round &round : halo.rounds) {
    int64_t length = Halo::getLongest(round);
    Shape offsets;
    Exchange exchange{Shape(members.size(), -1), count, reason.str()};
    for (auto [from, to, begin, end] : round) {
      int64_t offset =
          std::min(begin % halo.shardSize, halo.shardSize - length);
      offsets.resize(count, offset);
      offsets[from] = offset;
      for (size_t first = 0; first < members.size(); first += count)
        exchange.devices[members[first + to]] = members[first + from];
    }
    Value sent = takeWindows(x, dim, axes, offsets, length);
    place(round,
          {*this,
           createCollective(*this, CollectiveKind::Permute, sent, exchange)},
          offsets);
  }
  return result ? result : Expr::full(*this, x.type().clone(shape), 0);
}

} // namespace weir::spmd
