//===- Resharding.cpp - Plans for resharding and for halo exchanges -------===//

#include "compiler/Spmd/Resharding.h"

#include <numeric>

namespace weir::spmd {

int64_t getShardBytes(const Mesh &mesh, RankedTensorType type,
                      const Sharding &sharding) {
  int64_t bytes = getElementBytes(type.getElementType());
  for (auto [size, axes] : llvm::zip_equal(type.getShape(), sharding))
    bytes *= mesh.getShardSize(size, axes);
  return bytes;
}

bool nests(const Mesh &mesh, int64_t size, Cut cut, ArrayRef<Axis> coarse,
           ArrayRef<Axis> fine) {
  if (coarse.empty() || !isPrefix(coarse, fine))
    return coarse.empty();
  Blocks few = cut.getBlocks(size, mesh.countShards(coarse));
  Blocks many = cut.getBlocks(size, mesh.countShards(fine));
  return few.room * few.count == many.room * many.count &&
         (!cut.varies() ||
          areEqual(few.tile * few.count, many.tile * many.count));
}

namespace {

using Step = ReshardPlan::Step;

/// Builds one plan, step by step, by one of two strategies.
class ReshardPlanner {
public:
  ReshardPlanner(const Mesh &mesh, RankedTensorType type, const Sharding &from,
                 const Sharding &to, const Cuts &cuts)
      : mesh(mesh), type(type), from(from), to(to), cuts(cuts), current(from) {}

  /// Moves each axis straight to its place, and all-gathers axes in the way.
  ReshardPlan planByAxes() && {
    while (current != to) {
      if (mesh.getShardCounts(current) == mesh.getShardCounts(to))
        addStep(Step::Permute, to);
      else if (!slice() && !allToAll())
        allGather();
    }
    return std::move(plan);
  }

  /// Reaches the right shard counts with any axes, and then permutes shards.
  std::optional<ReshardPlan> planByCounts() && {
    Sharding next = current;
    for (auto [dim, axes] : llvm::enumerate(next))
      for (Axis axis : llvm::concat<const Axis>(to[dim], getUsedAxes(to)))
        if (!usesAxis(next, axis) && lacks(next, dim, axis))
          axes.push_back(axis);
    if (next != current && !addStep(Step::Slice, next))
      return std::nullopt;

    for (auto [dim, target] : llvm::enumerate(next))
      for (auto [other, source] : llvm::enumerate(next)) {
        size_t end = target.size();
        while (other != dim && !source.empty() &&
               lacks(next, dim, source.back())) {
          int64_t count = mesh.countShards(source);
          int64_t spare = count / std::gcd(count, mesh.countShards(to[other]));
          if (spare % mesh.countShards(source.back()) != 0)
            break;
          target.insert(target.begin() + end, source.pop_back_val());
        }
        if (next != current && !addStep(Step::AllToAll, next))
          return std::nullopt;
      }

    // Shards are smallest before the all-gather, so permute them then.
    next = to;
    for (auto [axes, have] : llvm::zip(next, current))
      for (Axis axis :
           llvm::concat<const Axis>(std::as_const(have), getUsedAxes(from)))
        if (!usesAxis(next, axis) &&
            mesh.countShards(have) %
                    (mesh.countShards(axes) * mesh.countShards(axis)) ==
                0)
          axes.push_back(axis);
    if (mesh.getShardCounts(next) != mesh.getShardCounts(current))
      return std::nullopt;
    addStep(Step::Permute, next);
    if (current != to && !addStep(Step::AllGather, to))
      return std::nullopt;
    return std::move(plan);
  }

private:
  /// Whether slicing alone takes `dim` from `axes` to its final sharding.
  bool nestsInTarget(size_t dim, ArrayRef<Axis> axes) const {
    return nests(mesh, type.getDimSize(dim), cuts[dim], axes, to[dim]);
  }
  /// Whether `dim` has too few shards, by a multiple of the size of `axis`.
  bool lacks(const Sharding &sharding, size_t dim, Axis axis) const {
    int64_t wanted = mesh.countShards(to[dim]);
    int64_t missing =
        wanted / std::gcd(wanted, mesh.countShards(sharding[dim]));
    return missing % mesh.countShards(axis) == 0;
  }

  /// Adds a step, unless it would change nothing or the shards do not nest.
  bool addStep(Step::Kind kind, const Sharding &next) {
    if (next == current)
      return false;
    for (auto [size, cut, before, after] :
         llvm::zip(type.getShape(), cuts, current, next))
      if (kind != Step::Permute && !nests(mesh, size, cut, before, after) &&
          !nests(mesh, size, cut, after, before))
        return false;
    if (kind == Step::AllGather && !plan.steps.empty() &&
        plan.steps.back().kind == Step::AllGather)
      plan.linkBytes -= getShardBytes(mesh, type, plan.steps.pop_back_val().to);
    plan.steps.push_back({kind, current = next});
    if (kind != Step::Slice)
      plan.linkBytes += getShardBytes(mesh, type, current);
    return true;
  }

  bool slice() {
    Sharding next = current;
    for (auto [dim, axes] : llvm::enumerate(next)) {
      if (!nestsInTarget(dim, axes))
        continue;
      ArrayRef<Axis> wanted = to[dim];
      for (size_t end = axes.size();
           end < wanted.size() && !usesAxis(current, wanted[end]);)
        if (nestsInTarget(dim, wanted.take_front(++end)))
          axes = Axes(wanted.take_front(end));
    }
    return addStep(Step::Slice, next);
  }

  bool allToAll() {
    for (auto [dim, axes] : llvm::enumerate(current)) {
      if (!nestsInTarget(dim, axes) || axes == to[dim])
        continue;
      Sharding next = current;
      for (Axes &source : next) {
        auto *first = llvm::find(source, to[dim][axes.size()]);
        if (&source == &next[dim])
          continue;
        next[dim].append(first, source.end());
        source.erase(first, source.end());
      }
      if (nestsInTarget(dim, next[dim]) && addStep(Step::AllToAll, next))
        return true;
    }
    return false;
  }

  void allGather() {
    // Prefer an axis that `to` lacks: an all-to-all may move the others.
    std::optional<size_t> chosen;
    for (auto [dim, axes] : llvm::enumerate(current))
      if (!nestsInTarget(dim, axes) && (!chosen || !usesAxis(to, axes.back())))
        chosen = dim;
    Sharding next = current;
    do
      next[chosen.value_or(0)].pop_back();
    while (!addStep(Step::AllGather, next));
  }

  const Mesh &mesh;
  RankedTensorType type;
  const Sharding &from, &to;
  const Cuts &cuts;
  Sharding current;
  ReshardPlan plan;
};

} // namespace

ReshardPlan ReshardPlan::find(const Mesh &mesh, RankedTensorType type,
                              const Sharding &from, const Sharding &to,
                              const Cuts &cuts) {
  ReshardPlan direct = ReshardPlanner(mesh, type, from, to, cuts).planByAxes();
  if (direct.linkBytes == 0)
    return direct;
  std::optional<ReshardPlan> other =
      ReshardPlanner(mesh, type, from, to, cuts).planByCounts();
  return other && other->linkBytes < direct.linkBytes ? *other : direct;
}

int64_t Halo::getLongest(const Round &round) {
  int64_t longest = 0;
  for (const Piece &piece : round)
    longest = std::max(longest, piece.end - piece.begin);
  return longest;
}

std::optional<Halo> Halo::find(const Rule &rule, const Assignment &assignment,
                               const Stencil &stencil) {
  constexpr size_t kMaxRounds = 6;
  int64_t size = shapeOf(rule.values[stencil.operand])[stencil.dim];
  unsigned factor = rule.getFactor(stencil);
  int64_t resultSize = rule.factors[factor].size;
  int64_t shardCount = rule.mesh.countShards(assignment[factor]);
  int64_t rows = llvm::divideCeilSigned(resultSize, shardCount);
  int64_t end = (size - 1) * stencil.dilation + 1;
  Halo halo;
  halo.shardSize = llvm::divideCeilSigned(size, shardCount) * stencil.dilation;
  halo.start =
      stencil.start + std::min<int64_t>(0, (rows - 1) * stencil.stride);
  halo.step = rows * stencil.stride;
  halo.length = (rows - 1) * std::abs(stencil.stride) + stencil.extent;

  // For each round, what each shard sends.
  SmallVector<DenseMap<int64_t, std::pair<int64_t, int64_t>>> sent;
  for (int64_t shard = 0; shard * rows < resultSize; ++shard) {
    int64_t begin = halo.getStart(shard), limit = begin + halo.length;
    halo.overhangs |= begin < 0 || limit > end;
    for (begin = std::max<int64_t>(begin, 0); begin < std::min(limit, end);) {
      int64_t from = begin / halo.shardSize;
      Piece piece{from, shard, begin,
                  std::min({limit, end, (from + 1) * halo.shardSize})};
      begin = piece.end;
      if (from == shard) {
        halo.own.push_back(piece);
        continue;
      }
      std::pair range(piece.begin, piece.end);
      size_t round = 0;
      while (round < sent.size() &&
             (halo.rounds[round].back().to == shard ||
              sent[round].lookup_or(from, range) != range))
        ++round;
      if (round == kMaxRounds)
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
