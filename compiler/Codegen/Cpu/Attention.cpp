//===- Attention.cpp - Attention in tiles, with an online softmax ---------===//
// A workgroup takes some rows of one batch. For each run of keys it writes the
// scores to scratch memory, turns them into weights there, and adds the
// weighted values to each row's sums. Many rows share packed copies of the keys
// and the values, and a few rows read them in place.

#include "compiler/Codegen/Common/Attention.h"

#include "compiler/Codegen/Common/Math.h"
#include "compiler/Codegen/Cpu/Kernels.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace weir::codegen::cpu {
namespace {

/// Keys that are read in place are taken this many at a time.
constexpr int64_t kKeysAtOnce = 4;

/// Combines the lanes of `vector`, whose length is a power of two.
Value reduceLanes(KernelBuilder &b, Value vector,
                  function_ref<Value(Value, Value)> combine) {
  for (int64_t half = getLanes(vector) / 2; half > 0; half /= 2) {
    Value low = b.takeLanes(vector, 0, half);
    vector = combine(low, b.takeLanes(vector, half, half));
  }
  return vector;
}

class AttentionKernel {
public:
  explicit AttentionKernel(KernelContext &context) : context(context) {}
  void emit();

private:
  /// Takes two indices of a matrix, of which the second may have lanes.
  using Reader = function_ref<Value(Index, Index)>;

  Expr wrap(Value value) { return {b, value}; }
  Value fill(double number, int64_t count) {
    return b.splat(wrap(b.zero(f32)).like(number).value(), count);
  }
  Value add(Value x, Value y) { return (wrap(x) + wrap(y)).value(); }
  Index locateRow(const Index &m) { return b.locate(attention.rows, m); }
  Value loadRow(const Buffer &buffer, const Index &m) {
    return b.load(buffer, m - rows.begin);
  }
  Index getBlock(const Index &number) {
    return b.getPool().getVariable(blocks, b.materialize(firstBlock + number));
  }

  void multiply(const Span &ks, int64_t width, Reader getLeft, Reader getRight,
                function_ref<void(Index, Index, Value)> finish);
  Value sumEach(ArrayRef<Value> vectors);
  void prefetch(Value cache, const Index &key);
  void scoreInPlace(const Index &number);
  void scorePacked(const Index &number);
  void modifyScores(const Index &m);
  void weighScores(const Index &m);
  void addValues(const Index &firstColumn, int64_t width);
  void addRun();

  KernelContext &context;
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  Attention attention{context.dispatch};
  Type f32 = b.getF32Type();
  bool isPacked = context.config.getRhs() == CpuAccess::Packed;
  int64_t tileM = context.config.getTile()[0],
          tileN = context.config.getTile()[1];
  int64_t lanes = b.getWidth(f32), blockKeys = 2 * lanes;
  int64_t blocks = divideCeilSigned(attention.keys, blockKeys);
  int64_t runBlocks =
      std::min(divideCeilSigned(context.config.getKBlock(), blockKeys), blocks);

  Index batch;
  Span rows = 0;
  /// `sums` has a partial sum of the weights for each key of a block.
  Matrix queries, scores, weighted, sums;
  /// Each row's maximum, and the factor that the last run put on its sums.
  Buffer maxima, factors;
  /// The run of keys that is being emitted.
  Index firstBlock;
  Span run = 0;
};

/// For each of the rows and of `width` columns, sums over `ks` in registers.
void AttentionKernel::multiply(const Span &ks, int64_t width, Reader getLeft,
                               Reader getRight,
                               function_ref<void(Index, Index, Value)> finish) {
  SmallVector<Index> columns;
  for (int64_t first = 0; first < width; first += lanes)
    columns.push_back(first + b.lane(std::min(lanes, width - first)));
  int64_t count = std::ssize(columns);
  b.forEachChunk(rows, tileM, [&](const Index &m, int64_t height) {
    Values tile;
    for (int64_t i : llvm::seq(height * count))
      tile.push_back(fill(0, columns[i % count].getLanes()));
    clobberRegisters(b, context.machine);
    tile = b.fold(ks, tile, [&](const Index &k, Values values) {
      // The shorter side stays in registers.
      Values left(height), right(count);
      for (int64_t i : llvm::seq(height * count)) {
        int64_t row = height < count ? i % height : i / count;
        int64_t column = height < count ? i / height : i % count;
        if (!right[column])
          right[column] = getRight(k, columns[column]);
        if (!left[row])
          left[row] = getLeft(m + row, k);
        Value &sum = values[row * count + column];
        sum = multiplyAdd(b, left[row], right[column], sum);
      }
      return values;
    });
    for (int64_t i : llvm::seq(height * count))
      finish(m + i / count, columns[i % count], tile[i]);
    clobberRegisters(b, context.machine);
  });
}

/// The sums of `kKeysAtOnce` vectors. Shuffles within 16 bytes are the fastest.
Value AttentionKernel::sumEach(ArrayRef<Value> vectors) {
  std::array<SmallVector<int64_t>, 2> masks;
  for (int64_t i : llvm::seq(2 * lanes))
    masks[i / lanes].push_back(i % lanes / 4 * 4 + i % 4 / 2 * lanes +
                               i % 2 * 2 + i / lanes);
  auto addPairs = [&](Value x, Value y) {
    Value even = vector::ShuffleOp::create(b, x, y, masks[0]);
    return add(even, vector::ShuffleOp::create(b, x, y, masks[1]));
  };
  Value sum = addPairs(vectors[0], vectors[1]);
  sum = addPairs(sum, addPairs(vectors[2], vectors[3]));
  for (int64_t half = lanes / 2; half >= kKeysAtOnce; half /= 2) {
    Value low = b.takeLanes(sum, 0, half);
    sum = add(low, b.takeLanes(sum, half, half));
  }
  return sum;
}

/// A cache is read once for each call, and so comes from memory.
void AttentionKernel::prefetch(Value cache, const Index &key) {
  int64_t step = 0;
  for (int64_t d = 0; d < shapeOf(cache).back(); d += step) {
    auto place = evaluator.locate(cache, attention.locateKey(batch, key, d));
    if (!place)
      return;
    b.prefetch(place->first, place->second);
    step = kCacheLineBytes / getElementBytes(place->first.type);
  }
}

/// Vectors run along the width, as the keys lie in memory.
void AttentionKernel::scoreInPlace(const Index &number) {
  Index block = getBlock(number);
  b.forEach(blockKeys / kKeysAtOnce, [&](const Index &group) {
    // Keys past the last one repeat it.
    SmallVector<Index> keys;
    for (int64_t i : llvm::seq(kKeysAtOnce)) {
      Index key = block * blockKeys + group * kKeysAtOnce + i;
      keys.push_back(key.getMax() < attention.keys
                         ? key
                         : b.clamp(b.materialize(key), true, attention.keys));
      prefetch(attention.op.getKey(), key + blockKeys);
      prefetch(attention.op.getValue(), key);
    }
    b.forEachChunk(rows, tileM, [&](const Index &m, int64_t height) {
      auto addChunk = [&](const Index &d, Values tile) {
        auto widen = [&](Value x) {
          return b.widen(b.splat(x, d.getLanes()), lanes, b.zero(f32));
        };
        Values left;
        for (int64_t row : llvm::seq(height))
          left.push_back(widen(queries.load(b, m + row, d)));
        for (auto [i, key] : llvm::enumerate(keys)) {
          Value right = widen(attention.getKey(evaluator, batch, key, d));
          for (int64_t row : llvm::seq(height)) {
            Value &sum = tile[row * kKeysAtOnce + i];
            sum = multiplyAdd(b, left[row], right, sum);
          }
        }
        return tile;
      };
      int64_t whole = attention.keyWidth / lanes;
      Values tile =
          b.fold(whole, Values(height * kKeysAtOnce, fill(0, lanes)),
                 [&](const Index &chunk, ValueRange before) {
                   return addChunk(chunk * lanes + b.lane(lanes), before);
                 });
      if (int64_t rest = attention.keyWidth % lanes)
        tile = addChunk(whole * lanes + b.lane(rest), tile);
      for (int64_t row : llvm::seq(height))
        scores.store(
            b, m + row,
            number * blockKeys + group * kKeysAtOnce + b.lane(kKeysAtOnce),
            sumEach(ArrayRef(tile).slice(row * kKeysAtOnce, kKeysAtOnce)));
    });
  });
}

/// Vectors run along the keys of a block, which is transposed first.
void AttentionKernel::scorePacked(const Index &number) {
  Span keys = b.cut(attention.keys, blockKeys, getBlock(number));
  Matrix panel{
      b.allocate(f32, attention.keyWidth * blockKeys),
      [&](const Index &d, const Index &n) { return d * blockKeys + n; }};
  copyMatrix(
      b, attention.keyWidth, keys,
      [&](const Index &d, const Index &key) {
        return attention.getKey(evaluator, batch, key, d);
      },
      panel.skipColumns(keys.begin * -1));
  multiply(
      attention.keyWidth, blockKeys,
      [&](const Index &m, const Index &d) { return queries.load(b, m, d); },
      [&](const Index &d, const Index &n) { return panel.load(b, d, n); },
      [&](const Index &m, const Index &n, Value score) {
        scores.store(b, m, number * blockKeys + n, score);
      });
}

/// Applies the op's body to a row of the run, and updates the row's maximum.
/// That ignores NaN, which reaches the result through the weights.
void AttentionKernel::modifyScores(const Index &m) {
  Index row = locateRow(m);
  auto getGreater = [&](Value x, Value y) {
    return atLeast(wrap(x), wrap(y)).value();
  };
  auto modifyBlock = [&](const Index &number, ValueRange greatest) {
    Index block = getBlock(number), column = number * blockKeys;
    auto modify = [&](int64_t count) {
      Index key = block * blockKeys + b.lane(count);
      Value score = attention.modifyScore(
          evaluator, scores.load(b, m, column + b.lane(count)), batch, row,
          key);
      Value hidden = fill(attention.getHiddenScore(), 1);
      if (attention.liveKeys != Size(attention.keys))
        score =
            evaluator.select(b.isLive(key, attention.liveKeys), score, hidden);
      return Values{b.widen(score, blockKeys, hidden)};
    };
    int64_t rest = attention.keys % blockKeys;
    Values score = rest == 0     ? modify(blockKeys)
                   : blocks == 1 ? modify(rest)
                                 : b.choose(
                                       b.isInside(block, blocks - 1),
                                       [&] { return modify(blockKeys); },
                                       [&] { return modify(rest); });
    scores.store(b, m, column + b.lane(blockKeys), score[0]);
    return Values{getGreater(greatest[0], score[0])};
  };
  Value old = loadRow(maxima, m);
  Value greatest = reduceLanes(
      b, b.fold(run, b.splat(old, blockKeys), modifyBlock)[0], getGreater);
  b.store(maxima, m - rows.begin, greatest);
  b.store(factors, m - rows.begin, (wrap(old) - wrap(greatest)).value());
}

/// The weights overwrite the scores.
void AttentionKernel::weighScores(const Index &m) {
  Index lane = b.lane(blockKeys);
  Value greatest = b.splat(loadRow(maxima, m), blockKeys);
  Values total =
      b.fold(run, fill(0, blockKeys), [&](const Index &number, ValueRange sum) {
        Index column = number * blockKeys + lane;
        Value weight =
            attention.getWeight(b, scores.load(b, m, column), greatest);
        scores.store(b, m, column, weight);
        return Values{add(sum[0], attention.getTerm(b, weight))};
      });
  sums.store(
      b, m, lane,
      multiplyAdd(b, loadRow(factors, m), sums.load(b, m, lane), total[0]));
}

void AttentionKernel::addValues(const Index &firstColumn, int64_t width) {
  Expr first = wrap(b.materialize(firstBlock * blockKeys));
  Span ks(runBlocks * blockKeys);
  ks.end = atMost(wrap(run.end) * blockKeys,
                  wrap(b.getSize(attention.liveKeys)) - first)
               .value();
  auto getValue = [&](const Index &k, const Index &n) {
    Value key = (first + wrap(b.materialize(k))).value();
    return attention.getValue(evaluator, batch,
                              b.getPool().getVariable(attention.keys, key),
                              firstColumn + n);
  };
  Matrix panel{b.allocate(f32, isPacked ? ks.getMaxLength() * tileN : 0),
               [&](const Index &k, const Index &n) { return k * tileN + n; }};
  if (isPacked)
    forEachVector(b, ks, width, lanes, [&](const Index &k, const Index &n) {
      panel.store(b, k, n, getValue(k, n));
    });
  multiply(
      ks, width,
      [&](const Index &m, const Index &k) { return scores.load(b, m, k); },
      [&](const Index &k, const Index &n) {
        return isPacked ? panel.load(b, k, n) : getValue(k, n);
      },
      [&](const Index &m, const Index &n, Value sum) {
        Value old = weighted.load(b, m, firstColumn + n);
        weighted.store(b, m, firstColumn + n,
                       multiplyAdd(b, loadRow(factors, m), old, sum));
      });
}

void AttentionKernel::addRun() {
  // A touch of each block lets the misses in the TLB overlap.
  if (!isPacked)
    for (Value cache : {attention.op.getKey(), attention.op.getValue()})
      b.forEach(run, [&](const Index &number) {
        prefetch(cache, getBlock(number) * blockKeys);
      });
  b.forEach(run, [&](const Index &number) {
    isPacked ? scorePacked(number) : scoreInPlace(number);
  });
  b.forEach(rows, [&](const Index &m) { modifyScores(m); });
  b.forEachChunk(rows, lanes, [&](const Index &first, int64_t count) {
    Index m = first + b.lane(count);
    b.store(factors, m - rows.begin,
            attention.getFactor(b, loadRow(factors, m)));
  });
  b.forEach(rows, [&](const Index &m) { weighScores(m); });
  b.forEachChunk(attention.valueWidth, tileN,
                 [&](const Index &d, int64_t width) { addValues(d, width); });
}

void AttentionKernel::emit() {
  SmallVector<Span> spans =
      context.distribute({b.countLive(attention.batches), attention.parts,
                          b.countLive(attention.rows)},
                         {1, 1, context.config.getWorkgroup()[0]});
  batch = b.locate(attention.batches, spans[0].begin);
  rows = spans[2];
  queries = Matrix::allocate(b, f32, rows, attention.keyWidth);
  scores = Matrix::allocate(b, f32, rows, runBlocks * blockKeys);
  weighted = Matrix::allocate(b, f32, rows, attention.valueWidth);
  sums = Matrix::allocate(b, f32, rows, blockKeys);
  maxima = b.allocate(f32, rows.getMaxLength());
  factors = b.allocate(f32, rows.getMaxLength());
  b.forEach(rows, [&](const Index &m) {
    b.forEachChunk(attention.keyWidth, lanes, [&](Index d, int64_t count) {
      d = d + b.lane(count);
      queries.store(b, m, d,
                    attention.getQuery(evaluator, batch, locateRow(m), d));
    });
    b.forEachChunk(attention.valueWidth, lanes,
                   [&](const Index &d, int64_t count) {
                     weighted.store(b, m, d + b.lane(count), b.zero(f32));
                   });
    sums.store(b, m, b.lane(blockKeys), b.zero(f32));
    b.store(maxima, m - rows.begin, fill(kLowestScore, 1));
  });

  Team team{b.lane(blockKeys), blockKeys, [&](Value vector, auto combine) {
              return reduceLanes(b, vector, combine);
            }};
  auto step = [&](const Index &first, Value count, ValueRange) {
    firstBlock = first;
    run = Span(runBlocks);
    run.end = count;
    addRun();
    return Values();
  };
  auto getLeastMax = [&](ValueRange) {
    return b.fold(rows, fill(kInfinity, 1), [&](const Index &m, ValueRange x) {
      return Values{atMost(wrap(x[0]), wrap(loadRow(maxima, m))).value()};
    })[0];
  };
  foldVisibleKeys(evaluator, attention,
                  {batch, rows, spans[1].begin, blockKeys, runBlocks, team}, {},
                  step, getLeastMax);

  b.forEach(rows, [&](const Index &m) {
    Value sum = reduceLanes(b, sums.load(b, m, b.lane(blockKeys)),
                            [&](Value x, Value y) { return add(x, y); });
    b.forEachChunk(attention.valueWidth, lanes, [&](Index d, int64_t count) {
      d = d + b.lane(count);
      attention.store(evaluator, spans[1].begin, batch, locateRow(m), d,
                      weighted.load(b, m, d), loadRow(maxima, m), sum);
    });
  });
}

} // namespace

void emitAttention(KernelContext &context) { AttentionKernel(context).emit(); }

LogicalResult splitLaunches(Target &target) {
  bool changed = false;
  target.program->walk([&](DispatchOp dispatch) {
    if (int64_t parts = getConfig(dispatch).getSplitK(); parts > 1) {
      splitKeys(dispatch, parts);
      changed = true;
    }
  });
  if (changed)
    configureDispatches(target, /*mayPrepack=*/false);
  return success();
}

} // namespace weir::codegen::cpu
