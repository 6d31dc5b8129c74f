//===- Multiplier.cpp - The inner loops of every product ------------------===//

#include "compiler/Codegen/Cpu/Multiplier.h"

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

namespace weir::codegen::cpu {
namespace {

using llvm::divideCeilSigned;

/// Past this many rows, turning a panel pays for itself.
constexpr int64_t kMostRowsAlongDepth = 4;
/// Each lane then keeps one running sum, which must not get too long.
constexpr int64_t kLongestAlongDepth = 32 * kPanelDepth;
/// How many steps ahead to fetch a panel that is read only once or twice.
constexpr int64_t kPrefetchSteps = 24;
/// Memory gives its whole bandwidth only to a core that reads in several
/// places.
constexpr int64_t kStreams = 4;

Value add(KernelBuilder &b, Value left, Value right) {
  return (Expr(b, left) + Expr(b, right)).value();
}

/// Makes LLVM take every vector register to be overwritten here. Left alone, it
/// keeps the consumers' constants in registers, and a tile's sums in memory.
void vacateRegisters(KernelBuilder &b, const Machine &machine) {
  std::string clobbers;
  for (int64_t i : llvm::seq(machine.vectorRegisters))
    clobbers +=
        llvm::formatv("{0}~{{{1}{2}}", i ? "," : "",
                      machine.architecture == "x86_64" ? "xmm" : "v", i);
  LLVM::InlineAsmOp::create(b, TypeRange(), ValueRange(), "", clobbers,
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::TailCallKind::None, nullptr, nullptr);
}

/// A vector whose lane `i` is the sum of the lanes of `vectors[i]`.
Value sumEach(KernelBuilder &b, Values vectors) {
  SmallVector<int64_t> even, odd;
  for (int64_t lane : llvm::seq(std::ssize(vectors))) {
    even.push_back(2 * lane);
    odd.push_back(2 * lane + 1);
  }
  while (vectors.size() > 1) {
    Values halves;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      auto take = [&](ArrayRef<int64_t> lanes) -> Value {
        return vector::ShuffleOp::create(b, vectors[i], vectors[i + 1], lanes);
      };
      Value first = take(even);
      halves.push_back(add(b, first, take(odd)));
    }
    vectors = halves;
  }
  return vectors.front();
}

} // namespace

Multiplier::Multiplier(Evaluator &evaluator, const Product &product)
    : evaluator(evaluator), b(evaluator.getBuilder()), p(product),
      width(p.getPanelColumns()), type(getComputeType(p.sumType)),
      way(chooseWay()) {}

Multiplier::Way Multiplier::chooseWay() const {
  IndexPool pool;
  Index step = pool.getVariable(p.getDepth()), lane = pool.getLane(width);
  Point point = p.getRightPoint(pool.getVariable(p.batches), step,
                                pool.getVariable(p.getPanels()) * width + lane);
  std::optional<Access> access = traceAccess(p.right, point, pool);
  if (!access)
    return Way::Copied;
  RankedTensorType stored = getStoredType(access->input);
  Index offset = getOffset(stored, access->point);
  std::optional<int64_t> stride = offset.getStride(step);
  if (stride == 1 && p.rows <= kMostRowsAlongDepth && p.getDepth() >= p.lanes &&
      p.getDepth() <= kLongestAlongDepth)
    return Way::AlongDepth;
  // The last panel may read past the columns, but not past the buffer.
  int64_t size =
      fusion::getSizeBytes(stored) / getElementBytes(stored.getElementType());
  if (offset.getStride(lane) != 1 || !stride || offset.getMax() >= size)
    return Way::Copied;
  // A copy pays for itself only if enough tiles read it.
  bool isFew = p.rows <= 2 * p.tileRows;
  if (*stride == width && (isFew || stored.getElementType() == p.sumType))
    return Way::Packed;
  return isFew ? Way::InPlace : Way::Copied;
}

void Multiplier::chooseRuns() {
  int64_t depth = p.getDepth();
  b.estimate([&] {
    runSteps = findEvenRun(depth, b.getPool(), [&](const Index &step) {
                 return left.locate(rows.begin, step);
               }).first;
  });
  if (runSteps == depth)
    runSteps = 1;
  pieceRuns = getEvenShare(depth / runSteps,
                           std::max<int64_t>(kPanelDepth / runSteps, 1));
}

Multiplier::Piece Multiplier::getPiece(const Index &panel, const Span &runs) {
  if (way != Way::Copied) {
    auto find = [=, this](const Index &step) {
      return *evaluator.locate(p.right,
                               p.getRightPoint(batch, step, panel * width));
    };
    std::optional<Access> access =
        traceAccess(p.right, Point(typeOf(p.right).getRank()), b.getPool());
    return {runs, find(0).first, typeOf(access->input).getElementType(),
            [=](const Index &step) { return find(step).second; }};
  }

  Span steps =
      b.cut(p.getDepth(), pieceRuns * runSteps, runs.begin / pieceRuns);
  Piece copy{
      runs, b.allocate(type, steps.getMaxLength() * width), p.sumType,
      [=, this](const Index &step) { return (step - steps.begin) * width; }};
  Span columns = b.cut(p.columns, width, panel);
  copyMatrix(
      b, steps, columns,
      [&](const Index &step, const Index &column) {
        return p.toSumType(
            b, evaluator.get(p.right, p.getRightPoint(batch, step, column)));
      },
      copy.buffer,
      [&](const Index &step, const Index &column) {
        return copy.locate(step) + (column - columns.begin);
      });
  return copy;
}

/// A packed weight comes from main memory, and the piece after this one lies
/// right behind it. Each tile fetches its share of that, a little at each step.
void Multiplier::prefetch(const Piece &right, const Index &firstRow,
                          const Index &step) {
  auto fetch = [&](const Index &first, int64_t count) {
    int64_t line = kCacheLineBytes / getElementBytes(right.element);
    for (int64_t offset = 0; offset < count; offset += line)
      b.prefetch(right.buffer, first + offset);
  };
  int64_t tiles = divideCeilSigned(rows.getMaxLength(), p.tileRows);
  if (way == Way::Copied || isStreamed() ||
      right.buffer.size * getElementBytes(right.element) < kDistantBytes)
    return;
  if (way == Way::InPlace)
    return fetch(right.locate(step + kPrefetchSteps), width);
  int64_t steps = right.runs.getMaxLength() * runSteps;
  int64_t share = divideCeilSigned(width, tiles);
  Index firstStep = right.runs.begin * runSteps;
  Index tile = (firstRow - rows.begin) / p.tileRows;
  fetch(right.locate(firstStep) + steps * width +
            (tile * steps + (step - firstStep)) * share,
        share);
}

void Multiplier::multiplyTile(const Piece &right, const Index &firstRow,
                              int64_t height) {
  Index lane = b.lane(p.lanes);
  auto addStep = [&](const Index &step, ValueRange before) {
    prefetch(right, firstRow, step);
    Values vectors, after;
    Index offset = right.locate(step);
    for (int64_t i = 0; i < p.tileVectors; ++i) {
      Value vector = b.load(right.buffer, offset + i * p.lanes + lane);
      if (way != Way::Copied)
        vector = p.toSumType(
            b, emitConvert(b, emitDecode(b, vector, right.element),
                           right.element, typeOf(p.right).getElementType()));
      vectors.push_back(vector);
    }
    for (int64_t row = 0; row < height; ++row) {
      Value factor = b.load(left.buffer, left.locate(firstRow + row, step));
      for (Value vector : vectors)
        after.push_back(multiplyAdd(b, factor, vector, before[after.size()]));
    }
    return after;
  };
  vacateRegisters(b, p.machine);
  Values tile(height * p.tileVectors, b.splat(b.zero(type), p.lanes));
  Span runs = right.runs;
  int64_t streams = isStreamed() && !runs.length
                        ? std::gcd(runs.getMaxLength(), kStreams)
                        : 1;
  runs.lengths.front() /= streams;
  tile = b.fold(runs, tile, [&](const Index &run, ValueRange before) {
    return b.fold(runSteps, before, [&](const Index &step, Values values) {
      for (int64_t stream : llvm::seq(streams))
        values = addStep((run + stream * runs.getMaxLength()) * runSteps + step,
                         values);
      return values;
    });
  });

  // Each piece of the depth is summed from zero, which keeps errors small.
  auto locate = [&](int64_t i) {
    return sums.locate(firstRow + i / p.tileVectors,
                       i % p.tileVectors * p.lanes + lane);
  };
  auto addEarlierPieces = [&] {
    Values totals;
    for (auto [i, sum] : llvm::enumerate(tile))
      totals.push_back(add(b, b.load(sums.buffer, locate(i)), sum));
    return totals;
  };
  if (Value isFirst = b.isInside(right.runs.begin, 1))
    tile = b.choose(isFirst, [&] { return tile; }, addEarlierPieces);
  for (auto [i, sum] : llvm::enumerate(tile))
    b.store(sums.buffer, locate(i), sum);
  vacateRegisters(b, p.machine);
}

void Multiplier::multiplyAlongDepth(const Index &row, const Index &panel) {
  int64_t depth = p.getDepth(), rest = depth % p.lanes;
  b.forEach(p.tileVectors, [&](const Index &vector) {
    // Columns past the end repeat the last one.
    SmallVector<Index> columns;
    for (int64_t i : llvm::seq(p.lanes)) {
      Index column = panel * width + vector * p.lanes + i;
      columns.push_back(column.getMax() < p.columns
                            ? column
                            : b.clamp(b.materialize(column), true, p.columns));
    }
    auto addSteps = [&](const Index &first, int64_t count, ValueRange before) {
      Index step = first + b.lane(count);
      auto widen = [&](Value value) {
        return b.widen(b.splat(value, count), p.lanes, b.zero(type));
      };
      Value factors = widen(b.load(left.buffer, left.locate(row, step)));
      Values after;
      for (auto [column, sum] : llvm::zip_equal(columns, before)) {
        Value elements = p.toSumType(
            b, evaluator.get(p.right, p.getRightPoint(batch, step, column)));
        after.push_back(multiplyAdd(b, factors, widen(elements), sum));
      }
      return after;
    };
    Values partials(p.lanes, b.splat(b.zero(type), p.lanes));
    partials = b.fold(depth / p.lanes, partials,
                      [&](const Index &chunk, ValueRange before) {
                        return addSteps(chunk * p.lanes, p.lanes, before);
                      });
    if (rest != 0)
      partials = addSteps(depth - rest, rest, partials);
    b.store(sums.buffer, sums.locate(row, vector * p.lanes + b.lane(p.lanes)),
            sumEach(b, partials));
  });
}

void Multiplier::multiply(const Index &batch, const Matrix &left,
                          const Span &rows, const Index &panel,
                          const Matrix &sums, Finish finish) {
  std::tie(this->batch, this->left, this->rows, this->sums) =
      std::tie(batch, left, rows, sums);
  auto forEachTile = [&](function_ref<void(Span)> multiplyRows) {
    b.forEachPiece(rows, p.tileRows, [&](const Span &tile) {
      if (finish)
        finish(tile, [&] { multiplyRows(tile); });
      else
        multiplyRows(tile);
    });
  };
  if (way == Way::AlongDepth)
    return forEachTile([&](const Span &tile) {
      b.forEach(tile,
                [&](const Index &row) { multiplyAlongDepth(row, panel); });
    });

  chooseRuns();
  b.forEachPiece(p.getDepth() / runSteps, pieceRuns, [&](const Span &runs) {
    Piece right = getPiece(panel, runs);
    forEachTile([&](const Span &tile) {
      b.forEachChunk(tile, p.tileRows, [&](const Index &first, int64_t height) {
        multiplyTile(right, first, height);
      });
    });
  });
}

} // namespace weir::codegen::cpu
