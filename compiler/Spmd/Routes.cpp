//===- Routes.cpp - Cheap ways from the tiles at hand to those needed -----===//

#include "compiler/Spmd/Routes.h"

#include <numeric>

namespace weir::spmd {

int64_t getTileBytes(const Mesh &mesh, RankedTensorType type,
                     const Sharding &sharding) {
  int64_t bytes = getElementBytes(type.getElementType());
  for (auto [size, axes] : llvm::zip_equal(type.getShape(), sharding))
    bytes *= mesh.getTileSize(size, axes);
  return bytes;
}

bool nests(const Mesh &mesh, int64_t size, ArrayRef<Axis> coarse,
           ArrayRef<Axis> fine) {
  return isPrefix(coarse, fine) &&
         (coarse.empty() ||
          mesh.getTileSize(size, coarse) * mesh.countTiles(coarse) ==
              mesh.getTileSize(size, fine) * mesh.countTiles(fine));
}

namespace {

using Move = Route::Move;

/// One attempt at a route.
class Traveller {
public:
  Traveller(const Mesh &mesh, RankedTensorType type, const Sharding &from,
            const Sharding &to)
      : mesh(mesh), type(type), from(from), to(to), now(from) {}

  /// Takes each axis straight to its place, and gathers what is in the way.
  Route followAxes() &&;
  /// Gets the right number of tiles with any axes, and then permutes them.
  std::optional<Route> followCounts() &&;

private:
  bool isOnTheWay(size_t dim, ArrayRef<Axis> axes) const {
    return nests(mesh, type.getDimSize(dim), axes, to[dim]);
  }
  bool isFree(Axis axis) const {
    return !llvm::is_contained(getUsedAxes(now), axis);
  }
  /// Whether `dim` has too few tiles, by a factor that includes this axis.
  bool lacks(const Sharding &sharding, size_t dim, Axis axis) const {
    int64_t wanted = mesh.countTiles(to[dim]);
    int64_t missing = wanted / std::gcd(wanted, mesh.countTiles(sharding[dim]));
    return missing % mesh.countTiles(axis) == 0;
  }

  /// False, with nothing done, if there is nothing to do or tiles do not nest.
  bool move(Move::Kind kind, const Sharding &next);
  bool slice();
  bool handOver();
  void gather();

  const Mesh &mesh;
  RankedTensorType type;
  const Sharding &from, &to;
  Sharding now;
  Route route;
};

bool Traveller::move(Move::Kind kind, const Sharding &next) {
  if (next == now)
    return false;
  for (auto [size, before, after] : llvm::zip(type.getShape(), now, next))
    if (kind != Move::Permute && !nests(mesh, size, before, after) &&
        !nests(mesh, size, after, before))
      return false;
  if (kind == Move::Gather && !route.moves.empty() &&
      route.moves.back().kind == Move::Gather)
    route.cost -= getTileBytes(mesh, type, route.moves.pop_back_val().to);
  route.moves.push_back({kind, now = next});
  if (kind != Move::Slice)
    route.cost += getTileBytes(mesh, type, now);
  return true;
}

bool Traveller::slice() {
  Sharding next = now;
  for (auto [dim, axes] : llvm::enumerate(next)) {
    if (!isOnTheWay(dim, axes))
      continue;
    ArrayRef<Axis> wanted = to[dim];
    for (size_t end = axes.size(); end < wanted.size() && isFree(wanted[end]);)
      if (isOnTheWay(dim, wanted.take_front(++end)))
        axes = Axes(wanted.take_front(end));
  }
  return move(Move::Slice, next);
}

bool Traveller::handOver() {
  for (auto [dim, axes] : llvm::enumerate(now)) {
    if (!isOnTheWay(dim, axes) || axes == to[dim])
      continue;
    Sharding next = now;
    for (Axes &giver : next) {
      auto *first = llvm::find(giver, to[dim][axes.size()]);
      if (&giver == &next[dim])
        continue;
      next[dim].append(first, giver.end());
      giver.erase(first, giver.end());
    }
    if (isOnTheWay(dim, next[dim]) && move(Move::AllToAll, next))
      return true;
  }
  return false;
}

void Traveller::gather() {
  // An axis that is needed elsewhere may yet be handed over.
  std::optional<size_t> chosen;
  for (auto [dim, axes] : llvm::enumerate(now))
    if (!isOnTheWay(dim, axes) &&
        (!chosen || !llvm::is_contained(getUsedAxes(to), axes.back())))
      chosen = dim;
  Sharding next = now;
  do
    next[chosen.value_or(0)].pop_back();
  while (!move(Move::Gather, next));
}

Route Traveller::followAxes() && {
  while (now != to) {
    if (mesh.getTiles(now) == mesh.getTiles(to))
      move(Move::Permute, to);
    else if (!slice() && !handOver())
      gather();
  }
  return std::move(route);
}

std::optional<Route> Traveller::followCounts() && {
  Sharding next = now;
  for (auto [dim, axes] : llvm::enumerate(next))
    for (Axis axis : llvm::concat<const Axis>(to[dim], getUsedAxes(to)))
      if (!llvm::is_contained(getUsedAxes(next), axis) &&
          lacks(next, dim, axis))
        axes.push_back(axis);
  if (next != now && !move(Move::Slice, next))
    return std::nullopt;

  for (auto [dim, taker] : llvm::enumerate(next))
    for (auto [other, giver] : llvm::enumerate(next)) {
      size_t end = taker.size();
      while (other != dim && !giver.empty() && lacks(next, dim, giver.back())) {
        int64_t tiles = mesh.countTiles(giver);
        int64_t spare = tiles / std::gcd(tiles, mesh.countTiles(to[other]));
        if (spare % mesh.countTiles(giver.back()) != 0)
          break;
        taker.insert(taker.begin() + end, giver.pop_back_val());
      }
      if (next != now && !move(Move::AllToAll, next))
        return std::nullopt;
    }

  // Tiles are smallest before the gather, so that is when to permute them.
  next = to;
  for (auto [axes, have] : llvm::zip(next, now))
    for (Axis axis :
         llvm::concat<const Axis>(std::as_const(have), getUsedAxes(from)))
      if (!llvm::is_contained(getUsedAxes(next), axis) &&
          mesh.countTiles(have) %
                  (mesh.countTiles(axes) * mesh.countTiles(axis)) ==
              0)
        axes.push_back(axis);
  if (mesh.getTiles(next) != mesh.getTiles(now))
    return std::nullopt;
  move(Move::Permute, next);
  if (now != to && !move(Move::Gather, to))
    return std::nullopt;
  return std::move(route);
}

} // namespace

Route Route::find(const Mesh &mesh, RankedTensorType type, const Sharding &from,
                  const Sharding &to) {
  Route direct = Traveller(mesh, type, from, to).followAxes();
  if (direct.cost == 0)
    return direct;
  std::optional<Route> other = Traveller(mesh, type, from, to).followCounts();
  return other && other->cost < direct.cost ? *other : direct;
}

int64_t Halo::getLongest(const Round &round) {
  int64_t longest = 0;
  for (const Piece &piece : round)
    longest = std::max(longest, piece.end - piece.begin);
  return longest;
}

std::optional<Halo> Halo::find(const Reach &reach, int64_t size,
                               int64_t resultSize, int64_t tileCount) {
  constexpr size_t kMostRounds = 6;
  int64_t rows = llvm::divideCeilSigned(resultSize, tileCount);
  int64_t end = (size - 1) * reach.dilation + 1;
  Halo halo;
  halo.tileSize = llvm::divideCeilSigned(size, tileCount) * reach.dilation;
  halo.start = reach.start + std::min<int64_t>(0, (rows - 1) * reach.stride);
  halo.step = rows * reach.stride;
  halo.length = (rows - 1) * std::abs(reach.stride) + reach.extent;

  // For each round, what each tile sends.
  SmallVector<DenseMap<int64_t, std::pair<int64_t, int64_t>>> sent;
  for (int64_t tile = 0; tile * rows < resultSize; ++tile) {
    int64_t begin = halo.getStart(tile), limit = begin + halo.length;
    halo.overhangs |= begin < 0 || limit > end;
    for (begin = std::max<int64_t>(begin, 0); begin < std::min(limit, end);) {
      int64_t from = begin / halo.tileSize;
      Piece piece{from, tile, begin,
                  std::min({limit, end, (from + 1) * halo.tileSize})};
      begin = piece.end;
      if (from == tile) {
        halo.own.push_back(piece);
        continue;
      }
      std::pair range(piece.begin, piece.end);
      size_t round = 0;
      while (round < sent.size() &&
             (halo.rounds[round].back().to == tile ||
              sent[round].lookup_or(from, range) != range))
        ++round;
      if (round == kMostRounds)
        return std::nullopt;
      sent.resize(std::max(sent.size(), round + 1));
      halo.rounds.resize(sent.size());
      sent[round][from] = range;
      halo.rounds[round].push_back(piece);
    }
  }
  return halo;
}

} // namespace weir::spmd
