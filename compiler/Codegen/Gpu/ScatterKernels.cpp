//===- ScatterKernels.cpp - Scatters that repeat exactly, without atomics -===//
// Where rows of updates may collide, one thread applies all the rows of a
// destination, in order, or if they overwrite, the last of them. A rank is a
// position in the sorted list of rows.

#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {
namespace {

class ScatterEmitter : ScatterSpace {
public:
  ScatterEmitter(GpuBuilder &b, Evaluator &evaluator)
      : ScatterSpace(evaluator.getDispatch().getDominantOp()), b(b),
        evaluator(evaluator), lanes(b.config.getThreadTile()[0]) {}

  void emit();

private:
  Point getPacked(const Index &row, const Index &column) const;
  Values getUpdates(const Index &row, const Index &column) {
    return evaluator.getEach(updates, getPacked(row, column), lanes);
  }
  /// Launches a thread for each live row and each vector of columns.
  void forEachVector(Box threads, function_ref<void(Index, Index)> body);
  /// Where `row` goes, and whether it fits there.
  std::pair<Point, Value> getTarget(const Index &row, const Index &column);
  Value isLastWriter(const Index &row);
  void updateDestination(const Index &row, const Index &column,
                         function_ref<Values(Values)> apply);
  void applyRow(const Index &row, const Index &column);

  // The methods below need rows that are sorted by destination.
  template <typename Op>
  void readOperands(Op op) {
    destinations = op.getDestinations();
    order = op.getOrder();
    chunk = op.getChunk();
    chunks = llvm::divideCeilSigned(rows, chunk);
  }
  Expr getDestination(const Index &rank) {
    return {b, evaluator.get(destinations, rank)};
  }
  Index getRow(const Index &rank) {
    return b.toIndex({b, evaluator.get(order, rank)}, rows);
  }
  Values foldWhileEqual(const Expr &destination, const Index &first,
                        const Expr &end, int64_t spacing, ValueRange values,
                        function_ref<Values(Index)> get);
  Values foldChunk(const Index &rank, const Index &column, ValueRange values);
  void emitSorted(SortedScatterOp op);
  void emitCarries(CombineUpdatesOp op);

  GpuBuilder &b;
  Evaluator &evaluator;
  int64_t lanes, chunk = 0, chunks = 0;
  Value destinations, order;
  /// How many rows are sorted.
  Size ranks = liveRows.getEnd();
};

Point ScatterEmitter::getPacked(const Index &row, const Index &column) const {
  Point packed(rankOf(updates[0]));
  place(packed, rowDims, delinearize(row, rowShape));
  place(packed, columnDims, delinearize(column, columnShape));
  return packed;
}

void ScatterEmitter::forEachVector(Box threads,
                                   function_ref<void(Index, Index)> body) {
  threads.shape.push_back(columns / lanes);
  threads.extents.push_back(divideCeil(liveColumns.getEnd(), lanes));
  b.forEachThread(threads, [&](const Index &thread) {
    auto [row, vector] = thread.divide(columns / lanes);
    body(row, vector * lanes + b.lane(lanes));
  });
}

std::pair<Point, Value> ScatterEmitter::getTarget(const Index &row,
                                                  const Index &column) {
  Indexing indexing(scatter);
  Point packed = getPacked(row, column);
  auto [start, fits] =
      evaluator.getWindowStart(indexing, shapeOf(indexing.operand), packed);
  return {getWindowPoint(indexing, packed, start), fits};
}

/// Whether no later row goes where `row` does.
Value ScatterEmitter::isLastWriter(const Index &row) {
  ArrayRef<int64_t> shape = shapeOf(scatter.getResult(0));
  Expr own = b.toExpr(linearize(getTarget(row, 0).first, shape));
  auto checkRow = [&](const Index &other, ValueRange isHidden) {
    auto [target, fits] = getTarget(other, 0);
    Expr hides = b.toExpr(linearize(target, shape)) == own;
    hides = hides & (b.toExpr(other - row) > 0);
    return Values{
        (Expr(b, b.both(fits, hides.value())) | Expr(b, isHidden[0])).value()};
  };
  Values isHidden = b.fold(b.cover(liveRows), b.zero(b.getI1Type()), checkRow);
  return (~Expr(b, isHidden[0])).value();
}

/// Has `apply` change the results where `row` goes, unless `row` is dropped.
void ScatterEmitter::updateDestination(const Index &row, const Index &column,
                                       function_ref<Values(Values)> apply) {
  auto [target, fits] = getTarget(row, column);
  b.when(fits, [&] {
    Values values;
    for (unsigned result : llvm::seq(scatter.getNumResults()))
      values.push_back(evaluator.loadResult(result, target));
    for (auto [result, element] : llvm::enumerate(apply(values)))
      evaluator.storeResult(result, target, element);
  });
}

void ScatterEmitter::applyRow(const Index &row, const Index &column) {
  updateDestination(row, column, [&](const Values &values) {
    return evaluator.combine(*combiner, values, getUpdates(row, column));
  });
}

/// Combines `values` with `get(i)`, for each i from `first` to before `end`,
/// for as long as the row of rank `i * spacing` goes to `destination`.
Values ScatterEmitter::foldWhileEqual(const Expr &destination,
                                      const Index &first, const Expr &end,
                                      int64_t spacing, ValueRange values,
                                      function_ref<Values(Index)> get) {
  int64_t count = llvm::divideCeilSigned(rows, spacing);
  Values state = values;
  state.push_back(b.materialize(first));
  state = b.repeatAtMost(
      spacing == 1 && chunk > 1 ? chunk : chunks, state,
      [&](ValueRange before) {
        Index rank = b.clamp(before.back(), true, count) * spacing;
        Expr isEqual = getDestination(rank) == destination;
        return (isEqual & (Expr(b, before.back()) < end)).value();
      },
      [&](ValueRange before) {
        Expr i(b, before.back());
        Values after = evaluator.combine(*combiner, before.drop_back(),
                                         get(b.toIndex(i, count)));
        after.push_back((i + 1).value());
        return after;
      });
  state.pop_back();
  return state;
}

/// Combines `values`, if there are any, with the rows from `rank` to the end of
/// its chunk that have the same destination.
Values ScatterEmitter::foldChunk(const Index &rank, const Index &column,
                                 ValueRange values) {
  auto get = [&](const Index &at) { return getUpdates(getRow(at), column); };
  Expr destination = getDestination(rank);
  Expr end =
      atMost(b.toExpr((rank / chunk + 1) * chunk), {b, b.getSize(ranks)});
  return values.empty()
             ? foldWhileEqual(destination, rank + 1, end, 1, get(rank), get)
             : foldWhileEqual(destination, rank, end, 1, values, get);
}

void ScatterEmitter::emitCarries(CombineUpdatesOp op) {
  readOperands(op);
  forEachVector({chunks, divideCeil(ranks, chunk)}, [&](const Index &at,
                                                        const Index &column) {
    for (auto [result, carry] :
         llvm::zip_equal(op.getResults(), foldChunk(at * chunk, column, {})))
      evaluator.define(result,
                       [carry = carry](ArrayRef<Index>) { return carry; });
    evaluator.storeResults({at, column}, {chunks, columns});
  });
}

/// The thread of a destination's first row applies the rest of that row's
/// chunk, and then the carries of later chunks.
void ScatterEmitter::emitSorted(SortedScatterOp op) {
  readOperands(op);
  forEachVector({rows, ranks}, [&](const Index &rank, const Index &column) {
    Expr destination = getDestination(rank);
    Expr previous = getDestination(b.limit(rank - 1, rows));
    auto getCarries = [&](const Index &at) {
      return evaluator.getEach(op.getInputs(), {at, column}, lanes);
    };
    auto applyAll = [&](Values values) {
      values = foldChunk(rank, column, values);
      return chunks == 1
                 ? values
                 : foldWhileEqual(destination, rank / chunk + 1,
                                  {b, b.getSize(divideCeil(ranks, chunk))},
                                  chunk, values, getCarries);
    };
    Expr isFirst = b.toExpr(rank) == 0;
    b.when((isFirst | (previous != destination)).value(),
           [&] { updateDestination(getRow(rank), column, applyAll); });
  });
}

void ScatterEmitter::emit() {
  Operation *op = evaluator.getDispatch().getDominantOp();
  switch (b.config.getEmitter()) {
  case GpuEmitter::SortedScatter:
    return emitSorted(cast<SortedScatterOp>(op));
  case GpuEmitter::CombineUpdates:
    return emitCarries(cast<CombineUpdatesOp>(op));
  case GpuEmitter::SerialScatter:
    return forEachVector(Box(), [&](const Index &, const Index &column) {
      b.forEach(b.cover(liveRows),
                [&](const Index &row) { applyRow(row, column); });
    });
  default:
    return forEachVector(liveRows, [&](const Index &row, const Index &column) {
      b.when(mayCollide() ? isLastWriter(row) : nullptr,
             [&] { applyRow(row, column); });
    });
  }
}

} // namespace

void emitScatter(GpuBuilder &b, Evaluator &evaluator) {
  ScatterEmitter(b, evaluator).emit();
}

} // namespace weir::codegen::gpu
