//===- ScatterKernels.cpp - Scatters that repeat exactly, without atomics -===//
// The updates are seen as items by columns. Each item goes to a place that the
// indices give, and two items either go to the same place or do not overlap.
// Columns are independent. Where items may collide they are sorted by place,
// and the thread of a place's first item applies all of them, in order.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/Sorter.h"

namespace weir::codegen::gpu {
namespace {

using stablehlo::ScatterOp;

/// A column's thread applies up to this many items without sorting them.
constexpr int64_t kMostUnsortedItems = 32;
constexpr int64_t kShortestChunk = 256;

/// Whether updates may be combined with each other before they are applied.
bool isAssociative(Region &body) {
  Block &block = body.front();
  size_t count = block.getNumArguments() / 2;
  return getIdentity(body) ||
         llvm::equal(block.back().getOperands(),
                     block.getArguments().drop_front(count));
}

class Scatter {
public:
  explicit Scatter(ScatterOp op);
  void emit(Launches &launches);

private:
  Point getPacked(const Index &item, const Index &column) const;
  /// The point of the results, and whether the item is kept.
  std::pair<Point, Value> locate(Launch launch, const Index &item,
                                 const Index &column) const;
  /// Calls `body` with the point of the results, unless the item is dropped.
  void whenPlaced(Launch launch, const Index &item, const Index &column,
                  function_ref<void(Point)> body);
  /// Has a thread for each of `count` things and each vector of columns.
  void forEachColumn(GpuBuilder &b, int64_t count,
                     function_ref<void(Index, Index)> body) const;
  Values getUpdates(Launch launch, const Index &item, const Index &column);
  Values combine(Launch launch, ValueRange values, ValueRange updates);
  void update(Launch launch, const Point &target,
              function_ref<Values(Values)> apply);
  void applyItem(Launch launch, const Index &item, const Index &column);

  // Once items are sorted, a launch reads their places and their numbers.
  SmallVector<Scratch> sortItems(Launches &launches);
  Values foldPlace(Launch launch, const Expr &place, const Index &first,
                   const Expr &end, int64_t spacing, ValueRange values,
                   function_ref<Values(Index)> get);
  Values foldChunk(Launch launch, const Index &rank, const Index &column,
                   ValueRange values);
  Index getItem(Launch launch, const Index &rank) const {
    return launch.b.toIndex({launch.b, launch.b.load(launch.reads[1], rank)},
                            items);
  }
  void applySorted(Launch launch);

  ScatterOp op;
  Indexing indexing;
  ArrayRef<int64_t> updateShape, shape;
  SmallVector<int64_t> itemDims, columnDims;
  int64_t items, columns, lanes;
  /// So that no thread has too much to do, a place's items in later chunks of
  /// the sorted order are combined beforehand, chunk by chunk.
  int64_t chunk, chunks = 1;
};

Scatter::Scatter(ScatterOp op)
    : op(op), indexing(op), updateShape(shapeOf(op.getUpdates().front())),
      shape(shapeOf(op.getResult(0))),
      itemDims(
          getOtherDims(std::ssize(updateShape), indexing.packedWindowDims)) {
  for (auto [packed, dim] :
       llvm::zip_equal(indexing.packedWindowDims, indexing.operandWindowDims)) {
    bool slides = llvm::is_contained(indexing.startDims, dim) &&
                  indexing.windowShape[dim] < shape[dim];
    (slides ? itemDims : columnDims).push_back(packed);
  }
  chunk = items = product(pick(updateShape, itemDims));
  columns = product(pick(updateShape, columnDims));
  lanes = getDividingLanes(columns);
  if (isAssociative(op.getUpdateComputation())) {
    chunk = std::max(kShortestChunk, int64_t{1} << llvm::Log2_64(items) / 2);
    chunks = llvm::divideCeilSigned(items, chunk);
  }
}

Point Scatter::getPacked(const Index &item, const Index &column) const {
  Point packed(updateShape.size());
  place(packed, itemDims, delinearize(item, pick(updateShape, itemDims)));
  place(packed, columnDims, delinearize(column, pick(updateShape, columnDims)));
  return packed;
}

std::pair<Point, Value> Scatter::locate(Launch launch, const Index &item,
                                        const Index &column) const {
  Point packed = getPacked(item, column);
  auto [start, fits] = launch.evaluator.getWindowStart(indexing, shape, packed);
  return {getWindowPoint(indexing, packed, start), fits};
}

void Scatter::whenPlaced(Launch launch, const Index &item, const Index &column,
                         function_ref<void(Point)> body) {
  auto [target, fits] = locate(launch, item, column);
  launch.b.when(fits, [&] { body(target); });
}

void Scatter::forEachColumn(GpuBuilder &b, int64_t count,
                            function_ref<void(Index, Index)> body) const {
  b.forEachThread(count * (columns / lanes), [&](const Index &thread) {
    auto [number, vector] = thread.divide(columns / lanes);
    body(number, vector * lanes + b.lane(lanes));
  });
}

Values Scatter::getUpdates(Launch launch, const Index &item,
                           const Index &column) {
  return launch.evaluator.getEach(op.getUpdates(), getPacked(item, column),
                                  lanes);
}

Values Scatter::combine(Launch launch, ValueRange values, ValueRange updates) {
  return launch.evaluator.combine(op.getUpdateComputation(), values, updates);
}

void Scatter::update(Launch launch, const Point &target,
                     function_ref<Values(Values)> apply) {
  Values values;
  for (unsigned result : llvm::seq(op.getNumResults()))
    values.push_back(launch.evaluator.loadResult(result, target));
  for (auto [result, element] : llvm::enumerate(apply(values)))
    launch.evaluator.storeResult(result, target, element);
}

void Scatter::applyItem(Launch launch, const Index &item, const Index &column) {
  whenPlaced(launch, item, column, [&](const Point &target) {
    update(launch, target, [&](const Values &values) {
      return combine(launch, values, getUpdates(launch, item, column));
    });
  });
}

SmallVector<Scratch> Scatter::sortItems(Launches &launches) {
  Sorter sorter{1, items, items, {launches.getOffsetType()}};
  sorter.getKeys = [&](Launch launch, const Index &, const Index &item) {
    GpuBuilder &b = launch.b;
    auto [target, fits] = locate(launch, item, 0);
    Expr place = b.toExpr(linearize(target, shape));
    return Values{(fits ? select({b, fits}, place, -1) : place).value()};
  };
  sorter.isBefore = [](Launch launch, ValueRange first, ValueRange second) {
    return (Expr(launch.b, first[0]) < Expr(launch.b, second[0])).value();
  };
  return sorter.sortToScratch(launches);
}

/// Combines `values` with what `get` gives for each number from `first` to
/// before `end`, for as long as the item at `spacing` times it goes to `place`.
Values Scatter::foldPlace(Launch launch, const Expr &place, const Index &first,
                          const Expr &end, int64_t spacing, ValueRange values,
                          function_ref<Values(Index)> get) {
  GpuBuilder &b = launch.b;
  int64_t count = llvm::divideCeilSigned(items, spacing);
  Values state = values;
  state.push_back(b.materialize(first));
  state = b.repeatAtMost(
      spacing == 1 ? chunk : chunks, state,
      [&](ValueRange before) {
        Index rank = b.clamp(before.back(), true, count) * spacing;
        Expr isSamePlace = Expr(b, b.load(launch.reads[0], rank)) == place;
        return (isSamePlace & (Expr(b, before.back()) < end)).value();
      },
      [&](ValueRange before) {
        Expr number(b, before.back());
        Values after =
            combine(launch, before.drop_back(), get(b.toIndex(number, count)));
        after.push_back((number + 1).value());
        return after;
      });
  state.pop_back();
  return state;
}

void Scatter::applySorted(Launch launch) {
  GpuBuilder &b = launch.b;
  forEachColumn(b, items, [&](const Index &rank, const Index &column) {
    Expr place(b, b.load(launch.reads[0], rank));
    Expr previous(b, b.load(launch.reads[0], b.limit(rank - 1, items)));
    auto getCarries = [&](const Index &number) {
      Values carries;
      for (auto [buffer, updates] :
           llvm::zip_equal(launch.reads.drop_front(2), op.getUpdates()))
        carries.push_back(
            b.loadWord(buffer, number * columns + column,
                       getComputeType(typeOf(updates).getElementType())));
      return carries;
    };
    auto applyAll = [&](Values values) {
      values = foldChunk(launch, rank, column, values);
      return chunks == 1
                 ? values
                 : foldPlace(launch, place, rank / chunk + 1, b.toExpr(chunks),
                             chunk, values, getCarries);
    };
    Expr isFirst = b.toExpr(rank) == 0;
    b.when((isFirst | (previous != place)).value(), [&] {
      whenPlaced(
          launch, getItem(launch, rank), column,
          [&](const Point &target) { update(launch, target, applyAll); });
    });
  });
}

/// Combines `values`, if there are any, with the items from `rank` to the end
/// of its chunk that go to the same place.
Values Scatter::foldChunk(Launch launch, const Index &rank, const Index &column,
                          ValueRange values) {
  GpuBuilder &b = launch.b;
  auto get = [&](const Index &at) {
    return getUpdates(launch, getItem(launch, at), column);
  };
  Expr place(b, b.load(launch.reads[0], rank));
  Expr end = atMost(b.toExpr((rank / chunk + 1) * chunk), items);
  return values.empty()
             ? foldPlace(launch, place, rank + 1, end, 1, get(rank), get)
             : foldPlace(launch, place, rank, end, 1, values, get);
}

void Scatter::emit(Launches &launches) {
  int64_t windows = product(updateShape) / product(indexing.windowShape);
  if (op.getUniqueIndices() || windows == 1)
    return launches.add([&](Launch launch) {
      forEachColumn(launch.b, items,
                    [&](const Index &item, const Index &column) {
                      applyItem(launch, item, column);
                    });
    });
  if (items <= kMostUnsortedItems)
    return launches.add([&](Launch launch) {
      forEachColumn(launch.b, 1, [&](const Index &, const Index &column) {
        launch.b.forEach(
            items, [&](const Index &item) { applyItem(launch, item, column); });
      });
    });

  SmallVector<Scratch> scratch = sortItems(launches), carries;
  if (chunks > 1) {
    for (Value updates : op.getUpdates())
      carries.push_back(
          launches.addScratch(GpuBuilder::getWordType(getComputeType(
                                  typeOf(updates).getElementType())),
                              chunks * columns));
    launches.add(scratch, carries, [&](Launch launch) {
      forEachColumn(
          launch.b, chunks, [&](const Index &at, const Index &column) {
            Values values = foldChunk(launch, at * chunk, column, {});
            for (auto [buffer, value] : llvm::zip_equal(launch.writes, values))
              launch.b.storeWord(buffer, at * columns + column, value);
          });
    });
  }
  scratch.append(carries);
  launches.add(scratch, {}, [&](Launch launch) { applySorted(launch); });
}

} // namespace

void emitScatter(Launches &launches, ScatterOp op) {
  Scatter(op).emit(launches);
}

} // namespace weir::codegen::gpu
