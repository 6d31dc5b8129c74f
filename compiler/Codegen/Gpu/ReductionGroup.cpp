//===- ReductionGroup.cpp - The threads that share one reduction ----------===//

#include "compiler/Codegen/Gpu/ReductionGroup.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace weir::codegen::gpu {
namespace {

Expr log2(const Expr &powerOfTwo) {
  return 31 - emit<math::CountLeadingZerosOp>(powerOfTwo);
}

} // namespace

ReductionGroup::ReductionGroup(GpuBuilder &b, const Box &groups,
                               bool isContiguous)
    : b(b), size(b.config.getTile().asArrayRef().back() /
                 b.config.getThreadTile().asArrayRef().back()),
      threads(b.config.getThreads()), isContiguous(isContiguous),
      thread(b.getThread()) {
  int64_t perWorkgroup = threads / size;
  if (isContiguous)
    std::tie(number, rank) = thread.divide(size);
  else
    std::tie(rank, number) = thread.divide(perWorkgroup);
  Box workgroups(llvm::divideCeilSigned(groups.getCapacity(), perWorkgroup),
                 divideCeil(groups.getCount(), perWorkgroup));
  number = number + b.getWorkgroup(workgroups)[0] * perWorkgroup;
  isActive = b.isLive(number, groups.getCount());
  number = b.locate(groups, b.limit(number, groups.getCapacity()));
}

Values ReductionGroup::fold(const Box &vectors, ValueRange inits,
                            KernelBuilder::Step step, bool inOrder) {
  int64_t capacity = vectors.getCapacity();
  int64_t share = llvm::divideCeilSigned(capacity, size);
  Size count = vectors.getCount();
  auto iterate = [&](const Index &iteration, ValueRange values) -> Values {
    Index at = inOrder ? rank * share + iteration : iteration * size + rank;
    Value inside = b.isLive(at, count);
    if (!inside)
      return step(b.locate(vectors, at), values);
    auto take = [&] {
      return step(b.locate(vectors, b.toIndex(b.toExpr(at), capacity)), values);
    };
    return b.choose(inside, take, [&] { return Values(values); });
  };
  Span iterations = b.getSpan(share, inOrder ? count : divideCeil(count, size));
  auto takeShare = [&] { return b.fold(iterations, inits, iterate); };
  return isActive ? b.choose(isActive, takeShare, [&] { return Values(inits); })
                  : takeShare();
}

void ReductionGroup::onLeader(function_ref<void()> body) {
  whenActive(b.isInside(rank, 1), body);
}

SmallVector<Buffer> ReductionGroup::getSlots(ValueRange values) {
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

void ReductionGroup::write(ArrayRef<Buffer> slots, const Index &slot,
                           ValueRange values) {
  for (auto [buffer, value] : llvm::zip_equal(slots, values))
    b.storeWord(buffer, slot * getLanes(value) + b.lane(getLanes(value)),
                value);
}

Values ReductionGroup::read(ArrayRef<Buffer> slots, const Index &slot,
                            ValueRange like) {
  Values values;
  for (auto [buffer, value] : llvm::zip_equal(slots, like))
    values.push_back(
        b.loadWord(buffer, slot * getLanes(value) + b.lane(getLanes(value)),
                   value.getType()));
  return values;
}

/// A butterfly of shuffles: each `count` neighbouring threads get their total.
Values ReductionGroup::combineInSubgroup(ValueRange values, const Expr &count,
                                         Combiner combiner) {
  Exprs state = wrap(b, values);
  state.push_back(count.like(1));
  state = repeat(log2(count), state, [&](const Exprs &before) {
    const Expr &mask = before.back();
    Expr isFirst = (b.toExpr(rank).resize(32) & mask) == 0;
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

/// Every subgroup leaves its total in shared memory, and combines all totals.
Values ReductionGroup::combineSubgroups(ValueRange values, Combiner combiner) {
  SmallVector<Buffer> slots = getSlots(values);
  Expr width = b.getSubgroupSize(), own = b.toExpr(rank).resize(32);
  auto slotOf = [&](const Expr &part) {
    return thread - rank + b.toIndex(part, size);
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

Values ReductionGroup::combineInMemory(ValueRange values, Combiner combiner) {
  SmallVector<Buffer> slots = getSlots(values);
  write(slots, thread, values);
  b.barrier();
  int64_t groups = threads / size;
  auto addThread = [&](const Index &other, ValueRange sofar) {
    return combiner(
        sofar, read(slots, (other + 1) * groups + thread % groups, values));
  };
  return b.choose(
      b.isInside(rank, 1), [&] { return b.fold(size - 1, values, addThread); },
      [&] { return Values(values); });
}

Values ReductionGroup::combine(ValueRange values, Combiner combiner) {
  if (size == 1)
    return values;
  if (!isContiguous)
    return combineInMemory(values, combiner);
  Expr width = b.getSubgroupSize();
  Values parts = combineInSubgroup(values, atMost(width, size), combiner);
  return b.choose((width < size).value(),
                  [&] { return combineSubgroups(parts, combiner); },
                  [&] { return parts; });
}

Value ReductionGroup::sum(Value value) {
  auto add = [&](ValueRange left, ValueRange right) {
    return Values{(Expr(b, left[0]) + Expr(b, right[0])).value()};
  };
  return combine(value, add).front();
}

} // namespace weir::codegen::gpu
