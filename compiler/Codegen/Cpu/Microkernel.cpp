//===- Microkernel.cpp - The inner loops of every GEMM --------------------===//
// A panel is read in blocks of K. Each block stays in L2 while the microkernel
// multiplies it by one register tile of rows after another.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/NarrowGemm.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <set>

namespace weir::codegen::cpu {
namespace {

/// How far ahead along K to prefetch an `in_place` panel.
constexpr int64_t kPrefetchDistance = 24;
/// A core gets the memory's whole bandwidth only from several streams of reads.
constexpr int64_t kStreams = 4;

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
      auto take = [&](ArrayRef<int64_t> lanes) -> Expr {
        return {
            b, vector::ShuffleOp::create(b, vectors[i], vectors[i + 1], lanes)};
      };
      Expr first = take(even);
      halves.push_back((first + take(odd)).value());
    }
    vectors = halves;
  }
  return vectors.front();
}

/// One block of K of a panel.
struct RhsBlock {
  /// The block's part of K, in units of `Microkernel::runLength`.
  Span runs;
  /// Its rows are positions along K, and its columns count from the panel's.
  Matrix matrix;
  /// The stored type, which may be narrower than the accumulators'.
  Type element;
};

struct Microkernel {
  void emit(TileWrapper wrapper);
  RhsBlock getRhsBlock(const Span &runs);
  void prefetch(const RhsBlock &rhs, const Index &firstRow, const Index &k);
  Values addOuterProduct(const Index &firstRow, const Index &k,
                         ValueRange vectors, ValueRange before);
  Values multiplyElements(const RhsBlock &rhs, const Index &firstRow,
                          ValueRange tile);
  Values multiplyCodes(const Span &runs, const Index &firstRow,
                       ValueRange tile);
  void multiplyTile(const RhsBlock &rhs, const Index &firstRow, int64_t height);
  void multiplyRows(const RhsBlock &rhs, const Span &tile);
  void multiplyAlongK(const Index &m);

  KernelContext &context;
  const Gemm &gemm;
  CpuConfigAttr config;
  const Index &batch, &panel;
  const Matrix &lhs, &sums;
  const Span &rows;

  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  CpuAccess access = *config.getRhs();
  bool readsCodes =
      access == CpuAccess::FloatCodes || access == CpuAccess::IntegerCodes;
  int64_t tileM = config.getTile()[0], tileN = config.getTile()[1];
  int64_t lanes = gemm.lanes, tileVectors = tileN / lanes;
  Type type = getComputeType(gemm.sumType);
  /// K is looped over in runs, within which the strides are constant.
  int64_t runLength = 1, runsPerBlock = 1;
  /// If the number of rows varies: the `share` of `prefetch`.
  Value liveShare;
};

RhsBlock Microkernel::getRhsBlock(const Span &runs) {
  Value rhs = gemm.rhs.value;
  if (readsCodes)
    return {runs};
  if (access != CpuAccess::Packed) {
    auto find = [=, this](const Index &k) {
      return *evaluator.locate(rhs, gemm.rhs.locate(batch, k, panel * tileN));
    };
    auto locate = [=](const Index &k, const Index &n) {
      return find(k).second + n;
    };
    return {runs,
            {find(0).first, locate},
            gemm.getRhsStorage(tileN).type.getElementType()};
  }

  Span ks = b.cut(b.countLive(gemm.kBox), runsPerBlock * runLength,
                  runs.begin / runsPerBlock);
  Matrix packed{b.allocate(type, ks.getMaxLength() * tileN),
                [=, this](const Index &k, const Index &n) {
                  return (k - ks.begin) * tileN + n;
                }};
  Span columns = gemm.getColumns(b, tileN, panel);
  auto get = [&](const Index &k, const Index &n) {
    return gemm.read(evaluator, gemm.rhs, batch, k, n);
  };
  copyMatrix(b, ks, columns, get, packed.skipColumns(columns.begin * -1));
  return {runs, packed, gemm.sumType};
}

void Microkernel::prefetch(const RhsBlock &rhs, const Index &firstRow,
                           const Index &k) {
  auto fetch = [&](const Index &first, int64_t count) {
    int64_t line = kCacheLineBytes / getElementBytes(rhs.element);
    for (int64_t offset = 0; offset < count; offset += line)
      b.prefetch(rhs.matrix.buffer, first + offset);
  };
  if (access == CpuAccess::InPlace)
    return fetch(rhs.matrix.locate(k + kPrefetchDistance, 0), tileN);
  // The next block of a streamed operand lies right behind this one. Each tile
  // fetches its share of that block, a little at each position along K.
  int64_t blockK = rhs.runs.getMaxLength() * runLength;
  int64_t share =
      divideCeilSigned(tileN, divideCeilSigned(rows.getMaxLength(), tileM));
  Index firstK = rhs.runs.begin * runLength;
  Index tile = (firstRow - rows.begin) / tileM;
  Index next = rhs.matrix.locate(firstK, 0) + blockK * tileN;
  Index step = tile * blockK + (k - firstK);
  if (!liveShare)
    return fetch(next + step * share, share);
  Expr offset = Expr(b, b.materialize(step)) * Expr(b, liveShare);
  fetch(next + b.getPool().getVariable(2 * blockK * tileN, offset.value()),
        divideCeilSigned(tileN, 2));
}

Values Microkernel::addOuterProduct(const Index &firstRow, const Index &k,
                                    ValueRange vectors, ValueRange before) {
  Values after;
  for (int64_t row = 0; after.size() < before.size(); ++row) {
    Value factor = lhs.load(b, firstRow + row, k);
    for (Value vector : vectors)
      after.push_back(multiplyAdd(b, factor, vector, before[after.size()]));
  }
  return after;
}

Values Microkernel::multiplyElements(const RhsBlock &rhs, const Index &firstRow,
                                     ValueRange tile) {
  auto add = [&](const Index &k, ValueRange before) {
    if (config.getPrefetchRhs())
      prefetch(rhs, firstRow, k);
    Values vectors;
    Index offset = rhs.matrix.locate(k, 0) + b.lane(lanes);
    for (int64_t i = 0; i < tileVectors; ++i) {
      Value vector = b.load(rhs.matrix.buffer, offset + i * lanes);
      if (access != CpuAccess::Packed)
        vector = gemm.toSumType(
            b, emitConvert(b, emitDecode(b, vector, rhs.element), rhs.element,
                           typeOf(gemm.rhs.value).getElementType()));
      vectors.push_back(vector);
    }
    return addOuterProduct(firstRow, k, vectors, before);
  };
  // A panel that only one tile reads is bound by memory, so K is interleaved.
  Span runs = rhs.runs;
  bool isReadOnce =
      access == CpuAccess::Streamed && rows.getMaxLength() <= tileM;
  int64_t streams = isReadOnce && !runs.length && !runs.end
                        ? std::gcd(runs.getMaxLength(), kStreams)
                        : 1;
  runs.lengths.front() /= streams;
  return b.fold(runs, tile, [&](const Index &run, ValueRange before) {
    return b.fold(runLength, before, [&](const Index &inRun, Values values) {
      for (int64_t stream : llvm::seq(streams))
        values = add((run + stream * runs.getMaxLength()) * runLength + inRun,
                     values);
      return values;
    });
  });
}

/// Unrolls each word, so that its codes take constant shifts. LLVM then loads a
/// word once, and a scale once for each run.
Values Microkernel::multiplyCodes(const Span &runs, const Index &firstRow,
                                  ValueRange tile) {
  SmallVector<Index> columns = getCodeColumns(b, gemm, tileN, panel);
  int64_t perWord = findDequantize(gemm, gemm.rhs).getCodesPerWord();
  auto addWord = [&](const Index &first, Values values) {
    for (int64_t code : llvm::seq(perWord)) {
      Index k = first + code;
      Values vectors = llvm::map_to_vector<2>(columns, [&](const Index &n) {
        return b.splat(gemm.read(evaluator, gemm.rhs, batch, k, n), lanes);
      });
      values = addOuterProduct(firstRow, k, vectors, values);
    }
    return values;
  };
  return b.fold(runs, tile, [&](const Index &run, ValueRange before) {
    Index k = run * runLength;
    if (config.getPrefetchRhs())
      prefetchCodes(evaluator, gemm, tileN, batch, panel, k, runLength);
    return b.fold(runLength / perWord, before,
                  [&](const Index &word, ValueRange values) {
                    return addWord(k + word * perWord, values);
                  });
  });
}

void Microkernel::multiplyTile(const RhsBlock &rhs, const Index &firstRow,
                               int64_t height) {
  Index lane = b.lane(lanes);
  // Rows that take a division to locate do so before the loop.
  for (int64_t row = 0; row < height && !gemm.lhs.box.isPrefix(); ++row)
    lhs.locate(firstRow + row, 0);
  clobberRegisters(b, context.machine);
  Values tile(height * tileVectors, b.splat(b.zero(type), lanes));
  if (access == CpuAccess::IntegerCodes)
    tile = multiplyIntegers(context, gemm, batch, lhs, firstRow, height, panel);
  else if (access == CpuAccess::FloatCodes)
    tile = multiplyCodes(rhs.runs, firstRow, tile);
  else
    tile = multiplyElements(rhs, firstRow, tile);

  // Each block of K is summed from zero, which keeps rounding errors small.
  auto locate = [&](int64_t i) {
    return sums.locate(firstRow + i / tileVectors,
                       i % tileVectors * lanes + lane);
  };
  auto addEarlierBlocks = [&] {
    Values totals;
    for (auto [i, sum] : llvm::enumerate(tile))
      totals.push_back(
          (Expr(b, b.load(sums.buffer, locate(i))) + Expr(b, sum)).value());
    return totals;
  };
  if (Value isFirst = b.isInside(rhs.runs.begin, 1))
    tile = b.choose(isFirst, [&] { return tile; }, addEarlierBlocks);
  for (auto [i, sum] : llvm::enumerate(tile))
    b.store(sums.buffer, locate(i), sum);
  clobberRegisters(b, context.machine);
}

/// If the number of rows varies, the last tile takes the lowest of a few
/// heights that holds them.
void Microkernel::multiplyRows(const RhsBlock &rhs, const Span &tile) {
  if (!tile.end)
    return b.forEachChunk(tile, tileM, [&](const Index &first, int64_t height) {
      multiplyTile(rhs, first, height);
    });
  std::set<int64_t> heights(tile.lengths.begin(), tile.lengths.end());
  for (int64_t height : {int64_t{1}, tileM / 3, 2 * tileM / 3})
    if (height > 0 && height < tile.getMaxLength())
      heights.insert(height);
  Expr live(b, b.getLiveLength(tile));
  for (int64_t lower = 0; int64_t height : heights)
    b.when(((live > std::exchange(lower, height)) & (live <= height)).value(),
           [&] { multiplyTile(rhs, tile.begin, height); });
}

void Microkernel::multiplyAlongK(const Index &m) {
  int64_t sizeK = gemm.getK(), sizeN = gemm.getN(), rest = sizeK % lanes;
  Size live = gemm.kBox.getCount();
  b.forEach(tileVectors, [&](const Index &vector) {
    // Columns past N repeat the last one.
    SmallVector<Index> columns;
    for (int64_t i : llvm::seq(lanes)) {
      Index n = panel * tileN + vector * lanes + i;
      columns.push_back(
          n.getMax() < sizeN ? n : b.clamp(b.materialize(n), true, sizeN));
    }
    auto addChunk = [&](const Index &first, int64_t count, ValueRange before) {
      Index k = first + b.lane(count);
      Value isLive = b.isLive(k, live);
      auto widen = [&](Value value) {
        value = evaluator.select(isLive, value, b.zero(type));
        return b.widen(b.splat(value, count), lanes, b.zero(type));
      };
      Value factors = widen(lhs.load(b, m, k));
      Values after;
      for (auto [n, sum] : llvm::zip_equal(columns, before)) {
        Value elements = gemm.read(evaluator, gemm.rhs, batch, k, n);
        after.push_back(multiplyAdd(b, factors, widen(elements), sum));
      }
      return after;
    };
    Values partials(lanes, b.splat(b.zero(type), lanes));
    partials = b.fold(b.getSpan(sizeK / lanes, divideCeil(live, lanes)),
                      partials, [&](const Index &chunk, ValueRange before) {
                        return addChunk(chunk * lanes, lanes, before);
                      });
    if (rest != 0)
      partials = addChunk(sizeK - rest, rest, partials);
    sums.store(b, m, vector * lanes + b.lane(lanes), sumEach(b, partials));
  });
}

void Microkernel::emit(TileWrapper wrapper) {
  auto forEachTile = [&](function_ref<void(Span)> accumulate) {
    b.forEachPiece(rows, tileM, [&](const Span &tile) {
      wrapper ? wrapper(tile, [&] { accumulate(tile); }) : accumulate(tile);
    });
  };
  if (access == CpuAccess::AlongK)
    return forEachTile([&](const Span &tile) {
      b.forEach(tile, [&](const Index &m) { multiplyAlongK(m); });
    });

  int64_t sizeK = gemm.getK(), kBlock = config.getKBlock();
  // Locating an element may emit code, which `estimate` discards.
  b.estimate([&] {
    if (!gemm.kBox.isPrefix() || readsCodes)
      return;
    auto locate = [&](const Index &k) { return lhs.locate(rows.begin, k); };
    int64_t length = findKRun(sizeK, kBlock, b.getPool(), locate).length;
    // The loop over K can stop only between runs.
    Size live = gemm.kBox.getCount();
    if (length != sizeK && divideFloor(live, length) * length == live)
      runLength = length;
  });
  // The integer microkernel takes all of K at once.
  if (readsCodes)
    runLength = access == CpuAccess::FloatCodes ? findCodeRun(gemm) : sizeK;
  runsPerBlock =
      getEvenBlock(sizeK / runLength, std::max<int64_t>(kBlock / runLength, 1));
  if (rows.end) {
    Expr tiles = codegen::emit<arith::DivUIOp>(
        Expr(b, b.getLiveLength(rows)) + (tileM - 1), tileM);
    liveShare =
        codegen::emit<arith::DivUIOp>(tiles + (tileN - 1), tiles).value();
  }
  // Even a K of zero takes one block, which gives the sums their zeros.
  Size live = divideFloor(gemm.kBox.getCount(), runLength);
  Span all = b.getSpan(sizeK / runLength, live);
  b.forEachPiece(
      b.getSpan(sizeK / runLength, max(live, 1)), runsPerBlock, [&](Span runs) {
        runs.end = all.end;
        RhsBlock rhs = getRhsBlock(runs);
        forEachTile([&](const Span &tile) { multiplyRows(rhs, tile); });
      });
}

} // namespace

void multiplyPanel(KernelContext &context, const Gemm &gemm,
                   CpuConfigAttr config, const Index &batch, const Matrix &lhs,
                   const Span &rows, const Index &panel, const Matrix &sums,
                   TileWrapper wrapper) {
  Microkernel{context, gemm, config, batch, panel, lhs, sums, rows}.emit(
      wrapper);
}

} // namespace weir::codegen::cpu
