//===- NarrowGemv.cpp - A few vectors times narrow weights ----------------===//
// As in a GEMV, a group of threads shares the K of a few results. But 16 bytes
// of weights meet up to 256 bytes of activations, so the workgroup reads those
// once, into shared memory, while the weights are on their way.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Products/NarrowOperand.h"
#include "compiler/Codegen/Gpu/ReductionGroup.h"

namespace weir::codegen::gpu {
namespace {

/// Activations are rounded in blocks of this many.
constexpr int64_t kRoundingBlock = 32;
constexpr int64_t kBanks = 32, kWordBytes = 4;

class NarrowGemv {
public:
  NarrowGemv(Gemm &gemm, function_ref<DotBytes> dotBytes);

  /// Puts the activations of the workgroup's tile at `k` in shared memory.
  void stage(const Index &k);
  /// Adds `block` times the activations at `k` of the tile to `sums`, which has
  /// the thread's results by rows.
  void multiplyFloats(NarrowBlock &block, const Index &k, Exprs &sums);
  void multiplyIntegers(NarrowBlock &block, const Index &k, Exprs &sums);

private:
  void stageRounded(const Index &m, const Index &k, const Index &position);
  /// The padding puts the runs of neighbouring threads in different banks.
  static Index pad(const Index &word) { return word + word / kBanks * kLanes; }
  Exprs loadWords(const Index &first, int64_t count);

  Gemm &gemm;
  GpuBuilder &b;
  function_ref<DotBytes> dotBytes;
  DequantizeOp op;
  /// The thread's M, N and K, and the workgroup's K.
  int64_t rows, columns, length, tileK;
  /// Floats, or words of four bytes and the scale of each block of those.
  Buffer activations, scales;
};

NarrowGemv::NarrowGemv(Gemm &gemm, function_ref<DotBytes> dotBytes)
    : gemm(gemm), b(gemm.b), dotBytes(dotBytes), op(gemm.rhs.packing->op),
      rows(b.config.getThreadTile()[0]), columns(b.config.getThreadTile()[1]),
      length(b.config.getThreadTile()[2]), tileK(b.config.getTile()[2]) {
  bool rounds = b.config.getIntegerDot();
  activations = b.allocateShared(
      rounds ? Type(b.getI32Type()) : b.getF32Type(),
      pad(rows * tileK / (rounds ? kWordBytes : 1)).getConstant());
  if (rounds)
    scales = b.allocateShared(b.getF32Type(), rows * tileK / kRoundingBlock);
}

/// Rounds one block. Masking a word of codes leaves every few of them as bytes,
/// so the activations are packed in that order too.
void NarrowGemv::stageRounded(const Index &m, const Index &k,
                              const Index &position) {
  constexpr double kLargest = 127, kLeast = 0x1p-100, kShifter = 0x1.8p23;
  Exprs elements;
  // The maximum is taken on the bits, so that it keeps a NaN.
  Expr largest(b, b.zero(b.getI32Type()));
  for (int64_t i = 0; i < kRoundingBlock; i += kLanes) {
    Value vector = gemm.getFactor(gemm.lhs, k + i + b.lane(kLanes), m);
    for (int64_t lane : llvm::seq(kLanes)) {
      elements.emplace_back(b, b.takeLanes(vector, lane, 1));
      largest = emit<arith::MaxUIOp>(largest, abs(elements.back()).bits());
    }
  }
  largest = atLeast(largest.asFloat(), kLeast);
  b.store(scales, position / kRoundingBlock,
          (largest * (1 / kLargest)).value());

  Expr factor = kLargest / largest;
  int64_t planes = op.getCodesPerWord() / kWordBytes;
  Values words;
  for (int64_t i : llvm::seq(kRoundingBlock / kWordBytes)) {
    Expr word = largest.bits().like(0);
    for (int64_t byte : llvm::seq(kWordBytes)) {
      Expr x = elements[(i / planes * kWordBytes + byte) * planes + i % planes];
      word = word | (fma(x, factor, kShifter).bits() & 0xff) << 8 * byte;
    }
    words.push_back(word.value());
  }
  for (size_t i = 0; i < words.size(); i += kLanes)
    b.store(activations, pad(position / kWordBytes + i) + b.lane(kLanes),
            b.join(ArrayRef(words).slice(i, kLanes)));
}

void NarrowGemv::stage(const Index &k) {
  int64_t unit = b.config.getIntegerDot() ? kRoundingBlock : kLanes;
  int64_t units = rows * tileK / unit;
  for (int64_t first = 0; first < units; first += b.config.getThreads())
    b.whenInside(b.getThread() + first, units, [&](const Index &number) {
      auto [m, ownK] = (number * unit).divide(tileK);
      if (b.config.getIntegerDot())
        stageRounded(m, k + ownK, number * unit);
      else
        b.store(activations, pad(number * unit) + b.lane(unit),
                gemm.getFactor(gemm.lhs, k + ownK + b.lane(unit), m));
    });
}

Exprs NarrowGemv::loadWords(const Index &first, int64_t count) {
  Exprs words;
  for (int64_t i = 0; i < count; i += kLanes) {
    Value vector = b.load(activations, pad(first + i) + b.lane(kLanes));
    for (int64_t lane : llvm::seq(kLanes))
      words.emplace_back(b, b.takeLanes(vector, lane, 1));
  }
  return words;
}

void NarrowGemv::multiplyFloats(NarrowBlock &block, const Index &k,
                                Exprs &sums) {
  for (int64_t i = 0; i < length; i += kLanes) {
    auto lhs = llvm::map_to_vector(llvm::seq(rows), [&](int64_t m) {
      return loadWords(k + m * tileK + i, kLanes);
    });
    for (int64_t lane : llvm::seq(kLanes))
      for (int64_t n : llvm::seq(columns)) {
        Expr weight(
            b, toFactor(gemm, gemm.rhs, block.decode(i + lane, n).value()));
        for (int64_t m : llvm::seq(rows))
          sums[m * columns + n] =
              fma(lhs[m][lane], weight, sums[m * columns + n]);
      }
  }
}

void NarrowGemv::multiplyIntegers(NarrowBlock &block, const Index &k,
                                  Exprs &sums) {
  constexpr int64_t kOnes = 0x01010101;
  int64_t planes = op.getCodesPerWord() / kWordBytes;
  // Both operands have one scale for a run.
  int64_t run = std::min(block.scales.unit.k, kRoundingBlock);
  for (int64_t m : llvm::seq(rows)) {
    Exprs lhs = loadWords((k + m * tileK) / kWordBytes, length / kWordBytes);
    for (int64_t first = 0; first < length; first += run) {
      auto dot = [&](function_ref<Expr(int64_t)> getBytes) {
        Value sum = b.zero(b.getI32Type());
        for (int64_t i = first / kWordBytes; i < (first + run) / kWordBytes;
             ++i)
          sum = dotBytes(b, getBytes(i).value(), lhs[i].value(), sum);
        return Expr(b, sum).to<arith::SIToFPOp>(b.getF32Type());
      };
      Expr total = dot([&](int64_t) { return lhs[0].like(kOnes); });
      Expr scale(b, b.load(scales, (k + m * tileK + first) / kRoundingBlock));
      for (int64_t n : llvm::seq(columns)) {
        Expr sum = dot([&](int64_t i) {
          Expr word = block.words.at(i * kWordBytes, n);
          return word >> i % planes * op.getBits() &
                 kOnes * llvm::maxUIntN(op.getBits());
        });
        sum = fma(-block.zeros.at(first, n), total, sum) *
              block.scales.at(first, n);
        if (op.getOffsets())
          sum = fma(block.offsets.at(first, n), total, sum);
        sums[m * columns + n] = fma(sum, scale, sums[m * columns + n]);
      }
    }
  }
}

} // namespace

void emitNarrowGemv(GpuBuilder &b, Evaluator &evaluator,
                    function_ref<DotBytes> dotBytes) {
  ArrayRef<int64_t> tile = b.config.getTile(), own = b.config.getThreadTile();
  Gemm gemm(b, evaluator, tile);
  // The groups of a workgroup differ only along N.
  Box groups = gemm.countTiles();
  groups.shape.push_back(tile[1] / own[1]);
  groups.extents.push_back(tile[1] / own[1]);
  ReductionGroup group(b, groups, gemm.rhs.isKMajor);
  Point position = delinearize(group.getNumber(), groups.shape);
  Index n = position.pop_back_val() * own[1];
  gemm.selectTile(position);
  b.exitUnless(gemm.isNeeded);

  NarrowGemv gemv(gemm, dotBytes);
  auto step = [&](const Index &number, ValueRange before) {
    Index start = gemm.split * gemm.rangeK;
    Index ownK = group.getRank() * own[2], k = number * tile[2] + ownK;
    Index vector = b.limit((start + k) / own[2],
                           llvm::divideCeilSigned(gemm.sizeK, own[2]));
    NarrowBlock block(gemm, gemm.rhs, vector * own[2], n, {own[2], own[1]});
    gemv.stage(start + number * tile[2]);
    b.barrier();
    auto multiply = [&] {
      Exprs sums = wrap(b, before);
      b.config.getIntegerDot() ? gemv.multiplyIntegers(block, ownK, sums)
                               : gemv.multiplyFloats(block, ownK, sums);
      return unwrap(sums);
    };
    Value isInside = b.both(b.isInside(k, gemm.rangeK),
                            b.isLive(start + k, gemm.whole.kBox.getCount()));
    Values after =
        isInside ? b.choose(isInside, multiply, [&] { return Values(before); })
                 : multiply();
    b.barrier();
    return after;
  };
  Values sums = b.fold(llvm::divideCeilSigned(gemm.rangeK, tile[2]),
                       Values(own[0] * own[1], b.zero(b.getF32Type())), step);

  int64_t lanes = getDividingLanes(own[1]);
  Values totals;
  for (size_t i = 0; i < sums.size(); i += lanes)
    totals.push_back(group.sum(b.join(ArrayRef(sums).slice(i, lanes))));
  group.onLeader([&] {
    for (auto [i, total] : llvm::enumerate(totals))
      gemm.emitEpilogue(i * lanes / own[1], n + i * lanes % own[1], total);
  });
}

} // namespace weir::codegen::gpu
