//===- VaryingShards.cpp - Ops on shards whose starts vary ----------------===//
// Every size here is the same on all devices, so the members of a collective
// always agree on how much to move. `Cut` explains the order of positions.

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Spmd/ShardBuilder.h"

namespace weir::spmd {
using namespace stablehlo;
namespace {

Shape with(ArrayRef<int64_t> shape, int64_t dim, int64_t size) {
  Shape result(shape);
  result[dim] = size;
  return result;
}

/// `size` in every element of a tensor with the type of `like`.
Expr splat(Size size, Expr like) {
  if (size.isConstant())
    return Expr(static_cast<double>(size.getConstant())).like(like);
  return like
      .make<SizeOp>(getScalarType(like.element()),
                    size.toAttribute(like.builder().getContext()))
      .broadcast(like.shape());
}

Expr maskAlong(Expr x, int64_t dim, Size extent, Value filler = {}) {
  Extents extents = getWhole(x.shape());
  extents[dim] = extent;
  return {x.builder(), mask(x.builder(), x, extents, filler)};
}

Expr shift(Expr x, int64_t dim, Expr start, int64_t length) {
  return x.make<ShiftOp>(x.type().clone(with(x.shape(), dim, length)), x.get(),
                         start.get(), dim);
}

Expr take(Expr x, int64_t dim, Expr indices) {
  auto dims = GatherDimensionNumbersAttr::get(x.builder().getContext(),
                                              getOtherDims(x.rank(), dim), dim,
                                              {}, {}, dim, 1);
  return x.make<GatherOp>(
      x.type().clone(with(x.shape(), dim, indices.shape()[0])), x.get(),
      indices.get(), dims, with(x.shape(), dim, 1), false);
}

} // namespace

Expr Blocks::getPosition(Expr block, Expr offset) const {
  return offset + select(offset < splat(tile, offset),
                         block * splat(tile, offset),
                         block * splat(room - tile, offset) +
                             splat((count - 1) * tile, offset));
}

std::pair<Expr, Expr> Blocks::getPlace(Expr position) const {
  Expr spare = position - splat(count * tile, position), isLive = spare < 0;
  Expr rest = select(isLive, position, spare);
  Expr length = select(isLive, splat(max(tile, 1), position),
                       splat(max(room - tile, 1), position));
  Expr block = rest / length;
  return {block,
          rest - block * length + select(isLive, 0, splat(tile, position))};
}

Blocks ShardBuilder::getBlocks(const Shard &shard, int64_t dim) const {
  return shard.cuts[dim].getBlocks(shard.whole.getDimSize(dim),
                                   mesh.countShards(shard.sharding[dim]));
}

Expr ShardBuilder::locate(const Shard &shard, int64_t dim, Expr position) {
  Blocks blocks = getBlocks(shard, dim);
  auto getOwn = [&](int64_t size) {
    return getOffset(shard.sharding[dim], size, position.element())
        .broadcast(position.shape());
  };
  if (blocks.isFull())
    return position - getOwn(blocks.room);
  auto [block, offset] = blocks.getPlace(position);
  return select(block == getOwn(1), offset, -1);
}

Value ShardBuilder::maskShard(const Shard &shard, ArrayRef<Size> extents,
                              Value filler) {
  Expr x(*this, shard.value);
  Extents local = getWhole(x.shape());
  for (auto [dim, extent, cut] : llvm::enumerate(extents, shard.cuts)) {
    if (extent == Size(shard.whole.getDimSize(dim)))
      continue;
    Blocks blocks = getBlocks(shard, dim);
    if (blocks.count > 1 && cut.varies() && extent == cut.getExtent())
      local[dim] = blocks.tile;
    else if (blocks.count == 1 || cut.covers(extent))
      local[dim] = min(extent, blocks.tile);
    // Unless the extent divides evenly, the last shards end sooner.
    if (filler && !areEqual(local[dim] * blocks.count, extent)) {
      Expr positions = getPositions(shard, dim);
      x = select(positions < splat(extent, positions), x,
                 Expr(*this, filler).broadcast(x.shape()));
    }
  }
  return mask(*this, x, local, filler);
}

Expr ShardBuilder::reorder(Expr x, int64_t dim, const Blocks &blocks,
                           bool intoBlocks, bool keepsSpare) {
  if (blocks.isFull() || blocks.count == 1)
    return x;
  Shape flat(x.shape()), apart = with(flat, dim, blocks.room);
  apart.insert(apart.begin() + dim, blocks.count);
  if (!keepsSpare) {
    ArrayAttr merged = toAttribute(getContext(), blocks.count * blocks.tile);
    ArrayAttr split = toAttribute(getContext(), {blocks.count, blocks.tile});
    return intoBlocks ? x.make<RegroupOp>(x.type().clone(apart), x.get(), dim,
                                          merged, split)
                            .reshape(flat)
                      : x.make<RegroupOp>(x.type(), x.reshape(apart).get(), dim,
                                          split, merged);
  }
  Expr at = Expr::iota(
      *this, RankedTensorType::get(flat[dim], getPositionType(flat[dim])), 0);
  if (intoBlocks) {
    Expr block = at / blocks.room;
    return take(x, dim, blocks.getPosition(block, at - block * blocks.room));
  }
  auto [block, offset] = blocks.getPlace(at);
  return take(x, dim, block * blocks.room + offset);
}

Expr ShardBuilder::takeBlock(Expr x, int64_t dim, const Blocks &blocks,
                             ArrayRef<Axis> axes, bool keepsSpare) {
  Type type = getPositionType(blocks.count * blocks.room);
  if (blocks.isFull() || keepsSpare)
    return sliceAlong(reorder(x, dim, blocks, true, keepsSpare), dim,
                      getOffset(axes, blocks.room, type), blocks.room);
  Expr block = getOffset(axes, 1, type);
  return shift(maskAlong(x, dim, blocks.count * blocks.tile), dim,
               block * splat(blocks.tile, block), blocks.room);
}

/// Which device has a neighbouring element depends on the call, since a shard
/// may be shorter than the halo. But that element is always near one end of its
/// shard, so all devices gather the ends of all shards.
Value ShardBuilder::exchangeEnds(const Shard &shard, const Stencil &stencil,
                                 Size start, const Factor &factor, Value filler,
                                 const Twine &reason) {
  int64_t dim = stencil.dim, gaps = stencil.dilation - 1;
  ArrayRef<Axis> axes = shard.sharding[dim];
  int64_t count = mesh.countShards(axes);
  Blocks to = factor.cut.getBlocks(factor.size, count);
  Size tile = getBlocks(shard, dim).tile * stencil.dilation;
  Expr x = maskAlong(padAlong({*this, shard.value}, dim, 0, gaps, gaps, filler),
                     dim, tile);
  Size step = to.tile * stencil.stride;
  Size span = max(step - stencil.stride + stencil.extent, 0);
  int64_t room = x.shape()[dim];
  int64_t length = (to.room - 1) * stencil.stride + stencil.extent;

  // How far any device reads into the shards after its own, and before it.
  auto getReach = [&](Size first, Size drift) {
    return std::clamp<int64_t>(
        std::max(first.getMax(), (first + drift * (count - 2)).getMax()), 0,
        room);
  };
  int64_t heads = getReach(start + span - tile, step - tile);
  int64_t tails = getReach(tile - step - start, tile - step);
  // A short result may read only the first positions.
  int64_t reach =
      start.getMax() + (factor.size - 1) * stencil.stride + stencil.extent;
  if (int64_t all = std::clamp<int64_t>(reach, 0, room); all <= heads + tails)
    std::tie(heads, tails) = std::pair(all, 0);

  Type type = getPositionType(count * std::max(room, length));
  Expr block = getOffset(axes, 1, type);
  Expr first = splat(start, block) + block * splat(step, block);
  Expr result = shift(x, dim, first - block * splat(tile, block), length);
  Expr at = Expr::iota(*this, RankedTensorType::get(length, type), 0) +
            first.broadcast(length);
  if (heads + tails > 0) {
    Expr ends = x.slice(dim, 0, heads);
    if (tails > 0) {
      Expr last = shift(x, dim, splat(tile - tails, block), tails);
      ends = heads > 0 ? concatenate({ends, last}, dim) : last;
    }
    Expr stack(*this, createCollective(*this, CollectiveKind::AllGather, ends,
                                       mesh.getGroups(axes, reason)));
    if (tails == 0)
      stack = maskAlong(stack, dim + 1, min(tile, heads));
    Expr all(*this,
             unstackTiles(*this, stack, with(Shape(x.rank(), 1), dim, count)));
    Expr owner = at / splat(max(tile, 1), at);
    Expr offset = at - owner * splat(tile, at);
    offset = select(offset < heads, offset,
                    offset + splat(heads + tails - tile, at));
    result = select(
        (owner == block.broadcast(length)).broadcast(result.shape(), dim),
        result, take(all, dim, owner * (heads + tails) + offset));
  }
  if (!filler)
    return result;
  Size end = min(tile * count,
                 (shard.whole.getDimSize(dim) - 1) * stencil.dilation + 1);
  Expr isInside = (at >= 0) & (at < splat(end, at));
  return maskAlong(select(isInside.broadcast(result.shape(), dim), result,
                          Expr(*this, filler).broadcast(result.shape())),
                   dim, span, filler);
}

} // namespace weir::spmd
