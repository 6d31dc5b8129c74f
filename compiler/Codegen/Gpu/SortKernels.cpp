//===- SortKernels.cpp - A stable merge sort of many lines at once --------===//
// Each level merges pairs of sorted runs. A thread finds one element of the
// merged run by a binary search of the pair (merge path), so no two threads
// write the same place, whatever the comparator does. A workgroup does the
// first levels in shared memory; each later level is a launch.

#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {
namespace {

class SortEmitter : SortSpace {
public:
  SortEmitter(GpuBuilder &b, Evaluator &evaluator)
      : SortSpace(evaluator.getDispatch().getDominantOp()), b(b),
        evaluator(evaluator), op(evaluator.getDispatch().getDominantOp()) {}

  void emitSort();
  void emitMerge();

private:
  Point getPoint(Value tensor, const Index &line, const Index &position) const;
  Values getKeys(const Index &line, const Index &position);
  Expr isBefore(ValueRange first, ValueRange second);
  Expr findInMerge(function_ref<Values(const Expr &)> getKeysAt,
                   const Expr &left, const Expr &size, const Expr &end,
                   const Expr &rank);
  void store(const Index &line, const Index &rank, const Index &source,
             ValueRange knownKeys);

  GpuBuilder &b;
  Evaluator &evaluator;
  Operation *op;
};

Point SortEmitter::getPoint(Value tensor, const Index &line,
                            const Index &position) const {
  Point point = delinearize(line, dropDims(shapeOf(tensor), dim));
  point.insert(point.begin() + dim, position);
  return point;
}

Values SortEmitter::getKeys(const Index &line, const Index &position) {
  return llvm::map_to_vector<2>(keys, [&](unsigned i) {
    Expr key(b, evaluator.get(inputs[i], getPoint(inputs[i], line, position)));
    return roundTo(key, elementTypeOf(inputs[i])).value();
  });
}

/// Whether the `first` keys go strictly before the `second`.
Expr SortEmitter::isBefore(ValueRange first, ValueRange second) {
  if (!comparator) {
    Expr key(b, emitOrderKey(b, first[0], elementTypeOf(inputs[0])));
    return key > Expr(b, emitOrderKey(b, second[0], elementTypeOf(inputs[0])));
  }
  Values arguments;
  for (Value input : inputs)
    arguments.append(2, b.zero(getComputeType(elementTypeOf(input))));
  for (auto [key, i] : llvm::enumerate(keys)) {
    arguments[2 * i] = first[key];
    arguments[2 * i + 1] = second[key];
  }
  return {b, evaluator.apply(*comparator, arguments).front()};
}

/// Where the element lies that has `rank` in the merge of two runs of `size`.
/// The runs start at `left`, and are cut short by `end`.
Expr SortEmitter::findInMerge(function_ref<Values(const Expr &)> getKeysAt,
                              const Expr &left, const Expr &size,
                              const Expr &end, const Expr &rank) {
  Expr right = left + size;
  Expr leftCount = atMost(end - left, size);
  Expr rightCount = atLeast(atMost(end - right, size), 0);
  // On a tie the left run goes first, which makes the sort stable.
  auto goesBefore = [&](const Expr &inRight, const Expr &inLeft) {
    Values first = getKeysAt(right + inRight);
    return isBefore(first, getKeysAt(left + inLeft));
  };

  // How many of the elements before `rank` come from the left run.
  Values bounds = b.repeatAtMost(
      llvm::Log2_64_Ceil(run) + 1,
      {atLeast(rank - rightCount, 0).value(), atMost(rank, leftCount).value()},
      [&](ValueRange range) {
        return (Expr(b, range[0]) < Expr(b, range[1])).value();
      },
      [&](ValueRange range) {
        Expr low(b, range[0]), high(b, range[1]), middle = (low + high) >> 1;
        Expr isTooMany = goesBefore(rank - 1 - middle, middle);
        return Values{select(isTooMany, low, middle + 1).value(),
                      select(isTooMany, middle, high).value()};
      });
  Expr fromLeft(b, bounds[0]), fromRight = rank - fromLeft;
  Expr isRight = goesBefore(fromRight, fromLeft);
  isRight = (isRight | (fromLeft >= leftCount)) & (fromRight < rightCount);
  return select(isRight, right + fromRight, left + fromLeft);
}

/// Stores the inputs' elements at `source` as the results' at `rank`.
void SortEmitter::store(const Index &line, const Index &rank,
                        const Index &source, ValueRange knownKeys) {
  for (auto [input, result] : llvm::zip(inputs, op->getResults()))
    evaluator.define(result, [&, input = input](ArrayRef<Index>) {
      return evaluator.get(input, getPoint(input, line, source));
    });
  for (auto [i, key] : llvm::zip(keys, knownKeys))
    evaluator.define(op->getResult(i),
                     [key = key](ArrayRef<Index>) { return key; });
  if (auto topK = dyn_cast<chlo::TopKOp>(op))
    evaluator.define(topK.getIndices(), [&](ArrayRef<Index>) {
      return b.toExpr(source).resize(32).value();
    });
  Value result = op->getResult(0);
  b.whenInside(rank, shapeOf(result)[dim], [&](const Index &inside) {
    evaluator.storeResults(getPoint(result, line, inside), shapeOf(result));
  });
}

/// Shared memory holds records: an element's keys, and its position in the
/// line. The other inputs are fetched at the end. Short lines share a tile.
void SortEmitter::emitSort() {
  int64_t slots = b.config.getTile()[0], threads = b.config.getThreads();
  Index thread = b.getThread();
  Point group = b.getWorkgroup({{llvm::divideCeilSigned(lines, slots / run),
                                 llvm::divideCeilSigned(length, run)},
                                {divideCeil(liveLines.getCount(), slots / run),
                                 divideCeil(liveLength, run)}});
  auto types = llvm::map_to_vector(keys, [&](unsigned i) {
    return getComputeType(elementTypeOf(inputs[i]));
  });
  types.push_back(b.getOffsetType());
  // Levels go back and forth between the halves of each field's buffer.
  auto fields = llvm::map_to_vector(types, [&](Type type) {
    return b.allocateShared(GpuBuilder::getWordType(type), 2 * slots);
  });
  auto read = [&](const Index &slot, size_t count) {
    return llvm::map_to_vector<2>(llvm::seq(count), [&](size_t i) {
      return b.loadWord(fields[i], slot, types[i]);
    });
  };
  auto write = [&](const Index &slot, ValueRange record) {
    for (auto [field, value] : llvm::zip_equal(fields, record))
      b.storeWord(field, slot, value);
  };
  // Visits the first `count` slots of each line, which start at `first`.
  using Visit = function_ref<void(Index line, Index first, Index rank)>;
  auto forEachSlot = [&](const Expr &count, Visit visit) {
    b.forEach(slots / threads, [&](const Index &iteration) {
      std::pair<Index, Index> slot = (iteration * threads + thread).divide(run);
      b.when((b.toExpr(slot.second) < count).value(), [&] {
        b.whenLive(group[0] * (slots / run) + slot.first, liveLines,
                   [&](const Index &line) {
                     visit(line, slot.first * run, slot.second);
                   });
      });
    });
  };

  Expr count =
      atMost(Expr(b, b.getSize(liveLength)) - b.toExpr(group[1] * run), run);
  forEachSlot(count,
              [&](const Index &line, const Index &first, const Index &at) {
                Index position = b.limit(group[1] * run + at, length);
                Values record = getKeys(line, position);
                record.push_back(b.materialize(position));
                write(first + at, record);
              });
  b.barrier();

  // Once runs are as long as a top-k needs, each level drops half the records.
  int64_t levels = llvm::Log2_64(run), longest = llvm::PowerOf2Ceil(kept);
  auto mergeLevel = [&](const Index &level, ValueRange counts) {
    Expr before(b, counts[0]);
    Expr size = atMost(before.like(1) << b.toExpr(level), longest);
    Expr rest = before & (size * 2 - 1);
    Expr after = select(size < longest, before,
                        ((before - rest) >> 1) + atMost(rest, size));
    Index from = level % 2 * slots;
    forEachSlot(after, [&](const Index &, const Index &first, const Index &at) {
      auto locate = [&](const Expr &slot) {
        return from + first + b.clamp(slot.value(), true, run);
      };
      Expr rank = b.toExpr(at) & (atMost(size * 2, longest) - 1);
      Expr start = b.toExpr(at) - rank;
      Expr source = findInMerge(
          [&](const Expr &slot) { return read(locate(slot), keys.size()); },
          select(size < longest, start, start * 2), size, before, rank);
      write(slots - from + first + at, read(locate(source), types.size()));
    });
    b.barrier();
    return Values{after.value()};
  };
  count = atMost({b, b.fold(levels, count.value(), mergeLevel).front()}, kept);
  forEachSlot(
      count, [&](const Index &line, const Index &first, const Index &at) {
        Values record = read(levels % 2 * slots + first + at, types.size());
        store(line, group[1] * kept + at, b.toIndex({b, record.back()}, length),
              record);
      });
}

void SortEmitter::emitMerge() {
  int64_t merged = shapeOf(op->getResult(0))[dim];
  Box threads({lines, merged},
              {liveLines.getCount(), countKept(liveLength, 2 * run, kept)});
  b.forEachThread(threads, [&](const Index &thread) {
    Index line = b.locate(liveLines, thread / merged), at = thread % merged;
    auto locate = [&](const Expr &position) {
      return b.clamp(position.value(), true, length);
    };
    Expr left = b.toExpr(at / kept * 2 * run), rank = b.toExpr(at % kept);
    Expr source = findInMerge(
        [&](const Expr &position) { return getKeys(line, locate(position)); },
        left, left.like(run), {b, b.getSize(liveLength)}, rank);
    store(line, at, locate(source), {});
  });
}

} // namespace

void emitSort(GpuBuilder &b, Evaluator &evaluator) {
  SortEmitter(b, evaluator).emitSort();
}

void emitMerge(GpuBuilder &b, Evaluator &evaluator) {
  SortEmitter(b, evaluator).emitMerge();
}

} // namespace weir::codegen::gpu
