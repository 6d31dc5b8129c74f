//===- Team.cpp - Threads that share one reduction ------------------------===//

#include "compiler/Codegen/Gpu/Team.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <bit>

namespace weir::codegen::gpu {
namespace {

/// With fewer steps than this each, members spend longer on combining.
constexpr int64_t kFewestSteps = 4;
/// This many neighbouring threads read whole sectors of memory.
constexpr int64_t kFewestNeighbours = 8;
/// The largest subgroup of any GPU.
constexpr int64_t kFewestThreads = 128;

int64_t floorToPowerOfTwo(int64_t value) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(value, 1));
}

int64_t chooseSize(int64_t items, int64_t steps, Team::Neighbours neighbours) {
  int64_t most = kWorkgroupThreads, least = 1;
  if (neighbours == Team::Neighbours::Steps)
    least = std::min(floorToPowerOfTwo(steps / 2), kFewestNeighbours);
  else
    most /= std::min<int64_t>(llvm::PowerOf2Ceil(items), kFewestNeighbours);
  int64_t wanted =
      std::max(2 * kEnoughThreads / items, steps / kWorkgroupThreads);
  return std::clamp(floorToPowerOfTwo(std::min(steps / kFewestSteps, wanted)),
                    least, most);
}

Expr log2(const Expr &powerOfTwo) {
  return 31 - emit<math::CountLeadingZerosOp>(powerOfTwo);
}

Exprs wrap(GpuBuilder &b, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value x) { return Expr(b, x); });
}

Values unwrap(const Exprs &exprs) {
  return llvm::map_to_vector<2>(exprs, [](const Expr &x) { return x.value(); });
}

} // namespace

Team::Team(GpuBuilder &b, int64_t items, int64_t steps, Neighbours neighbours)
    : b(b), steps(steps), size(chooseSize(items, steps, neighbours)),
      threads(items * size <= kFewestThreads ? kFewestThreads
                                             : kWorkgroupThreads),
      neighbours(neighbours), thread(b.getThread(threads)) {
  int64_t teams = threads / size;
  Index team;
  if (neighbours == Neighbours::Steps)
    std::tie(team, member) = thread.divide(size);
  else
    std::tie(member, team) = thread.divide(teams);
  team = team + b.getWorkgroup(llvm::divideCeilSigned(items, teams))[0] * teams;
  isActive = b.isInside(team, items);
  item = b.limit(team, items);
}

Values Team::fold(ValueRange inits, KernelBuilder::Step step, bool inOrder) {
  int64_t share = llvm::divideCeilSigned(steps, size);
  auto takeTurn = [&](const Index &turn, ValueRange values) -> Values {
    Index at = inOrder ? member * share + turn : turn * size + member;
    Value inside = b.isInside(at, steps);
    if (!inside)
      return step(at, values);
    return b.choose(
        inside, [&] { return step(b.toIndex(b.toExpr(at), steps), values); },
        [&] { return Values(values); });
  };
  auto takeShare = [&] { return b.fold(share, inits, takeTurn); };
  return isActive ? b.choose(isActive, takeShare, [&] { return Values(inits); })
                  : takeShare();
}

void Team::lead(function_ref<void()> body) {
  b.when(b.both(isActive, b.isInside(member, 1)), body);
}

SmallVector<Buffer> Team::getSlots(ValueRange values) {
  SmallVector<Buffer> slots;
  bool isReused = false;
  for (auto [index, value] : llvm::enumerate(values)) {
    auto [entry, isNew] = slotBuffers.try_emplace({value.getType(), index});
    if (isNew)
      entry->second = b.allocateShared(GpuBuilder::getWordType(value.getType()),
                                       threads * getLanes(value));
    isReused |= !isNew;
    slots.push_back(entry->second);
  }
  // Some threads may still be reading what the slots held.
  if (isReused)
    b.barrier();
  return slots;
}

void Team::write(ArrayRef<Buffer> slots, const Index &slot, ValueRange values) {
  for (auto [buffer, value] : llvm::zip_equal(slots, values))
    b.storeWord(buffer, slot * getLanes(value) + b.lane(getLanes(value)),
                value);
}

Values Team::read(ArrayRef<Buffer> slots, const Index &slot, ValueRange like) {
  Values values;
  for (auto [buffer, value] : llvm::zip_equal(slots, like))
    values.push_back(
        b.loadWord(buffer, slot * getLanes(value) + b.lane(getLanes(value)),
                   value.getType()));
  return values;
}

/// Combines the values of each `count` neighbours, and gives all the result.
Values Team::combineInSubgroup(ValueRange values, const Expr &count,
                               Combiner combiner) {
  Exprs state = wrap(b, values);
  state.push_back(count.like(1));
  state = repeat(log2(count), state, [&](const Exprs &before) {
    const Expr &mask = before.back();
    Expr isFirst = (b.toExpr(member).resize(32) & mask) == 0;
    Exprs first, second;
    for (const Expr &own : llvm::drop_end(before)) {
      Expr other(b, b.shuffle(own.value(), mask));
      Expr condition(b, b.splat(isFirst.value(), getLanes(own.value())));
      first.push_back(select(condition, own, other));
      second.push_back(select(condition, other, own));
    }
    Exprs after = wrap(b, combiner(unwrap(first), unwrap(second)));
    after.push_back(mask << 1);
    return after;
  });
  state.pop_back();
  return unwrap(state);
}

/// Each subgroup leaves its part in shared memory, and then combines all parts.
Values Team::combineSubgroups(ValueRange values, Combiner combiner) {
  SmallVector<Buffer> slots = getSlots(values);
  Expr width = b.getSubgroupSize(), own = b.toExpr(member).resize(32);
  auto slotOf = [&](const Expr &part) {
    return thread - member + b.toIndex(part, size);
  };
  b.when(((own & (width - 1)) == 0).value(),
         [&] { write(slots, slotOf(own >> log2(width)), values); });
  b.barrier();

  Expr parts = width.like(size) >> log2(width);
  Expr readers = atMost(parts, width), share = parts >> log2(readers);
  Expr first = (own & (readers - 1)) * share;
  Exprs state = wrap(b, read(slots, slotOf(first), values));
  state.push_back(first + 1);
  state = repeat(share - 1, state, [&](const Exprs &before) {
    Values sofar = unwrap(before);
    sofar.pop_back();
    Exprs after =
        wrap(b, combiner(sofar, read(slots, slotOf(before.back()), values)));
    after.push_back(before.back() + 1);
    return after;
  });
  state.pop_back();
  return combineInSubgroup(unwrap(state), readers, combiner);
}

Values Team::combineInMemory(ValueRange values, Combiner combiner) {
  SmallVector<Buffer> slots = getSlots(values);
  write(slots, thread, values);
  b.barrier();
  int64_t teams = threads / size;
  auto addMember = [&](const Index &other, ValueRange sofar) {
    return combiner(sofar,
                    read(slots, (other + 1) * teams + thread % teams, values));
  };
  return b.choose(
      b.isInside(member, 1),
      [&] { return b.fold(size - 1, values, addMember); },
      [&] { return Values(values); });
}

Values Team::combine(ValueRange values, Combiner combiner) {
  if (size == 1)
    return values;
  if (neighbours == Neighbours::Items)
    return combineInMemory(values, combiner);
  Expr width = b.getSubgroupSize();
  Values parts = combineInSubgroup(values, atMost(width, size), combiner);
  return b.choose((width < size).value(),
                  [&] { return combineSubgroups(parts, combiner); },
                  [&] { return parts; });
}

} // namespace weir::codegen::gpu
