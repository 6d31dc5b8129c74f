//===- PackedGemv.cpp - A few vectors times a large matrix ----------------===//
// The matrix is read once, so the kernel's job is to keep memory busy:
//
//   load the first two blocks of the matrix
//   put the activations in shared memory
//   for each pair of blocks:
//     multiply the first, and load its successor; then the same for the second
//   add up the threads' sums, and run the epilogue
//
// A group of threads shares the K of a few columns, and all groups of a
// workgroup share the activations. If those do not fit in shared memory, the
// loop stops to replace them, a `chunk` at a time.

#include "compiler/Codegen/Gpu/Products/PackedMatrix.h"

#include <numeric>

namespace weir::codegen::gpu {
namespace {

using llvm::divideCeilSigned;

/// Activations are rounded in blocks of this many.
constexpr int64_t kRoundingBlock = 32;
constexpr int64_t kBanks = 32, kWordBytes = 4;
/// How many activations or sums a thread moves to shared memory at a time.
constexpr int64_t kBatch = 16;

class PackedGemv {
public:
  PackedGemv(Gemm &gemm, function_ref<DotBytes> dotBytes);
  void emit();

private:
  /// Puts the chunk of activations at `k` in shared memory.
  void stage(const Index &k);
  Exprs roundToBytes(const Exprs &elements, Expr &scale);
  /// Adds the unpacked block times the activations at `k` of the chunk to
  /// `sums`, which has the thread's results by rows.
  void multiplyFloats(const Index &k, Exprs &sums);
  void multiplyIntegers(const Index &k, Exprs &sums);
  void finish(const Exprs &sums);

  /// The padding puts the runs of neighbouring threads in different banks.
  static Index pad(const Index &word) { return word + word / kBanks * kLanes; }
  Exprs loadWords(const Index &first, int64_t count);
  void storeWords(const Index &first, ArrayRef<Expr> words);

  Gemm &gemm;
  GpuBuilder &b;
  function_ref<DotBytes> dotBytes;
  bool rounds;
  /// The thread's M, N and K.
  int64_t rows, columns, length;
  /// The threads of a group, the groups, and the K that shared memory holds.
  int64_t groupSize, groups, chunk;
  Index thread, group, rank;
  PackedMatrix matrix;
  /// The activations as floats, or as words of four bytes; later the sums.
  Buffer shared;
  /// Rounded activations and the matrix both have one scale for this much K.
  int64_t integerRun;
  /// For each such run of activations.
  Buffer scales;
};

PackedGemv::PackedGemv(Gemm &gemm, function_ref<DotBytes> dotBytes)
    : gemm(gemm), b(gemm.b), dotBytes(dotBytes),
      rounds(b.config.getIntegerDot()), rows(b.config.getThreadTile()[0]),
      columns(b.config.getThreadTile()[1]), length(b.config.getThreadTile()[2]),
      groupSize(b.config.getTile()[2] / length),
      groups(b.config.getThreads() / groupSize),
      chunk(std::min<int64_t>(b.config.getChunk(),
                              llvm::alignTo(gemm.rangeK, kSplitKUnit))),
      thread(b.getThread()),
      group(gemm.rhs.isKMajor ? thread / groupSize : thread % groups),
      rank(gemm.rhs.isKMajor ? thread % groupSize : thread / groups),
      matrix(gemm, group * columns),
      integerRun(std::min(matrix.scales.unit.k, kRoundingBlock)) {
  int64_t words =
      std::max(rows * chunk / (rounds ? kWordBytes : 1),
               b.config.getThreads() * std::min(rows * columns, kBatch));
  shared = b.allocateShared(b.getF32Type(), pad(words).getConstant());
  if (rounds)
    scales = b.allocateShared(b.getF32Type(), rows * chunk / integerRun);
}

Exprs PackedGemv::loadWords(const Index &first, int64_t count) {
  Exprs words;
  for (int64_t i = 0; i < count; i += kLanes) {
    Value vector = b.load(shared, pad(first + i) + b.lane(kLanes));
    for (int64_t lane : llvm::seq(kLanes))
      words.emplace_back(b, b.takeLanes(vector, lane, 1));
  }
  return words;
}

void PackedGemv::storeWords(const Index &first, ArrayRef<Expr> words) {
  int64_t lanes = getDividingLanes(std::ssize(words));
  for (size_t i = 0; i < words.size(); i += lanes)
    b.store(shared, pad(first + i) + b.lane(lanes),
            b.join(unwrap(Exprs(words.slice(i, lanes)))));
}

/// Neighbouring threads have the rest of the block. Masking a word of codes
/// leaves every few of them as bytes, so `elements` are packed in that order.
Exprs PackedGemv::roundToBytes(const Exprs &elements, Expr &scale) {
  constexpr double kLargest = 127, kLeast = 0x1p-100, kShifter = 0x1.8p23;
  // The maximum is taken on the bits, so that it keeps a NaN.
  Expr largest = elements[0].like(kLeast).bits();
  for (const Expr &x : elements)
    largest = codegen::emit<arith::MaxUIOp>(largest, abs(x).bits());
  Expr ofRun = largest;
  for (int64_t mask = 1, size = std::ssize(elements); size < kRoundingBlock;
       mask *= 2, size *= 2) {
    largest = codegen::emit<arith::MaxUIOp>(
        largest, Expr(b, b.shuffle(largest.value(), largest.like(mask))));
    ofRun = size < integerRun ? largest : ofRun;
  }
  scale = largest.asFloat() * (1 / kLargest);

  Expr factor = kLargest / largest.asFloat();
  // An infinity keeps its sign, and its block's scale makes the sum infinite.
  auto keepInfinities = [&] {
    return llvm::map_to_vector<3>(elements, [&](const Expr &x) {
      return select(abs(x) == kInfinity, copysign(x.like(1), x), 0) + kShifter;
    });
  };
  Exprs codes =
      selectRarely(scale == kInfinity, keepInfinities,
                   llvm::map_to_vector<3>(elements, [&](const Expr &x) {
                     return fma(x, factor, kShifter);
                   }));
  // The block's other runs sum to zero, of which that scale would make a NaN.
  if (integerRun < kRoundingBlock)
    scale = select((scale == kInfinity) & (ofRun != largest), 0, scale);
  int64_t planes = matrix.words.unit.k / kWordBytes;
  Exprs words;
  for (int64_t i : llvm::seq(std::ssize(elements) / kWordBytes)) {
    Expr word = 0;
    for (int64_t byte : llvm::seq(kWordBytes)) {
      Expr code = codes[(i / planes * kWordBytes + byte) * planes + i % planes];
      word = word | (code.bits() & 0xff) << 8 * byte;
    }
    words.push_back(word.asFloat());
  }
  return words;
}

void PackedGemv::stage(const Index &k) {
  int64_t lanes = elementTypeOf(gemm.lhs.value).isF32() ? kLanes : 2 * kLanes;
  if (rounds)
    lanes = std::min(lanes, integerRun);
  int64_t unit = rounds ? std::max(lanes, matrix.words.unit.k) : lanes;
  int64_t threads = b.config.getThreads(), units = rows * chunk / unit;
  int64_t each = std::min(kBatch / unit, divideCeilSigned(units, threads));
  b.forEach(divideCeilSigned(units, each * threads), [&](const Index &round) {
    auto getNumber = [&](int64_t i) {
      return (round * each + i) * threads + thread;
    };
    // All loads come before the first store.
    SmallVector<Exprs> loaded(each);
    for (auto [i, elements] : llvm::enumerate(loaded)) {
      auto [m, ownK] = (b.limit(getNumber(i), units) * unit).divide(chunk);
      Index at = k + ownK;
      // No block then reaches past the end of K, so none needs zeros there.
      if (gemm.sizeK % kSplitKUnit == 0)
        at = b.limit(at / unit, gemm.sizeK / unit) * unit;
      for (int64_t first = 0; first < unit; first += lanes) {
        Value vector = gemm.getFactor(gemm.lhs, at + first + b.lane(lanes), m);
        for (int64_t lane : llvm::seq(lanes))
          elements.emplace_back(b, b.takeLanes(vector, lane, 1));
      }
    }
    for (auto [i, elements] : llvm::enumerate(loaded)) {
      Expr scale = 0;
      Exprs words = rounds ? roundToBytes(elements, scale) : elements;
      b.whenInside(getNumber(i), units, [&](const Index &number) {
        storeWords(number * std::ssize(words), words);
        auto [run, position] = (number * unit).divide(integerRun);
        if (rounds)
          b.when(b.isInside(position, 1),
                 [&] { b.store(scales, run, scale.value()); });
      });
    }
  });
  b.barrier();
}

void PackedGemv::multiplyFloats(const Index &k, Exprs &sums) {
  int64_t run = matrix.scales.isFixed ? 0 : matrix.getScaleRun();
  Exprs unscaled = sums, &terms = run ? unscaled : sums;
  for (int64_t first = 0; first < length; first += kLanes) {
    auto lhs = llvm::map_to_vector(llvm::seq(rows), [&](int64_t m) {
      return loadWords(k + m * chunk + first, kLanes);
    });
    for (int64_t i : llvm::seq(first, first + kLanes))
      for (int64_t n : llvm::seq(columns)) {
        Expr weight = matrix.decode(i, n);
        for (int64_t m : llvm::seq(rows)) {
          int64_t at = m * columns + n;
          Expr x = lhs[m][i - first];
          terms[at] =
              run && i % run == 0 ? x * weight : fma(x, weight, terms[at]);
          if (run && (i + 1) % run == 0)
            sums[at] = fma(terms[at], matrix.scales.at(i, n), sums[at]);
        }
      }
  }
}

void PackedGemv::multiplyIntegers(const Index &k, Exprs &sums) {
  constexpr int64_t kOnes = 0x01010101;
  int64_t planes = matrix.words.unit.k / kWordBytes, bits = 8 / planes;
  for (int64_t m : llvm::seq(rows)) {
    Exprs lhs = loadWords((k + m * chunk) / kWordBytes, length / kWordBytes);
    for (int64_t first = 0; first < length; first += integerRun) {
      auto dot = [&](function_ref<Expr(int64_t)> getBytes) {
        Value sum = b.zero(b.getI32Type());
        for (int64_t i = first / kWordBytes;
             i < (first + integerRun) / kWordBytes; ++i)
          sum = dotBytes(b, getBytes(i).value(), lhs[i].bits().value(), sum);
        return Expr(b, sum).to<arith::SIToFPOp>(b.getF32Type());
      };
      Expr total = dot([&](int64_t) { return lhs[0].bits().like(kOnes); });
      Expr scale(b, b.load(scales, (k + m * chunk + first) / integerRun));
      for (int64_t n : llvm::seq(columns)) {
        Expr sum = dot([&](int64_t i) {
          Expr word = matrix.words.at(i * kWordBytes, n);
          return word >> i % planes * bits & kOnes * llvm::maxUIntN(bits);
        });
        sum = fma(-matrix.zeros.at(first, n), total, sum) *
              matrix.scales.at(first, n);
        if (matrix.offsets.tensor)
          sum = fma(matrix.offsets.at(first, n), total, sum);
        sums[m * columns + n] = fma(sum, scale, sums[m * columns + n]);
      }
    }
  }
}

/// A batch of sums at a time goes to shared memory, where `fold` threads' sums
/// become one partial sum. Then a thread for each result adds up the partials.
void PackedGemv::finish(const Exprs &sums) {
  int64_t count = std::ssize(sums), threads = b.config.getThreads();
  int64_t batch = count <= kBatch ? count : std::gcd(count, kBatch);
  int64_t lanes = getDividingLanes(batch), fold = std::min(groupSize, kBatch);
  int64_t partials = threads * batch / fold;
  Buffer totals = b.allocateShared(b.getF32Type(), threads * count / fold);
  auto addUp = [&](int64_t terms, function_ref<Value(const Index &)> get) {
    auto add = [&](const Index &i, ValueRange sum) {
      return Values{(Expr(b, sum[0]) + Expr(b, get(i + 1))).value()};
    };
    return b.fold(terms - 1, get(0), add).front();
  };
  auto share = [&](int64_t items, function_ref<void(Index)> body) {
    b.forEach(divideCeilSigned(items, threads), [&](const Index &round) {
      b.whenInside(round * threads + thread, items, body);
    });
  };

  for (int64_t first = 0; first < count; first += batch) {
    b.barrier();
    storeWords((rank * groups + group) * batch,
               ArrayRef(sums).slice(first, batch));
    b.barrier();
    share(partials / lanes, [&](const Index &vector) {
      Value sum = addUp(fold, [&](const Index &i) {
        return b.load(shared,
                      pad(i * partials + vector * lanes) + b.lane(lanes));
      });
      b.store(totals, first / batch * partials + vector * lanes + b.lane(lanes),
              sum);
    });
  }
  b.barrier();
  share(groups * count, [&](const Index &result) {
    auto [m, n] = result.divide(groups * columns);
    auto [pass, slot] = (m * columns + n % columns).divide(batch);
    Value total = addUp(groupSize / fold, [&](const Index &i) {
      return b.load(totals, pass * partials +
                                (i * groups + n / columns) * batch + slot);
    });
    gemm.emitEpilogue(m, n, total);
  });
}

void PackedGemv::emit() {
  int64_t tileK = groupSize * length, count = rows * columns;
  int64_t tiles = divideCeilSigned(gemm.rangeK, tileK);
  Index start = gemm.split * gemm.rangeK;
  Size liveK = gemm.whole.kBox.getCount();
  auto getK = [&](const Index &tile) {
    Index block = (start + tile * tileK) / length + rank;
    return b.limit(block, divideCeilSigned(gemm.sizeK, length)) * length;
  };
  // Runs `update` if this thread has a block in `tile`.
  auto whenNeeded = [&](const Index &tile, ValueRange before,
                        function_ref<Values()> update) {
    Index k = tile * tileK + rank * length;
    Value isInside =
        b.both(b.isInside(k, gemm.rangeK), b.isLive(start + k, liveK));
    return isInside ? b.choose(isInside, update, [&] { return Values(before); })
                    : update();
  };
  // The loop carries the sums, and the loads of each block of a pair.
  int64_t blocks = std::min<int64_t>(tiles, 2);
  Values state(count, b.zero(b.getF32Type()));
  for (int64_t half : llvm::seq(blocks))
    state.append(matrix.load(getK(half)));
  int64_t loads = (std::ssize(state) - count) / blocks;
  bool isOneChunk = gemm.rangeK <= chunk;
  if (isOneChunk)
    stage(start);

  auto step = [&](const Index &pair, ValueRange before) {
    Index pairInChunk = pair % (b.config.getChunk() / (2 * tileK));
    if (!isOneChunk)
      b.when(b.isInside(pairInChunk, 1), [&] {
        b.barrier();
        stage(start + pair * 2 * tileK);
      });
    Values sums = before.take_front(count), next;
    for (int64_t half : llvm::seq(blocks)) {
      Index tile = pair * 2 + half;
      ValueRange loaded = before.slice(count + half * loads, loads);
      sums = whenNeeded(tile, sums, [&] {
        matrix.unpack(getK(tile), loaded);
        Index k = (pairInChunk * 2 + half) * tileK + rank * length;
        Exprs after = wrap(b, sums);
        rounds ? multiplyIntegers(k, after) : multiplyFloats(k, after);
        return unwrap(after);
      });
      auto loadNext = [&] { return matrix.load(getK(tile + 2)); };
      next.append(half + 2 < tiles ? whenNeeded(tile + 2, loaded, loadNext)
                                   : Values(loaded));
    }
    sums.append(next);
    return sums;
  };
  Span pairs(divideCeilSigned(tiles, 2));
  if (!gemm.whole.kBox.isWhole())
    pairs.end = (Expr(b, b.getSize(divideCeil(liveK, 2 * tileK))) -
                 b.toExpr(start / (2 * tileK)))
                    .value();
  Exprs sums =
      wrap(b, ValueRange(b.fold(pairs, state, step)).take_front(count));

  if (!rounds && matrix.scales.isFixed && matrix.getScaleRun()) {
    matrix.unpack(getK(0), ValueRange(state).slice(count, loads));
    for (auto [i, sum] : llvm::enumerate(sums))
      sum = sum * matrix.scales.at(0, i % columns);
  }
  finish(sums);
}

} // namespace

void emitPackedGemv(GpuBuilder &b, Evaluator &evaluator,
                    function_ref<DotBytes> dotBytes) {
  Gemm gemm(b, evaluator, b.config.getTile());
  gemm.selectWorkgroupTile();
  PackedGemv(gemm, dotBytes).emit();
}

} // namespace weir::codegen::gpu
