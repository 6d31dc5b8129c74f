//===- SimtAttention.cpp - Attention in f32, without a matrix unit --------===//
// For each block of keys, a workgroup multiplies the queries by the keys, turns
// the scores into weights in shared memory, and adds the weighted values to its
// registers.
//
// Many rows make both products GEMMs, whose operands pass through shared
// memory. Few rows leave them bound by memory, so each thread then loads its
// own keys and values, and several threads share each sum.

#include "compiler/Codegen/Gpu/Attention/AttentionTile.h"
#include "compiler/Codegen/Gpu/Products/SimtTile.h"

#include <bit>
#include <numeric>

namespace weir::codegen::gpu {
namespace {

/// What one thread computes of a product. Its sums are `rows` rows of `vectors`
/// vectors each, over part number `part` of K.
struct Share {
  Index getColumn(int64_t vector) const { return column + vector * step; }

  Index row, column, part;
  int64_t rows, vectors, step, parts;
  /// Without tiles: how many neighbours along K the thread takes at a time.
  int64_t lanesK = 0;
};

/// A matrix in shared memory, by rows.
struct SharedRows {
  Index locate(const Index &row, const Index &column) const {
    return row * stride + column;
  }

  Buffer buffer;
  int64_t stride;
};

/// An operand that is in shared memory already.
struct ResidentTile : SharedTile {
  Values startCopy(const Index &, const Index &) override { return {}; }
  void endCopy(const Index &, ValueRange) override {}
};

class SimtAttention : AttentionTile {
public:
  SimtAttention(GpuBuilder &b, Evaluator &evaluator);
  void run();

private:
  Share getShare(const Gemm &gemm, int64_t lanesK, int64_t lanesN) const;
  Values getZeros(const Share &share);
  Values accumulate(const Share &share, const SharedRows &lhs, const Index &k,
                    ArrayRef<Values> rhs, Values sums);
  Values multiplyDirectly(Gemm &gemm, const Share &share, const SharedRows &lhs,
                          ValueRange sums);
  void stageQueries();
  void computeScores();
  std::pair<Value, Value> computeWeights(Value oldMax, Value oldSum);
  Values addValues(Values sums);
  void storeResults(Value max, Value sum, ValueRange sums);

  void storeForRow(Value value);
  Value combineSlots(const Index &row, Combiner combiner);

  int64_t tileK;
  bool isTiled;
  Share scoreShare, valueShare;
  std::optional<SimtTile> queryTile, keyTile, valueTile;

  /// For the softmax, `slots` threads share a row. Any others idle.
  int64_t slots;
  Index ownRow, slot;
  /// `scores` has a tile for each part of K. The weights replace the first.
  SharedRows queries{}, scores{};
  Buffer perThread{}, perRow{};
};

SimtAttention::SimtAttention(GpuBuilder &b, Evaluator &evaluator)
    : AttentionTile(
          b, evaluator,
          getValueTile(b.config.getTile(), b.config.getThreadTile(),
                       b.config.getStages() != 0,
                       Attention(evaluator.getDispatch()).valueWidth)),
      tileK(b.config.getTile()[2]), isTiled(b.config.getStages() != 0),
      slots(std::min<int64_t>(std::bit_floor<uint64_t>(threads / tileRows),
                              blockKeys / kLanes)) {
  int64_t lanes = b.config.getThreadTile()[2];
  scoreShare = getShare(scoring, lanes, kLanes);
  valueShare = getShare(weighting, kLanes, lanes);
  ownRow = b.limit(thread / slots, tileRows);
  slot = thread % slots;

  auto allocate = [&](int64_t size) {
    return b.allocateShared(b.getF32Type(), size);
  };
  perThread = allocate(threads);
  perRow = allocate(tileRows);
  scores.stride = blockKeys + kLanes;
  int64_t scoreCount = scoreShare.parts * tileRows * scores.stride;
  if (!isTiled) {
    // At the end, the threads' sums meet where the scores were.
    scores.buffer = allocate(std::max(scoreCount, threads * lanes));
    queries.stride = llvm::alignTo(attention.keyWidth, tileK);
    queries.buffer = allocate(tileRows * queries.stride);
    return;
  }
  // The scores take the place of the queries and keys that they come from.
  int64_t queryCount = SimtTile::countElements(b, scoring.lhs);
  scores.buffer = allocate(std::max(
      scoreCount, queryCount + SimtTile::countElements(b, scoring.rhs)));
  queryTile.emplace(scoring, scoring.lhs, thread, scores.buffer);
  keyTile.emplace(scoring, scoring.rhs, thread, scores.buffer, queryCount);
  valueTile.emplace(weighting, weighting.rhs, thread);
}

Share SimtAttention::getShare(const Gemm &gemm, int64_t lanesK,
                              int64_t lanesN) const {
  int64_t width = gemm.rhs.tileSize;
  if (isTiled) {
    int64_t across = threads * kLanes / tileRows, step = across * kLanes;
    return {thread / across * kLanes,
            thread % across * kLanes,
            0,
            kLanes,
            width / step,
            step,
            1};
  }
  // Neighbouring threads read neighbouring vectors.
  int64_t across = width / lanesN, parts = threads / across;
  bool isKMajor = gemm.rhs.isKMajor;
  auto [outer, inner] = thread.divide(isKMajor ? parts : across);
  return {0,
          (isKMajor ? outer : inner) * lanesN,
          isKMajor ? inner : outer,
          tileRows,
          lanesN / kLanes,
          kLanes,
          parts,
          lanesK};
}

Values SimtAttention::getZeros(const Share &share) {
  return Values(share.rows * share.vectors,
                b.splat(b.zero(b.getF32Type()), kLanes));
}

/// `rhs` has the thread's vectors for each of some positions from `k`.
Values SimtAttention::accumulate(const Share &share, const SharedRows &lhs,
                                 const Index &k, ArrayRef<Values> rhs,
                                 Values sums) {
  for (int64_t first = 0; first < std::ssize(rhs); first += kLanes)
    for (int64_t i : llvm::seq(share.rows)) {
      Value left = b.load(
          lhs.buffer, lhs.locate(share.row + i, k + first + b.lane(kLanes)));
      for (int64_t lane : llvm::seq(kLanes))
        for (auto [j, right] : llvm::enumerate(rhs[first + lane])) {
          Value &sum = sums[i * share.vectors + j];
          sum = multiplyAdd(b, b.takeLanes(left, lane, 1), right, sum);
        }
    }
  return sums;
}

/// Adds `lhs` times the right operand's present range of K to `sums`.
Values SimtAttention::multiplyDirectly(Gemm &gemm, const Share &share,
                                       const SharedRows &lhs, ValueRange sums) {
  // If the sums leave registers for it, a loop's iteration has two steps, so
  // that their loads overlap.
  bool hasRoom = tileRows * b.config.getThreadTile()[2] <= 16;
  int64_t stepK = share.parts * share.lanesK, lanesN = share.vectors * kLanes;
  int64_t steps = llvm::divideCeilSigned(gemm.rangeK, stepK);
  int64_t unroll = std::gcd(steps, hasRoom ? 2 : 1);
  int64_t loadK = gemm.rhs.isKMajor ? share.lanesK : 1;
  auto iterate = [&](const Index &iteration, ValueRange before) {
    Values after = before;
    for (int64_t step : llvm::seq(unroll)) {
      Index k = (iteration * unroll + step) * stepK + share.part * share.lanesK;
      SmallVector<Values> rhs;
      for (int64_t i = 0; i < share.lanesK; i += loadK)
        for (Value line :
             gemm.loadBlock(gemm.rhs, gemm.split * gemm.rangeK + k + i, loadK,
                            share.column, lanesN))
          rhs.push_back(
              llvm::map_to_vector<2>(llvm::seq(share.vectors), [&](int64_t j) {
                return b.takeLanes(line, j * kLanes, kLanes);
              }));
      after = accumulate(share, lhs, k, rhs, after);
    }
    return after;
  };
  return b.fold(steps / unroll, sums, iterate);
}

void SimtAttention::stageQueries() {
  int64_t vectors = queries.buffer.size / kLanes;
  b.forEach(llvm::divideCeilSigned(vectors, threads), [&](const Index &round) {
    b.whenInside(round * threads + thread, vectors, [&](const Index &vector) {
      Index offset = vector * kLanes + b.lane(kLanes);
      auto [row, d] = offset.divide(queries.stride);
      b.store(queries.buffer, offset, scoring.getFactor(scoring.lhs, d, row));
    });
  });
  b.barrier();
}

void SimtAttention::computeScores() {
  const Share &share = scoreShare;
  auto multiply = [&](const Index &stage, const Index &, ValueRange sums) {
    return queryTile->multiply(
        *keyTile, stage, {share.row / kLanes, share.column / kLanes}, sums);
  };
  Values sums =
      isTiled ? scoring.emitMainLoop(*queryTile, *keyTile, getZeros(share),
                                     multiply)
              : multiplyDirectly(scoring, share, queries, getZeros(share));
  for (auto [i, sum] : llvm::enumerate(sums)) {
    Index row = share.part * tileRows + share.row + i / share.vectors;
    b.store(
        scores.buffer,
        scores.locate(row, share.getColumn(i % share.vectors) + b.lane(kLanes)),
        sum);
  }
  b.barrier();
}

/// Gives the row's new maximum, and this thread's part of its new sum. Leaves
/// the factor for the row's earlier sums in `perRow`.
std::pair<Value, Value> SimtAttention::computeWeights(Value oldMax,
                                                      Value oldSum) {
  Index row = locateRow(ownRow);
  // Replaces each of this thread's vectors, and folds the new elements.
  auto replaceScores = [&](Value init, function_ref<Value(Index)> getNew,
                           Combiner combiner) {
    auto step = [&](const Index &i, ValueRange before) {
      Index column = (i * slots + slot) * kLanes + b.lane(kLanes);
      Value vector = getNew(column);
      b.store(scores.buffer, scores.locate(ownRow, column), vector);
      return Values{foldLanes(before[0], vector, combiner)};
    };
    auto loop = [&] { return b.fold(blockKeys / kLanes / slots, init, step); };
    Value hasRow = b.isInside(thread, tileRows * slots);
    return (hasRow ? b.choose(hasRow, loop, [&] { return Values{init}; })
                   : loop())[0];
  };
  auto load = [&](int64_t part, const Index &column) {
    return Expr(b, b.load(scores.buffer,
                          scores.locate(part * tileRows + ownRow, column)));
  };
  auto modify = [&](const Index &column) {
    Expr raw = load(0, column);
    for (int64_t part = 1; part < scoreShare.parts; ++part)
      raw = raw + load(part, column);
    return modifyScores(raw.value(), row, scoring.rhs.first + column);
  };
  b.store(perThread, thread, replaceScores(oldMax, modify, getHigher));
  b.barrier();

  Value max = combineSlots(ownRow, getHigher);
  Expr factor(b,
              attention.getFactor(b, (Expr(b, oldMax) - Expr(b, max)).value()));
  auto weigh = [&](const Index &column) {
    return attention.getWeight(b, load(0, column).value(),
                               b.splat(max, kLanes));
  };
  auto addTerms = [&](Value x, Value y) {
    Value term = attention.getTerm(b, x);
    return add(term, attention.getTerm(b, y));
  };
  Value sum =
      replaceScores((Expr(b, oldSum) * factor).value(), weigh, addTerms);
  storeForRow(factor.value());
  b.barrier();
  return {max, sum};
}

void SimtAttention::storeForRow(Value value) {
  b.when(b.both(b.isInside(thread, tileRows * slots), b.isInside(slot, 1)),
         [&] { b.store(perRow, ownRow, value); });
}

Values SimtAttention::addValues(Values sums) {
  const Share &share = valueShare;
  for (auto [i, sum] : llvm::enumerate(sums)) {
    Value factor = b.load(perRow, share.row + i / share.vectors);
    sum = (Expr(b, sum) * Expr(b, b.splat(factor, kLanes))).value();
  }
  if (!isTiled) {
    sums = multiplyDirectly(weighting, share, scores, sums);
    b.barrier();
    return sums;
  }
  auto multiply = [&](const Index &stage, const Index &tile,
                      ValueRange before) {
    auto addFour = [&](const Index &four, ValueRange some) {
      Index first = four * kLanes;
      auto rhs = llvm::map_to_vector(llvm::seq(kLanes), [&](int64_t k) {
        return valueTile->loadVectors(stage, first + k, share.column / kLanes,
                                      share.vectors);
      });
      return accumulate(share, scores, tile * tileK + first, rhs, some);
    };
    return b.fold(tileK / kLanes, before, addFour);
  };
  ResidentTile weights;
  return weighting.emitMainLoop(weights, *valueTile, sums, multiply);
}

void SimtAttention::storeResults(Value max, Value sum, ValueRange sums) {
  const Share &share = valueShare;
  b.store(perThread, thread, sum);
  storeForRow(max);
  b.barrier();
  auto store = [&](const Index &row, const Index &column, ValueRange vectors) {
    b.whenLive(scoring.lhs.first + row, attention.rows, [&](const Index &at) {
      Value greatest = b.load(perRow, row);
      Value total = combineSlots(row, add);
      for (auto [j, vector] : llvm::enumerate(vectors))
        storeVector(at, column + j * share.step, vector, greatest, total);
    });
  };

  SharedRows partials{scores.buffer, weighting.rhs.tileSize};
  b.forEach(share.rows, [&](const Index &i) {
    Values vectors = selectRow(b, sums, share.rows, i);
    if (isTiled)
      return store(share.row + i, share.column, vectors);
    for (auto [j, vector] : llvm::enumerate(vectors))
      b.store(partials.buffer,
              partials.locate(share.part, share.getColumn(j) + b.lane(kLanes)),
              vector);
    b.barrier();
    b.whenInside(thread, partials.stride / kLanes, [&](const Index &own) {
      auto load = [&](int64_t number) {
        return b.load(partials.buffer,
                      partials.locate(number, own * kLanes + b.lane(kLanes)));
      };
      Value total = load(0);
      for (int64_t number = 1; number < share.parts; ++number)
        total = add(total, load(number));
      store(i, own * kLanes, total);
    });
    b.barrier();
  });
}

/// Combines what the threads of `row` have left in `perThread`.
Value SimtAttention::combineSlots(const Index &row, Combiner combiner) {
  Value result;
  int64_t lanes = getDividingLanes(slots);
  for (int64_t i = 0; i < slots; i += lanes)
    result = foldLanes(
        result, b.load(perThread, row * slots + i + b.lane(lanes)), combiner);
  return result;
}

void SimtAttention::run() {
  if (!isTiled)
    stageQueries();
  // The loop carries the maximum and the sum of the row, and then the results.
  auto step = [&](const Index &block, Value, ValueRange before) {
    scoring.rhs.first = block * blockKeys;
    weighting.split = block;
    computeScores();
    auto [max, sum] = computeWeights(before[0], before[1]);
    Values after = {max, sum};
    after.append(addValues(before.drop_front(2)));
    return after;
  };
  Expr zero(b, b.zero(b.getF32Type()));
  Values carried = {zero.like(kLowestScore).value(), zero.value()};
  carried.append(getZeros(valueShare));
  carried = foldVisibleKeys(
      evaluator, attention, getKeyLoop(), carried, step,
      [&](ValueRange values) { return getLeastMax(ownRow, values[0]); });
  storeResults(carried[0], carried[1], ArrayRef(carried).drop_front(2));
}

} // namespace

void emitAttention(GpuBuilder &b, Evaluator &evaluator) {
  SimtAttention(b, evaluator).run();
}

} // namespace weir::codegen::gpu
