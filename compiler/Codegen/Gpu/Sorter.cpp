//===- Sorter.cpp - A stable merge sort of many lines at once -------------===//
// Each level merges pairs of sorted runs. A thread finds one record of the
// merged run by a binary search of the pair, so no two threads write the same
// place, whatever the comparator does. A workgroup does the first levels in
// shared memory; each later one is a launch. Runs are cut off at the length
// that is kept, so a top-k halves its work at each level.

#include "compiler/Codegen/Gpu/Sorter.h"

#include <bit>

namespace weir::codegen::gpu {
namespace {

/// What every GPU offers.
constexpr int64_t kSharedBytes = 16 << 10;
constexpr int64_t kFewestSlots = 32, kMostSlots = 1024;

/// Where a line's records lie: a buffer for each field, and the first offset.
struct Records {
  ArrayRef<Buffer> fields;
  Index first;
};

class Sorting {
public:
  Sorting(const Sorter &sorter, Launches &launches)
      : s(sorter), launches(launches), types(s.keyTypes),
        longestRun(llvm::PowerOf2Ceil(s.kept)) {
    types.push_back(launches.getOffsetType());
    int64_t recordBytes = 0;
    for (Type type : types)
      recordBytes += getElementBytes(GpuBuilder::getWordType(type));
    mostSlots = std::clamp<int64_t>(
        std::bit_floor<uint64_t>(kSharedBytes / (2 * recordBytes)),
        kFewestSlots, kMostSlots);
  }

  SmallVector<Scratch> run(const Sorter::Finish &finish);

private:
  using Emit = function_ref<void(Index line, Index rank, ValueRange record)>;

  Values read(GpuBuilder &b, const Records &records, const Index &at,
              size_t count) const;
  void write(GpuBuilder &b, const Records &records, const Index &at,
             ValueRange record) const;
  Values merge(Launch launch, const Records &from, int64_t capacity,
               const Expr &length, const Expr &run, const Expr &rank) const;
  void sortBlocks(Launch launch, int64_t block, Emit emit) const;

  const Sorter &s;
  Launches &launches;
  SmallVector<Type> types;
  int64_t longestRun;
  /// The records that a workgroup can hold.
  int64_t mostSlots;
};

Values Sorting::read(GpuBuilder &b, const Records &records, const Index &at,
                     size_t count) const {
  return llvm::map_to_vector<2>(llvm::seq(count), [&](size_t i) {
    return b.loadWord(records.fields[i], records.first + at, types[i]);
  });
}

void Sorting::write(GpuBuilder &b, const Records &records, const Index &at,
                    ValueRange record) const {
  for (auto [buffer, value] : llvm::zip_equal(records.fields, record))
    b.storeWord(buffer, records.first + at, value);
}

/// The record at `rank` once the runs of `from` are merged in pairs. It holds
/// `length` records, and has room for `capacity`.
Values Sorting::merge(Launch launch, const Records &from, int64_t capacity,
                      const Expr &length, const Expr &run,
                      const Expr &rank) const {
  GpuBuilder &b = launch.b;
  Expr inRun = rank & (atMost(run * 2, longestRun) - 1);
  Expr left = select(run < longestRun, rank - inRun, (rank - inRun) * 2);
  Expr right = left + run;
  Expr leftCount = atMost(length - left, run);
  Expr rightCount = atLeast(atMost(length - right, run), 0);
  auto get = [&](const Expr &at, size_t count) {
    return read(b, from, b.clamp(at.value(), true, capacity), count);
  };
  // On a tie the left one goes first, which makes the sort stable.
  auto goesBefore = [&](const Expr &inRight, const Expr &inLeft) {
    Values first = get(right + inRight, s.keyTypes.size());
    Values second = get(left + inLeft, s.keyTypes.size());
    return Expr(b, s.isBefore(launch, first, second));
  };

  // How many of the records before this one come from the left.
  Values bounds = b.repeatAtMost(
      llvm::Log2_64_Ceil(capacity) + 1,
      {atLeast(inRun - rightCount, 0).value(),
       atMost(inRun, leftCount).value()},
      [&](ValueRange range) {
        return (Expr(b, range[0]) < Expr(b, range[1])).value();
      },
      [&](ValueRange range) {
        Expr low(b, range[0]), high(b, range[1]), middle = (low + high) >> 1;
        Expr isTooMany = goesBefore(inRun - 1 - middle, middle);
        return Values{select(isTooMany, low, middle + 1).value(),
                      select(isTooMany, middle, high).value()};
      });
  Expr fromLeft(b, bounds[0]), fromRight = inRun - fromLeft;
  Expr isRight = goesBefore(fromRight, fromLeft);
  isRight = (isRight | (fromLeft >= leftCount)) & (fromRight < rightCount);
  return get(select(isRight, right + fromRight, left + fromLeft), types.size());
}

/// Sorts each `block` of each line. Short lines share a workgroup.
void Sorting::sortBlocks(Launch launch, int64_t block, Emit emit) const {
  GpuBuilder &b = launch.b;
  int64_t blocks = llvm::divideCeilSigned(s.length, block);
  int64_t threads =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(s.lines * block), kFewestSlots,
                          std::min(mostSlots, kWorkgroupThreads));
  int64_t slots = std::max(block, threads), linesEach = slots / block;
  Index thread = b.getThread(threads);
  Point group =
      b.getWorkgroup({llvm::divideCeilSigned(s.lines, linesEach), blocks});
  auto shared = llvm::map_to_vector(types, [&](Type type) {
    return b.allocateShared(GpuBuilder::getWordType(type), 2 * slots);
  });

  // Levels go back and forth between the halves of the buffers.
  using Visit = function_ref<void(Index line, Index rank, Index first)>;
  auto forEachSlot = [&](const Expr &length, Visit visit) {
    b.forEach(slots / threads, [&](const Index &turn) {
      std::pair<Index, Index> slot = (turn * threads + thread).divide(block);
      b.when((b.toExpr(slot.second) < length).value(), [&] {
        b.whenInside(group[0] * linesEach + slot.first, s.lines,
                     [&](const Index &line) {
                       visit(line, slot.second, slot.first * block);
                     });
      });
    });
  };
  Expr length = atMost(b.toExpr(s.length - group[1] * block), block);
  forEachSlot(length, [&](const Index &line, const Index &at, Index first) {
    Index position = b.limit(group[1] * block + at, s.length);
    Values record = s.getKeys(launch, line, position);
    record.push_back(b.materialize(position));
    write(b, {shared, std::move(first)}, at, record);
  });
  b.barrier();

  int64_t levels = llvm::Log2_64(block);
  auto mergeLevel = [&](const Index &level, ValueRange lengths) {
    Expr before(b, lengths[0]);
    Expr run = atMost(before.like(1) << b.toExpr(level), longestRun);
    Expr rest = before & (run * 2 - 1);
    Expr after = select(run < longestRun, before,
                        ((before - rest) >> 1) + atMost(rest, run));
    Index from = level % 2 * slots;
    forEachSlot(after,
                [&](const Index &, const Index &rank, const Index &first) {
                  write(b, {shared, slots - from + first}, rank,
                        merge(launch, {shared, from + first}, block, before,
                              run, b.toExpr(rank)));
                });
    b.barrier();
    return Values{after.value()};
  };
  length = Expr(b, b.fold(levels, length.value(), mergeLevel).front());
  forEachSlot(
      length, [&](const Index &line, const Index &at, const Index &first) {
        emit(line, group[1] * std::min(block, longestRun) + at,
             read(b, {shared, levels % 2 * slots + first}, at, types.size()));
      });
}

SmallVector<Scratch> Sorting::run(const Sorter::Finish &finish) {
  int64_t block = std::min<int64_t>(llvm::PowerOf2Ceil(s.length), mostSlots);

  // Each launch turns stretches of `width` records into runs.
  int64_t length = s.length, run = 0;
  SmallVector<Scratch> sorted;
  for (int64_t width = block; run < length; width = 2 * run) {
    int64_t newRun = std::min(width, longestRun);
    int64_t newLength =
        length / width * newRun + std::min(length % width, newRun);
    bool finishes = finish && newLength <= newRun;
    SmallVector<Scratch> merged;
    for (Type type : finishes ? ArrayRef<Type>() : types)
      merged.push_back(launches.addScratch(GpuBuilder::getWordType(type),
                                           s.lines * newLength));
    launches.add(sorted, merged, [&](Launch launch) {
      GpuBuilder &b = launch.b;
      auto emit = [&](const Index &line, const Index &rank, ValueRange record) {
        if (!finishes)
          return write(b, {launch.writes, line * newLength}, rank, record);
        b.whenInside(rank, s.kept, [&](const Index &wanted) {
          finish(launch, line, wanted, record);
        });
      };
      if (run == 0)
        return sortBlocks(launch, block, emit);
      b.forEachThread(s.lines * newLength, [&](const Index &thread) {
        auto [line, rank] = thread.divide(newLength);
        emit(line, rank,
             merge(launch, {launch.reads, line * length}, length,
                   b.toExpr(length), b.toExpr(run), b.toExpr(rank)));
      });
    });
    std::tie(sorted, length, run) = std::tie(merged, newLength, newRun);
  }
  return sorted;
}

} // namespace

void Sorter::sort(Launches &launches, const Finish &finish) const {
  Sorting(*this, launches).run(finish);
}

SmallVector<Scratch> Sorter::sortToScratch(Launches &launches) const {
  return Sorting(*this, launches).run(nullptr);
}

} // namespace weir::codegen::gpu
