//===- TileBuilder.cpp - Ops on the tile that one device holds ------------===//

#include "compiler/Spmd/TileBuilder.h"

namespace weir::spmd {
using namespace stablehlo;

Type TileBuilder::getPositionType(int64_t size) {
  // Sums and differences of a few positions must fit too.
  return llvm::isInt<30>(size) ? getI32Type() : getI64Type();
}

Expr TileBuilder::getScalar(Attribute element, Type type) {
  return {*this, ConstantOp::create(*this, DenseElementsAttr::get(
                                               getScalarType(type), element))};
}

Expr TileBuilder::lookUp(ArrayRef<Axis> axes, Type type,
                         function_ref<int64_t(int64_t)> values) {
  return {*this,
          createPerDevice(*this, type,
                          llvm::map_to_vector(mesh.getIndices(axes), values))};
}

Expr TileBuilder::getOffset(const Tile &tile, int64_t dim, Type type) {
  int64_t size =
      mesh.getTileSize(tile.whole.getDimSize(dim), tile.sharding[dim]);
  return lookUp(tile.sharding[dim], type, [&](int64_t i) { return i * size; });
}

Expr TileBuilder::getPositions(RankedTensorType type, int64_t dim,
                               ArrayRef<Axis> axes) {
  int64_t size = type.getDimSize(dim);
  Type index = getPositionType(size * mesh.countTiles(axes));
  Expr offset = lookUp(axes, index, [&](int64_t i) { return i * size; });
  Expr line = Expr::iota(*this, RankedTensorType::get(size, index), 0);
  return (line + offset.broadcast(size)).broadcast(type.getShape(), dim);
}

Expr TileBuilder::padAlong(Expr x, int64_t dim, int64_t low, int64_t high,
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

Expr TileBuilder::sliceAlong(Expr x, int64_t dim, Expr start, int64_t length) {
  if (length == x.shape()[dim])
    return x;
  SmallVector<Value> starts(x.rank(), Expr(0).like(start));
  Shape sizes(x.shape());
  starts[dim] = start;
  sizes[dim] = length;
  return x.make<DynamicSliceOp>(x.get(), starts, sizes);
}

Value TileBuilder::fillPadding(const Tile &tile, int64_t dim, Value filler) {
  int64_t size = tile.whole.getDimSize(dim);
  if (size % mesh.countTiles(tile.sharding[dim]) == 0)
    return tile.value;
  Expr x(*this, tile.value);
  return select(getPositions(x.type(), dim, tile.sharding[dim]) <
                    static_cast<double>(size),
                x, Expr(*this, filler).broadcast(x.shape()));
}

//===----------------------------------------------------------------------===//
// Resharding
//===----------------------------------------------------------------------===//

/// For each dimension, the axes that `fine` has beyond those of `coarse`.
static Sharding getExtraAxes(const Sharding &coarse, const Sharding &fine) {
  Sharding extra;
  for (auto [few, many] : llvm::zip_equal(coarse, fine))
    extra.emplace_back(many.begin() + std::min(few.size(), many.size()),
                       many.end());
  return extra;
}

/// Pads the dimensions that are about to be cut further, so that they divide.
Expr TileBuilder::padForCuts(const Tile &tile, const Sharding &to) {
  Expr x(*this, tile.value);
  Shape cuts = mesh.getTiles(getExtraAxes(tile.sharding, to));
  for (int64_t dim : llvm::seq(x.rank()))
    x = padAlong(x, dim, 0,
                 (cuts[dim] - x.shape()[dim] % cuts[dim]) % cuts[dim]);
  return x;
}

/// Drops the padding of the dimensions that have become whole.
Expr TileBuilder::dropExcess(Expr x, const Tile &tile, const Sharding &to) {
  RankedTensorType type = mesh.getTileType(tile.whole, to);
  for (int64_t dim : llvm::seq(x.rank()))
    x = x.slice(dim, 0, type.getDimSize(dim));
  return x;
}

Value TileBuilder::move(const Tile &tile, const Route::Move &move,
                        const Twine &reason) {
  Sharding gained = getExtraAxes(tile.sharding, move.to);
  Sharding lost = getExtraAxes(move.to, tile.sharding);
  if (move.kind == Route::Move::Permute) {
    // The axes that only the old sharding uses stand in for those that only the
    // new one does, so that no device is the source of two.
    Axes from = getUsedAxes(tile.sharding), to = getUsedAxes(move.to);
    Axes sources = from, destinations = to;
    for (Axis axis : to)
      if (!llvm::is_contained(from, axis))
        sources.push_back(axis);
    for (Axis axis : from)
      if (!llvm::is_contained(to, axis))
        destinations.push_back(axis);
    Exchange exchange = mesh.getGroups(sources, reason);
    Shape receivers = mesh.getGroups(destinations, "").devices;
    Shape senders = exchange.devices;
    for (auto [sender, receiver] : llvm::zip_equal(senders, receivers))
      exchange.devices[receiver] = sender;
    return createCollective(*this, CollectiveKind::Permute, tile.value,
                            exchange);
  }

  Expr x = padForCuts(tile, move.to);
  if (move.kind == Route::Move::Slice) {
    RankedTensorType type = mesh.getTileType(tile.whole, move.to);
    for (int64_t dim : llvm::seq(x.rank())) {
      int64_t size = type.getDimSize(dim);
      if (!gained[dim].empty())
        x = sliceAlong(x, dim,
                       lookUp(gained[dim], getPositionType(x.shape()[dim]),
                              [&](int64_t i) { return i * size; }),
                       size);
    }
    return x;
  }
  Exchange groups = mesh.getGroups(getUsedAxes(lost), reason);
  Value stack =
      move.kind == Route::Move::Gather
          ? createCollective(*this, CollectiveKind::AllGather, x, groups)
          : createCollective(*this, CollectiveKind::AllToAll,
                             stackTiles(*this, x, mesh.getTiles(gained)),
                             groups);
  return dropExcess({*this, unstackTiles(*this, stack, mesh.getTiles(lost))},
                    tile, move.to);
}

Tile TileBuilder::reshard(Tile tile, const Sharding &to, const Twine &reason) {
  if (tile.whole.getNumElements() == 0 && tile.sharding != to)
    return {Expr::full(*this, mesh.getTileType(tile.whole, to), 0), tile.whole,
            to};
  for (const Route::Move &next :
       Route::find(mesh, tile.whole, tile.sharding, to).moves) {
    tile.value = move(tile, next, reason);
    tile.sharding = next.to;
  }
  return tile;
}

Value TileBuilder::permute(Value tile, TilingAttr from, TilingAttr to,
                           const Twine &reason) {
  if (from.getTileOf() == to.getTileOf())
    return tile;
  DenseMap<int64_t, Shape> holders;
  for (int64_t device : llvm::reverse(llvm::seq(mesh.getDeviceCount())))
    holders[from.getTileOf()[device]].push_back(device);
  Exchange exchange{{}, mesh.getDeviceCount(), reason.str()};
  for (int64_t wanted : to.getTileOf())
    exchange.devices.push_back(holders[wanted].pop_back_val());
  return createCollective(*this, CollectiveKind::Permute, tile, exchange);
}

Tile TileBuilder::reduce(Tile partial, Axes axes, Reduction reduction,
                         const Sharding &wanted, const Twine &reason) {
  Sharding to = partial.sharding;
  for (auto [cuts, all, size] :
       llvm::zip_equal(to, wanted, partial.whole.getShape())) {
    if (!isPrefix(cuts, all))
      continue;
    Axes more = cuts;
    while (more.size() < all.size() &&
           llvm::is_contained(axes, all[more.size()]))
      more.push_back(all[more.size()]);
    if (nests(mesh, size, cuts, more) && nests(mesh, size, more, all))
      cuts = more;
  }
  if (to != partial.sharding) {
    Sharding gained = getExtraAxes(partial.sharding, to);
    Axes scattered = getUsedAxes(gained);
    partial.value = createCollective(
        *this, CollectiveKind::ReduceScatter,
        stackTiles(*this, padForCuts(partial, to), mesh.getTiles(gained)),
        mesh.getGroups(scattered, reason), reduction);
    partial.sharding = to;
    llvm::erase_if(
        axes, [&](Axis axis) { return llvm::is_contained(scattered, axis); });
  }
  llvm::sort(axes);
  if (!axes.empty())
    partial.value =
        createCollective(*this, CollectiveKind::AllReduce, partial.value,
                         mesh.getGroups(axes, reason), reduction);
  return partial;
}

//===----------------------------------------------------------------------===//
// Halos
//===----------------------------------------------------------------------===//

/// Tile `i` takes `length` elements from `starts[i]` on, which may overhang.
Expr TileBuilder::takeWindows(Expr x, int64_t dim, ArrayRef<Axis> axes,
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

Value TileBuilder::exchangeHalo(const Tile &tile, const Reach &reach,
                                const Halo &halo, Value filler,
                                const Twine &reason) {
  int64_t dim = reach.dim, gaps = reach.dilation - 1;
  ArrayRef<Axis> axes = tile.sharding[dim];
  int64_t count = mesh.countTiles(axes);
  Expr x = padAlong({*this, tile.value}, dim, 0, gaps, gaps, filler);
  Shape shape(x.shape());
  shape[dim] = halo.length;
  Value result;
  if (filler && halo.overhangs)
    result = Expr(*this, filler).broadcast(shape);

  // Puts each piece of a round in place. Tile `i` sent from `offsets[i]` on.
  auto place = [&](const Halo::Round &round, Expr received,
                   ArrayRef<int64_t> offsets) {
    Shape starts, begins(count), ends(count);
    for (auto [from, to, begin, end] : round) {
      int64_t start = halo.getStart(to);
      int64_t shift = start - from * halo.tileSize - offsets[from];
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
      int64_t offset = std::min(begin % halo.tileSize, halo.tileSize - length);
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
