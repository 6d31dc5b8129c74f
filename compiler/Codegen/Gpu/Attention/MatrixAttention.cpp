//===- MatrixAttention.cpp - Attention on a matrix unit -------------------===//
// As in FlashAttention-2, each warp keeps the queries and the results of its
// rows in registers, and the keys and values pass through shared memory. The
// values of a block are copied while its keys are multiplied, and the next keys
// while its values are.
//
// For the softmax, the four threads of a quad share two rows of each fragment,
// eight rows apart. That is how `mma.sync` leaves the scores, and how it takes
// the weights, so on CUDA neither leaves its registers. Cooperative matrices
// are opaque, and there both pass through shared memory.

#include "compiler/Codegen/Gpu/Attention/MatrixAttention.h"

#include "compiler/Codegen/Gpu/Attention/AttentionTile.h"
#include "compiler/Codegen/Gpu/Attention/UnmaskedBody.h"
#include "compiler/Codegen/Gpu/Products/MatrixTile.h"
#include "compiler/Codegen/Gpu/Products/SimtTile.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <bit>
#include <numbers>

namespace weir::codegen::gpu {
namespace {

using enum MatrixUnit::Side;
/// Square fragments of a matrix, or for each of a thread's rows its vectors.
using Pieces = SmallVector<Values>;

constexpr int64_t kQuadThreads = 4, kHalfFragment = kFragment / 2;

/// How many of a warp's `columns` of results fit in shared memory at a time.
int64_t getStagedColumns(int64_t columns) {
  int64_t fragments = 5;
  while (columns % (fragments * kFragment) != 0)
    --fragments;
  return fragments * kFragment;
}

/// A tile whose sizes are any multiples of a fragment, as tiles whose sizes are
/// powers of two: a head of 80 has one of 64 and one of 16.
class PanelledTile {
public:
  PanelledTile(Gemm &gemm, const Gemm::Operand &whole, MatrixUnit &unit,
               int64_t sizeK)
      : gemm(gemm), whole(whole), unit(unit) {
    for (int64_t mn = 0; mn < whole.tileSize; mn += panels.back().getSize())
      for (int64_t k = 0; k < sizeK; k += panels.back().sizeK) {
        Panel &panel = panels.emplace_back(
            whole, mn, k, std::bit_floor<uint64_t>(sizeK - k), words);
        panel.operand.tileSize = std::bit_floor<uint64_t>(whole.tileSize - mn);
        words += MatrixTile::countWords(unit, panel.operand, panel.sizeK);
      }
  }

  int64_t countWords() const { return words; }
  void place(const Buffer &shared, int64_t start) {
    for (Panel &panel : panels)
      panel.tile.emplace(gemm, panel.operand, unit, panel.sizeK, shared,
                         start + panel.start);
  }
  /// The copy has ended only after `awaitCopies` and a barrier.
  void copy(const Index &k, function_ref<void()> meanwhile = [] {}) {
    Pieces loaded;
    for (Panel &panel : panels) {
      panel.operand.first = whole.first + panel.mn;
      loaded.push_back(panel.tile->startCopy(k + panel.k, 0));
    }
    unit.commitCopies();
    meanwhile();
    for (auto [panel, registers] : llvm::zip_equal(panels, loaded))
      panel.tile->endCopy(0, registers);
  }
  /// Whatever `mn` is at run time, it must lie in the same panel.
  Values loadFragment(MatrixUnit::Side side, const Index &mn, int64_t k) {
    Panel &panel = *llvm::find_if(panels, [&](const Panel &each) {
      return mn.getMin() < each.mn + each.getSize() && k < each.k + each.sizeK;
    });
    return panel.tile->loadFragment(side, 0, mn - panel.mn, k - panel.k);
  }

private:
  struct Panel {
    int64_t getSize() const { return operand.tileSize; }

    Gemm::Operand operand;
    int64_t mn, k, sizeK, start;
    std::optional<MatrixTile> tile = {};
  };

  Gemm &gemm;
  const Gemm::Operand &whole;
  MatrixUnit &unit;
  std::deque<Panel> panels;
  int64_t words = 0;
};

/// What the loops over the keys carry: the maximum of each of the thread's
/// rows, the thread's part of each row's sum, and the warp's results by rows.
struct State {
  State(ValueRange carried, size_t rows, size_t perFragment)
      : maxima(carried.take_front(rows)), sums(carried.slice(rows, rows)) {
    for (size_t i = 2 * rows; i < carried.size(); i += perFragment)
      results.emplace_back(carried.slice(i, perFragment));
  }
  Values flatten() const {
    Values carried = maxima;
    carried.append(sums);
    for (const Values &fragment : results)
      carried.append(fragment);
    return carried;
  }

  Values maxima, sums;
  Pieces results;
};

class MatrixAttention : AttentionTile {
public:
  MatrixAttention(GpuBuilder &b, Evaluator &evaluator,
                  MakeMatrixUnit makeMatrixUnit);
  void run();

private:
  State unflatten(ValueRange carried) const {
    return {carried, rows.size(), zeros.size()};
  }
  /// The first key of vector `number` of one of this thread's rows.
  Index getKey(int64_t number) const {
    return (number * kQuadThreads + thread % kQuadThreads) * lanes;
  }
  void synchronize();
  Pieces loadQueries();
  Pieces multiply(MatrixUnit &unit, const Pieces &left, PanelledTile &right,
                  const Index &firstColumn, Pieces sums);
  Pieces toRows(const Pieces &scores);
  Pieces toFragments(const Pieces &weights, ValueRange factors);
  void rescale(Pieces &results, ValueRange factors);
  Value weigh(Values &scores, Value &max, Value &sum, double scale);
  Values visitBlocks(const Index &first, Value count, ValueRange inits,
                     UnmaskedBody *unmasked);
  void storeResults(const State &state);

  std::unique_ptr<MatrixUnit> keyUnit, valueUnit;
  int64_t warpRows, warpColumns, depth;
  /// A fragment of sums. If it is one value, its layout is unknown.
  Values zeros;
  bool isOpaque;
  /// The neighbouring scores that a thread has.
  int64_t lanes;
  Index firstRow, firstColumn;
  /// This thread's rows in the tile, and their positions among the op's rows.
  Point rows, positions;

  PanelledTile queryTile, keyTile, valueTile;
  Pieces queries;
  /// The keys come first, and opaque scores replace them. The queries before
  /// the loops, and the results after, have all of the memory.
  Buffer shared;
  int64_t scoreStride, weightStart = 0, factorStart = 0;
  TileLayout weightLayout;
};

MatrixAttention::MatrixAttention(GpuBuilder &b, Evaluator &evaluator,
                                 MakeMatrixUnit makeMatrixUnit)
    : AttentionTile(b, evaluator, b.config.getTile()[2]),
      keyUnit(makeMatrixUnit(b, getUnwidenedType(attention.op.getKey()))),
      valueUnit(makeMatrixUnit(b, elementTypeOf(attention.op.getValue()))),
      warpRows(b.config.getWarpTile()[0]),
      warpColumns(b.config.getWarpTile()[2]),
      depth(llvm::alignTo(attention.keyWidth, kFragment)),
      zeros(keyUnit->getZeroSums()), isOpaque(zeros.size() == 1),
      lanes(isOpaque ? kLanes : 2),
      queryTile(scoring, scoring.lhs, *keyUnit, depth),
      keyTile(scoring, scoring.rhs, *keyUnit, depth),
      valueTile(weighting, weighting.rhs, *valueUnit, blockKeys),
      scoreStride(blockKeys + kLanes), weightLayout{tileRows, blockKeys, true} {
  // Warps that share their rows each compute those rows' scores.
  auto [down, across] =
      (thread / kWarpThreads).divide(weighting.rhs.tileSize / warpColumns);
  firstRow = down * warpRows;
  firstColumn = across * warpColumns;
  for (int64_t row = 0; row < warpRows; row += kHalfFragment) {
    rows.push_back(firstRow + row + thread % kWarpThreads / kQuadThreads);
    positions.push_back(locateRow(rows.back()));
  }

  int64_t valueStart =
      std::max(keyTile.countWords(), isOpaque ? tileRows * scoreStride : 0);
  int64_t end = valueStart + valueTile.countWords();
  if (isOpaque) {
    weightStart = end;
    factorStart = weightStart + valueUnit->countWords(weightLayout);
    end = factorStart + tileRows;
  }
  int64_t staged = threads / kWarpThreads * kFragment *
                   (getStagedColumns(warpColumns) + kHalfFragment);
  shared = b.allocateShared(b.getI32Type(),
                            std::max({end, queryTile.countWords(), staged}));
  queryTile.place(shared, 0);
  keyTile.place(shared, 0);
  valueTile.place(shared, valueStart);
}

void MatrixAttention::synchronize() {
  keyUnit->awaitCopies(0);
  b.barrier();
}

Pieces MatrixAttention::loadQueries() {
  queryTile.copy(0);
  synchronize();
  Pieces fragments;
  for (int64_t row = 0; row < warpRows; row += kFragment)
    for (int64_t k = 0; k < depth; k += kFragment)
      fragments.push_back(queryTile.loadFragment(Left, firstRow + row, k));
  b.barrier();
  return fragments;
}

/// Adds the warp's rows `left` times columns of `right` to `sums`.
Pieces MatrixAttention::multiply(MatrixUnit &unit, const Pieces &left,
                                 PanelledTile &right, const Index &firstColumn,
                                 Pieces sums) {
  int64_t down = warpRows / kFragment;
  int64_t steps = std::ssize(left) / down, across = std::ssize(sums) / down;
  for (int64_t k : llvm::seq(steps))
    for (int64_t j : llvm::seq(across)) {
      Values columns =
          right.loadFragment(Right, firstColumn + j * kFragment, k * kFragment);
      for (int64_t i : llvm::seq(down))
        sums[i * across + j] =
            unit.multiply(left[i * steps + k], columns, sums[i * across + j]);
    }
  return sums;
}

/// The vectors of each of this thread's rows, from the warp's fragments.
Pieces MatrixAttention::toRows(const Pieces &scores) {
  int64_t across = blockKeys / kFragment;
  Pieces byRow(rows.size());
  if (!isOpaque) {
    for (auto [i, fragment] : llvm::enumerate(scores))
      for (size_t pair = 0; pair < fragment.size() / 2; ++pair)
        byRow[i / across * 2 + pair % 2].push_back(
            b.join(ArrayRef(fragment).slice(2 * pair, 2)));
    return byRow;
  }
  b.when(b.isInside(firstColumn, 1), [&] {
    for (auto [i, fragment] : llvm::enumerate(scores))
      keyUnit->storeSums(fragment, shared,
                         (firstRow + i / across * kFragment) * scoreStride +
                             i % across * kFragment,
                         scoreStride, weightLayout, weightLayout);
  });
  b.barrier();
  for (auto [row, vectors] : llvm::zip_equal(rows, byRow))
    for (int64_t j : llvm::seq(across)) {
      Value bits =
          b.load(shared, row * scoreStride + getKey(j) + b.lane(lanes));
      vectors.push_back(Expr(b, bits).asFloat().value());
    }
  return byRow;
}

/// The left fragments that hold `weights`. If fragments are opaque, also stores
/// the rows' `factors` for `rescale`.
Pieces MatrixAttention::toFragments(const Pieces &weights, ValueRange factors) {
  if (isOpaque) {
    b.when(b.isInside(firstColumn, 1), [&] {
      for (auto [row, vectors] : llvm::zip_equal(rows, weights))
        for (auto [j, vector] : llvm::enumerate(vectors))
          b.store(shared,
                  weightStart +
                      valueUnit->locate(weightLayout, row, getKey(j) / 2) +
                      b.lane(lanes / 2),
                  b.join(valueUnit->pack(vector)));
      b.when(b.isInside(thread % kQuadThreads, 1), [&] {
        for (auto [row, factor] : llvm::zip_equal(rows, factors))
          b.store(shared, factorStart + row, Expr(b, factor).bits().value());
      });
    });
    b.barrier();
  }
  Pieces fragments;
  for (int64_t i : llvm::seq(warpRows / kFragment))
    for (int64_t j : llvm::seq(blockKeys / kFragment)) {
      const Values &top = weights[2 * i], &bottom = weights[2 * i + 1];
      fragments.push_back(
          isOpaque
              ? valueUnit->loadFragment(Left, weightLayout, shared, weightStart,
                                        firstRow + i * kFragment, j * kFragment)
              : valueUnit->pack({top[2 * j], bottom[2 * j], top[2 * j + 1],
                                 bottom[2 * j + 1]}));
    }
  return fragments;
}

/// Multiplies each row of the warp's results by its factor.
void MatrixAttention::rescale(Pieces &results, ValueRange factors) {
  int64_t across = warpColumns / kFragment;
  for (int64_t i : llvm::seq(warpRows / kFragment)) {
    // With a stride of zero, every column of this matrix has the factors.
    Value matrix;
    if (isOpaque)
      matrix = MatrixLoadOp::create(
          b, zeros[0].getType(),
          b.getAddress(shared, factorStart + firstRow + i * kFragment), 0,
          /*column_major=*/true, /*is_rhs=*/false);
    for (Values &fragment : MutableArrayRef(results).slice(i * across, across))
      for (auto [number, sum] : llvm::enumerate(fragment))
        sum = arith::MulFOp::create(
            b, sum, isOpaque ? matrix : factors[2 * i + number / 2 % 2]);
  }
}

/// Turns a row's `scores` into weights, updates its `max` and `sum`, and gives
/// the factor on its earlier results. The scores and their maximum still lack
/// the factor `scale`.
Value MatrixAttention::weigh(Values &scores, Value &max, Value &sum,
                             double scale) {
  Expr factor = Expr(b, sum).like(1);
  if (!attention.op.getLinear()) {
    Expr old(b, max);
    for (Value vector : scores)
      max = foldLanes(max, vector, getHigher);
    max = combineNeighbours(max, kQuadThreads, getHigher);
    // The difference comes first: a mask's filler times log2(e) may overflow.
    auto raise = [&](const Expr &x) {
      return emit<math::Exp2Op>(
          (x - Expr(b, b.splat(max, getLanes(x.value())))) *
          (scale * attention.op.getRateOrOne() * std::numbers::log2e));
    };
    factor = raise(old);
    for (Value &vector : scores)
      vector = raise({b, vector}).value();
  }
  Value added;
  for (Value vector : scores)
    added = foldLanes(added, attention.getTerm(b, vector), add);
  sum = fma(Expr(b, sum), factor, Expr(b, added)).value();
  return factor.value();
}

/// Visits `count` blocks, which is at least one. `unmasked` may be null.
Values MatrixAttention::visitBlocks(const Index &first, Value count,
                                    ValueRange inits, UnmaskedBody *unmasked) {
  // An unmasked block is whole, and so needs no guards.
  int64_t capacity = unmasked
                         ? attention.keys / blockKeys
                         : llvm::divideCeilSigned(attention.keys, blockKeys);
  auto getStart = [&](const Index &number) {
    return b.toIndex(b.toExpr(first + number), capacity) * blockKeys;
  };
  auto copyKeys = [&](const Index &number) {
    scoring.rhs.first = getStart(number);
    keyTile.copy(0);
  };
  auto step = [&](const Index &number, ValueRange before) {
    auto copyNextKeys = [&] {
      b.when((b.toExpr(number + 1) < Expr(b, count)).value(),
             [&] { copyKeys(number + 1); });
    };
    Index start = getStart(number);
    synchronize();
    Pieces scores(warpRows / kFragment * (blockKeys / kFragment), zeros);
    valueTile.copy(start, [&] {
      scores = multiply(*keyUnit, queries, keyTile, 0, scores);
    });
    synchronize();
    if (!isOpaque)
      copyNextKeys();

    State state = unflatten(before);
    Pieces byRow = toRows(scores);
    Values factors;
    for (auto [i, vectors] : llvm::enumerate(byRow)) {
      for (auto [j, vector] : llvm::enumerate(vectors)) {
        Index key = start + getKey(j) + b.lane(lanes);
        vector = unmasked
                     ? attention.modifyScore(evaluator, vector, batch,
                                             positions[i], key, &unmasked->body)
                     : modifyScores(vector, positions[i], key);
      }
      factors.push_back(weigh(vectors, state.maxima[i], state.sums[i],
                              unmasked ? unmasked->scale : 1));
    }
    Pieces weights = toFragments(byRow, factors);
    if (isOpaque)
      copyNextKeys();
    rescale(state.results, factors);
    state.results =
        multiply(*valueUnit, weights, valueTile, firstColumn, state.results);
    return state.flatten();
  };
  copyKeys(0);
  Span blocks(capacity);
  blocks.end = count;
  return b.fold(blocks, inits, step);
}

/// The results leave through shared memory, a few fragments of each warp at a
/// time, so that the epilogue is written once and stores whole sectors.
void MatrixAttention::storeResults(const State &state) {
  Values sums = llvm::map_to_vector<2>(state.sums, [&](Value sum) {
    return combineNeighbours(sum, kQuadThreads, add);
  });
  int64_t columns = getStagedColumns(warpColumns);
  int64_t stride = columns + kHalfFragment, across = columns / kFragment;
  int64_t passes = std::ssize(state.results) / across;
  Index start = thread / kWarpThreads * kFragment * stride;
  auto storeHalf = [&](const Index &pass, const Index &half) {
    auto [down, piece] = pass.divide(warpColumns / columns);
    Index number = down * 2 + half;
    Index own = half * kHalfFragment + thread % kWarpThreads / kQuadThreads;
    Value max = selectRow(b, state.maxima, std::ssize(rows), number)[0];
    Value sum = selectRow(b, sums, std::ssize(rows), number)[0];
    auto storeRow = [&](const Index &position) {
      b.forEach(across, [&](const Index &j) {
        Index column = j * kFragment + thread % kQuadThreads * kLanes;
        Expr bits(
            b, b.load(shared, start + own * stride + column + b.lane(kLanes)));
        storeVector(position, firstColumn + piece * columns + column,
                    bits.asFloat().value(), max, sum);
      });
    };
    b.whenLive(scoring.lhs.first + firstRow + down * kFragment + own,
               attention.rows, storeRow);
  };
  b.forEach(passes, [&](const Index &pass) {
    b.barrier();
    for (int64_t i : llvm::seq(passes))
      b.when(b.isInside(pass - i, 1), [&] {
        for (int64_t j : llvm::seq(across))
          valueUnit->storeSums(state.results[i * across + j], shared,
                               start + j * kFragment, stride, weightLayout,
                               weightLayout);
      });
    b.barrier();
    b.forEach(2, [&](const Index &half) { storeHalf(pass, half); });
  });
}

void MatrixAttention::run() {
  queries = loadQueries();
  Expr zero(b, b.zero(b.getF32Type()));
  Values carried(rows.size(), zero.like(kLowestScore).value());
  carried.append(rows.size(), zero.value());
  for (int64_t i = 0; i < warpRows * warpColumns; i += kFragment * kFragment)
    carried.append(zeros);

  UnmaskedBody unmasked(attention);
  KeyLoop loop = getKeyLoop();
  loop.runBlocks = 0;
  // A second loop pays only where the instructions for each score set the pace.
  if (!isOpaque && tileRows > kFragment && attention.keys > 2 * blockKeys) {
    loop.conditions = unmasked.conditions;
    loop.stepUnmasked = [&](const Index &first, Value count, ValueRange inits) {
      State state = unflatten(visitBlocks(first, count, inits, &unmasked));
      // A row that has had only minus infinity keeps the lowest maximum.
      for (auto [max, sum] : llvm::zip_equal(state.maxima, state.sums))
        max = select(Expr(b, combineNeighbours(sum, kQuadThreads, add)) == 0,
                     {b, max}, {b, unmasked.applyScale(b, max)})
                  .value();
      return state.flatten();
    };
  }
  carried = foldVisibleKeys(
      evaluator, attention, loop, carried,
      [&](const Index &first, Value count, ValueRange inits) {
        return visitBlocks(first, count, inits, nullptr);
      },
      [&](ValueRange values) {
        return getLeastMax(rows, values.take_front(rows.size()));
      });
  storeResults(unflatten(carried));
}

} // namespace

bool fitsMatrixUnit(const Attention &attention, const Machine &machine) {
  auto fits = [&](Type type) {
    return type.isF16() ||
           (type.isBF16() && (machine.target == Machine::Vulkan ||
                              machine.computeCapability >= kAmpere));
  };
  AttentionOp op = attention.op;
  Type keys = getUnwidenedType(op.getKey()),
       values = elementTypeOf(op.getValue());
  // Linear weights are not yet divided by their sum, and could overflow f16.
  return keys == getUnwidenedType(op.getQuery()) && fits(keys) &&
         fits(values) && !(op.getLinear() && values.isF16());
}

void emitMatrixAttention(GpuBuilder &b, Evaluator &evaluator,
                         MakeMatrixUnit makeMatrixUnit) {
  MatrixAttention(b, evaluator, makeMatrixUnit).run();
}

} // namespace weir::codegen::gpu
