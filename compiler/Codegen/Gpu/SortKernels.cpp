//===- SortKernels.cpp - A stable merge sort of many lines at once --------===//
// A workgroup holds a tile of records in shared memory. At each level, a thread
// finds where its few neighbouring slots start in a pair of sorted runs (merge
// path), and merges them in registers. So no two threads write the same place,
// whatever the comparator does.
//
// `sort` fills the tile from the input. `merge` fills it with the pieces of
// several long runs that make up one range of their merge. Both read and write
// global memory in order.

#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {
namespace {

/// Slots of the tile, or positions in a line.
struct Range {
  Expr first, count;
};

Range select(const Expr &condition, const Range &onTrue, const Range &onFalse) {
  return {select(condition, onTrue.first, onFalse.first),
          select(condition, onTrue.count, onFalse.count)};
}

class SortEmitter : SortSpace {
public:
  SortEmitter(GpuBuilder &b, Evaluator &evaluator);

  void emitSort();
  void emitMerge();

private:
  /// A line, and a position in it.
  using Place = std::pair<Index, Index>;

  // Records in global memory.
  Point getPoint(Value tensor, const Place &place) const;
  /// The nearest of the first `live` indices, of which there is at least one.
  Index limit(const Expr &index, Size live, int64_t capacity) {
    Expr last = Expr(b, b.getSize(live)) - 1;
    return b.toIndex(emit<arith::MinUIOp>(index, last), capacity);
  }
  Values load(const Place &place, size_t fieldCount);
  void store(const Place &place, ValueRange record);

  /// Whether the `first` record goes strictly before the `second`.
  Expr isBefore(ValueRange first, ValueRange second);
  Values choose(const Expr &condition, ValueRange onTrue, ValueRange onFalse);

  // The tile.
  Index locate(const Expr &slot);
  Values read(const Expr &slot, size_t fieldCount);
  void write(const Expr &slot, ValueRange record);
  void writeOwnSlots(ValueRange records);
  void fillTile(function_ref<Place(const Index &)> getSource);
  void sortOwnSlots(const Expr &count);
  Values mergeOwnSlots(const Range &left, const Range &right, const Expr &rank);
  void mergeLevel(const Expr &isActive, const Range &left, const Range &right,
                  const Expr &rank);

  SmallVector<Range> findPieces(const Index &line, const Expr &start,
                                const Expr &firstRank, const Expr &endRank);

  GpuBuilder &b;
  Evaluator &evaluator;
  Operation *op;
  /// The slots of the tile, and of each thread.
  int64_t slots, each, threads;
  Index thread;
  /// The first of this thread's slots.
  Expr own;
  SmallVector<Type> types;
  SmallVector<Buffer> fields;
};

SortEmitter::SortEmitter(GpuBuilder &b, Evaluator &evaluator)
    : SortSpace(evaluator.getDispatch().getDominantOp()), b(b),
      evaluator(evaluator), op(evaluator.getDispatch().getDominantOp()),
      slots(b.config.getTile()[0]), each(b.config.getThreadTile()[0]),
      threads(b.config.getThreads()), thread(b.getThread()),
      own(b.toExpr(thread * each)) {
  for (unsigned i : held)
    types.push_back(getComputeType(elementTypeOf(inputs[i])));
  if (holdsPosition)
    types.push_back(b.getOffsetType());
  for (Type type : types)
    fields.push_back(b.allocateShared(GpuBuilder::getWordType(type), slots));
}

Point SortEmitter::getPoint(Value tensor, const Place &place) const {
  Point point = delinearize(place.first, dropDims(shapeOf(tensor), dim));
  point.insert(point.begin() + dim, place.second);
  return point;
}

Values SortEmitter::load(const Place &place, size_t fieldCount) {
  Values record;
  for (unsigned i : ArrayRef(held).take_front(fieldCount)) {
    Expr field(b, evaluator.get(inputs[i], getPoint(inputs[i], place)));
    record.push_back(roundTo(field, elementTypeOf(inputs[i])).value());
  }
  if (fieldCount > held.size())
    record.push_back(b.materialize(place.second));
  return record;
}

void SortEmitter::store(const Place &place, ValueRange record) {
  if (holdsPosition) {
    Expr position(b, record.back());
    Place source = {place.first, b.toIndex(position, length)};
    for (auto [input, result] : llvm::zip(inputs, op->getResults()))
      evaluator.define(result, [=, this, input = input](ArrayRef<Index>) {
        return evaluator.get(input, getPoint(input, source));
      });
    if (auto topK = dyn_cast<chlo::TopKOp>(op))
      evaluator.define(topK.getIndices(), [=](ArrayRef<Index>) {
        return position.resize(32).value();
      });
  }
  for (auto [i, field] : llvm::zip(held, record))
    evaluator.define(op->getResult(i),
                     [field = field](ArrayRef<Index>) { return field; });
  Value result = op->getResult(0);
  b.whenInside(place.second, shapeOf(result)[dim], [&](const Index &inside) {
    evaluator.storeResults(getPoint(result, {place.first, inside}),
                           shapeOf(result));
  });
}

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

Values SortEmitter::choose(const Expr &condition, ValueRange onTrue,
                           ValueRange onFalse) {
  Values chosen;
  for (auto [x, y] : llvm::zip_equal(onTrue, onFalse))
    chosen.push_back(evaluator.select(condition.value(), x, y));
  return chosen;
}

/// Any number names some slot. The swizzle gives the threads of a warp
/// different banks, both for neighbouring slots and for their own.
Index SortEmitter::locate(const Expr &slot) {
  Expr swizzle = (slot >> llvm::Log2_64(kWarpThreads)) & (each - 1);
  return b.toIndex((slot ^ swizzle) & (slots - 1), slots);
}

Values SortEmitter::read(const Expr &slot, size_t fieldCount) {
  Index at = locate(slot);
  return llvm::map_to_vector<2>(llvm::seq(fieldCount), [&](size_t i) {
    return b.loadWord(fields[i], at, types[i]);
  });
}

void SortEmitter::write(const Expr &slot, ValueRange record) {
  Index at = locate(slot);
  for (auto [field, value] : llvm::zip_equal(fields, record))
    b.storeWord(field, at, value);
}

void SortEmitter::writeOwnSlots(ValueRange records) {
  for (int64_t i : llvm::seq(each))
    write(own + i, records.slice(i * types.size(), types.size()));
}

/// Every slot gets a record, so that no branch keeps loads from overlapping.
void SortEmitter::fillTile(function_ref<Place(const Index &)> getSource) {
  constexpr int64_t kLoadsInFlight = 8;
  int64_t batch = std::min(each, kLoadsInFlight);
  b.forEach(each / batch, [&](const Index &iteration) {
    auto getSlot = [&](int64_t i) {
      return (iteration * batch + i) * threads + thread;
    };
    auto records = llvm::map_to_vector(llvm::seq(batch), [&](int64_t i) {
      return load(getSource(getSlot(i)), types.size());
    });
    for (auto [i, record] : llvm::enumerate(records))
      write(b.toExpr(getSlot(i)), record);
  });
  b.barrier();
}

/// Sorts the first `count` by odd-even transposition, which is stable.
void SortEmitter::sortOwnSlots(const Expr &count) {
  if (each == 1)
    return;
  size_t width = types.size();
  Values records;
  for (int64_t i : llvm::seq(each))
    records.append(read(own + i, width));
  records = b.fold(each / 2, records, [&](const Index &, ValueRange before) {
    Values after = before;
    for (int64_t parity : {0, 1})
      for (int64_t i = parity; i + 1 < each; i += 2) {
        Values first(ArrayRef(after).slice(i * width, width));
        Values second(ArrayRef(after).slice((i + 1) * width, width));
        Expr swaps = isBefore(second, first);
        swaps = swaps & (count > i + 1);
        llvm::copy(choose(swaps, second, first), &after[i * width]);
        llvm::copy(choose(swaps, first, second), &after[(i + 1) * width]);
      }
    return after;
  });
  writeOwnSlots(records);
  b.barrier();
}

/// The records from `rank` on in the merge of two runs. On a tie the left run
/// goes first, which makes the sort stable.
Values SortEmitter::mergeOwnSlots(const Range &left, const Range &right,
                                  const Expr &rank) {
  // How many of the records before `rank` come from the left run.
  Values bounds = b.repeatAtMost(
      llvm::Log2_64(slots) + 1,
      {atLeast(rank - right.count, 0).value(),
       atMost(rank, left.count).value()},
      [&](ValueRange range) {
        return (Expr(b, range[0]) < Expr(b, range[1])).value();
      },
      [&](ValueRange range) {
        Expr low(b, range[0]), high(b, range[1]), middle = (low + high) >> 1;
        Values inRight = read(right.first + rank - 1 - middle, keys.size());
        Expr isTooMany =
            isBefore(inRight, read(left.first + middle, keys.size()));
        return Values{select(isTooMany, low, middle + 1).value(),
                      select(isTooMany, middle, high).value()};
      });
  Expr fromLeft(b, bounds[0]);
  Expr i = left.first + fromLeft, leftEnd = left.first + left.count;
  Expr j = right.first + rank - fromLeft, rightEnd = right.first + right.count;
  Values atI = read(i, types.size()), atJ = read(j, types.size()), merged;
  for (int64_t slot : llvm::seq(each)) {
    Expr isRight = isBefore(atJ, atI);
    isRight = isRight | (i >= leftEnd);
    isRight = isRight & (j < rightEnd);
    merged.append(choose(isRight, atJ, atI));
    if (slot + 1 == each)
      break;
    Expr next = select(isRight, j, i) + 1;
    Values record = read(next, types.size());
    i = select(isRight, i, next);
    j = select(isRight, next, j);
    atI = choose(isRight, atI, record);
    atJ = choose(isRight, record, atJ);
  }
  return merged;
}

void SortEmitter::mergeLevel(const Expr &isActive, const Range &left,
                             const Range &right, const Expr &rank) {
  Values merged = b.choose(
      isActive.value(), [&] { return mergeOwnSlots(left, right, rank); },
      [&] {
        return llvm::map_to_vector<2>(
            llvm::seq(each * types.size()),
            [&](size_t i) { return b.zero(types[i % types.size()]); });
      });
  b.barrier();
  b.when(isActive.value(), [&] { writeOwnSlots(merged); });
  b.barrier();
}

/// Short lines share a tile, in which each has `run` slots.
void SortEmitter::emitSort() {
  int64_t tileLines = slots / run;
  Point group = b.getWorkgroup({{llvm::divideCeilSigned(lines, tileLines),
                                 llvm::divideCeilSigned(length, run)},
                                {divideCeil(liveLines.getCount(), tileLines),
                                 divideCeil(liveLength, run)}});
  auto getLine = [&](const Index &slot) {
    return group[0] * tileLines + slot / run;
  };
  fillTile([&](const Index &slot) -> Place {
    Index line = limit(b.toExpr(getLine(slot)), liveLines.getCount(), lines);
    return {b.locate(liveLines, line),
            limit(b.toExpr(group[1] * run + slot % run), liveLength, length)};
  });
  Expr count =
      atMost(Expr(b, b.getSize(liveLength)) - b.toExpr(group[1] * run), run);
  Expr at = own & (run - 1), lineStart = own - at;
  sortOwnSlots(count - at);

  // Once runs are as long as a top-k needs, each level drops half the records.
  int64_t longest = std::max<int64_t>(llvm::PowerOf2Ceil(kept), each);
  auto addLevel = [&](const Index &level, ValueRange counts) {
    Expr before(b, counts[0]);
    Expr size = atMost(before.like(each) << b.toExpr(level), longest);
    Expr rest = before & (size * 2 - 1), drops = size >= longest;
    Expr after =
        select(drops, ((before - rest) >> 1) + atMost(rest, size), before);
    Expr rank = at & (atMost(size * 2, longest) - 1), start = at - rank;
    start = select(drops, start * 2, start);
    auto getRun = [&](const Expr &first) -> Range {
      return {lineStart + first, atLeast(atMost(before - first, size), 0)};
    };
    Expr isActive = at < after;
    Range left = getRun(start), right = getRun(start + size);
    mergeLevel(isActive, left, right, rank);
    return Values{after.value()};
  };
  Values left = b.fold(llvm::Log2_64(run / each), count.value(), addLevel);
  count = atMost({b, left[0]}, kept);

  int64_t stored = std::min(slots - run + kept, slots);
  b.forEach(llvm::divideCeilSigned(stored, threads), [&](const Index &i) {
    Index slot = i * threads + thread;
    b.when((b.toExpr(slot % run) < count).value(), [&] {
      b.whenLive(getLine(slot), liveLines, [&](const Index &line) {
        store({line, group[1] * kept + slot % run},
              read(b.toExpr(slot), types.size()));
      });
    });
  });
}

/// The pieces of the runs from `start` on that have these ranks in their merge.
///
/// A few threads search for each end of each piece. In a round, each tries one
/// element of the range that is left, and counts what goes before it in the
/// other runs. For the last of those, one comparison tells if that is too many.
SmallVector<Range> SortEmitter::findPieces(const Index &line, const Expr &start,
                                           const Expr &firstRank,
                                           const Expr &endRank) {
  // Two runs are merged where memory is the limit, and each try costs a sector.
  int64_t searches = 2 * ways;
  int64_t tries =
      std::min(threads / searches, ways == 2 ? kSectorElements : kWarpThreads);
  int64_t shift = llvm::Log2_64(tries), levels = llvm::Log2_64_Ceil(run);
  int64_t rounds = std::max<int64_t>(llvm::divideCeilSigned(levels, shift), 1);
  Buffer successes = b.allocateShared(b.getI32Type(), rounds * searches);
  Buffer ends = b.allocateShared(b.getOffsetType(), searches);
  b.forEach(
      llvm::divideCeilSigned(successes.size, threads), [&](const Index &i) {
        b.whenInside(i * threads + thread, successes.size,
                     [&](const Index &counter) {
                       b.store(successes, counter, b.zero(b.getI32Type()));
                     });
      });
  b.barrier();

  // Run 0 is this thread's own, and the others follow in a circle.
  Index search = thread / tries % searches, isEnd = search / ways;
  Expr rank = select(b.toExpr(isEnd) == 0, firstRank, endRank);
  Expr live(b, b.getSize(liveLength));
  SmallVector<Index> numbers;
  SmallVector<Range> runs;
  for (int64_t i : llvm::seq(ways)) {
    numbers.push_back((search + i) % ways);
    Expr first = start + b.toExpr(numbers.back() * run);
    runs.push_back({first, atLeast(atMost(live - first, run), 0)});
  }
  auto getKeys = [&](int64_t i, const Expr &at) {
    return load({line, limit(runs[i].first + at, liveLength, length)},
                keys.size());
  };
  // `lows` are known to be before the rank, and no more than `width` others.
  auto isBeforeRank = [&](const Exprs &lows, const Expr &width,
                          const Expr &count) {
    Values tried = getKeys(0, count - 1);
    auto precedes = [&](int64_t i, const Expr &at) {
      Values other = getKeys(i, at);
      Expr winsTies = b.toExpr(numbers[i] - numbers[0]) < 0;
      Values first = choose(winsTies, tried, other);
      Expr result = isBefore(first, choose(winsTies, other, tried)) ^ winsTies;
      return result & (at < runs[i].count);
    };
    Exprs state = lows;
    state[0] = width;
    state.pop_back();
    auto halve = [&](ValueRange before) {
      Exprs after = wrap(b, before);
      for (int64_t i : llvm::seq<int64_t>(1, ways - 1)) {
        Expr more = after[i] + after[0];
        after[i] = select(precedes(i, more - 1), more, after[i]);
      }
      after[0] = after[0] >> 1;
      return unwrap(after);
    };
    if (ways > 2)
      state = wrap(b, b.repeatAtMost(
                          levels + 1, unwrap(state),
                          [&](ValueRange before) {
                            return (Expr(b, before[0]) > 0).value();
                          },
                          halve));
    Expr room = rank - count;
    for (const Expr &counted : llvm::drop_begin(state))
      room = room - counted;
    Expr fits = ~precedes(ways - 1, room);
    fits = fits & (room >= 0);
    return fits & (count <= runs[0].count);
  };
  auto narrow = [&](const Index &round, ValueRange before) {
    Exprs lows = wrap(b, before);
    Expr width = lows.pop_back_val(), stride = atLeast(width >> shift, 1);
    b.when(b.isInside(thread, searches * tries), [&] {
      Expr count = lows[0] + b.toExpr(thread % tries + 1) * stride;
      b.when(isBeforeRank(lows, width, count).value(), [&] {
        b.applyAtomically(LLVM::AtomicBinOp::add, successes,
                          round * searches + search,
                          count.like(1).resize(32).value());
      });
    });
    b.barrier();
    for (auto [low, number] : llvm::zip_equal(lows, numbers)) {
      Index counter = round * searches + isEnd * ways + number;
      low = low +
            Expr(b, b.load(successes, counter)).resize(low.width()) * stride;
    }
    lows.push_back(stride);
    return unwrap(lows);
  };
  Values inits(ways, b.constant(0));
  inits.push_back(b.constant(int64_t{1} << levels));
  Value found = b.fold(rounds, inits, narrow).front();
  Value isFirst = b.isInside(thread % tries, 1);
  b.when(b.both(b.isInside(thread, searches * tries), isFirst),
         [&] { b.store(ends, search, found); });
  b.barrier();

  return llvm::map_to_vector(llvm::seq(ways), [&](int64_t i) -> Range {
    Expr first(b, b.load(ends, i)), end(b, b.load(ends, ways + i));
    return {start + i * run + first, atLeast(end - first, 0)};
  });
}

void SortEmitter::emitMerge() {
  // Each pair of pieces starts where a thread's slots do, so that no thread
  // merges for two pairs.
  int64_t step = slots - (ways - 2) * each, width = ways * run;
  int64_t tiles = llvm::divideCeilSigned(kept, step);
  Point group = b.getWorkgroup(
      {{lines, llvm::divideCeilSigned(length, width), tiles},
       {liveLines.getCount(), divideCeil(liveLength, width), tiles}});
  Index line = b.locate(liveLines, group[0]);
  Expr start = b.toExpr(group[1] * width), rank = b.toExpr(group[2] * step);
  Expr total = atMost(Expr(b, b.getSize(liveLength)) - start, kept);
  Expr count = atMost(total - rank, step);
  b.exitUnless((count > 0).value());

  SmallVector<Range> pieces = findPieces(line, start, rank, rank + count), runs;
  Expr next = own.like(0);
  for (const Range &piece : pieces) {
    runs.push_back({next, piece.count});
    next = next + piece.count;
    if (runs.size() % 2 == 0)
      next = (next + (each - 1)) & -each;
  }
  fillTile([&](const Index &index) -> Place {
    Expr slot = b.toExpr(index), offset = pieces[0].first;
    for (auto [piece, place] :
         llvm::drop_begin(llvm::zip_equal(pieces, runs))) {
      Expr distance = piece.first - place.first;
      offset = select(slot >= place.first, distance, offset);
    }
    return {line, limit(slot + offset, liveLength, length)};
  });

  while (runs.size() > 1) {
    Range left = runs[0], right = runs[1];
    for (size_t i = 2; i < runs.size(); i += 2) {
      Expr isReached = own >= runs[i].first;
      left = select(isReached, runs[i], left);
      right = select(isReached, runs[i + 1], right);
    }
    Expr at = own - left.first;
    mergeLevel(at < left.count + right.count, left, right, at);
    for (size_t i : llvm::seq(runs.size() / 2))
      runs[i] = {runs[2 * i].first, runs[2 * i].count + runs[2 * i + 1].count};
    runs.truncate(runs.size() / 2);
  }
  b.forEach(each, [&](const Index &i) {
    Index slot = i * threads + thread;
    b.when((b.toExpr(slot) < count).value(), [&] {
      store({line, group[1] * kept + group[2] * step + slot},
            read(b.toExpr(slot), types.size()));
    });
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
