//===- WarpLevel.cpp - Instructions in which lanes work together ----------===//
// In a matrix fragment, lane l is in row l / 4 and has columns 2 * (l % 4) and
// the next, of an 8x8 tile of 16-bit elements.

#include "tests/cuda/ptx/Decoder.h"

#include <algorithm>
#include <cmath>

namespace weir::emulator {
namespace {

enum ShuffleMode : uint8_t { Up, Down, Butterfly, Indexed };

/// The registers are the result, whether it was in range, and then a, b and c.
void shuffle(Warp &warp, const Op &op) {
  Plane result, isValid;
  for (int lane = 0; lane < kLanes; ++lane) {
    int b = warp.file[op.regs[3]].lanes[lane] & 31U;
    uint32_t c = warp.file[op.regs[4]].lanes[lane];
    int segment = c >> 8U & 31U;
    int bound = (lane & segment) | (c & 31U & ~segment);
    int source = op.value == Up          ? lane - b
                 : op.value == Down      ? lane + b
                 : op.value == Butterfly ? lane ^ b
                                         : (lane & segment) | (b & ~segment);
    isValid.lanes[lane] = op.value == Up ? source >= bound : source <= bound;
    source = isValid.lanes[lane] ? source : lane;
    result.lanes[lane] = warp.mask >> source & 1U
                             ? warp.file[op.regs[2]].lanes[source]
                             : kAllLanes;
  }
  warp.write(op.regs[0], result);
  warp.write(op.regs[1], isValid);
}

void decodeShuffle(Decoder &d) {
  int mode = d.takeOneOf({"up", "down", "bfly", "idx"});
  if (mode < 0 || !d.take("sync") || !d.take("b32"))
    d.refuse();
  const Operand &results = d.operand(0);
  bool isPair = results.items.size() == 2;
  Reg members = d.in(4, kU32);
  Op &op = d.emit(shuffle,
                  {d.out(isPair ? results.items[0] : results, kU32),
                   isPair ? d.out(results.items[1], kPredicate) : d.temporary(),
                   d.in(1, kU32), d.in(2, kU32), d.in(3, kU32)},
                  mode);
  op.flow = Flow::Converge;
  op.members = members;
}

void decodeBarrier(Decoder &d) {
  bool isForWarp = d.take("warp");
  d.take("cta");
  d.take("aligned");
  if (!d.take("sync") || d.operandCount() != 1)
    d.refuse();
  Reg members = isForWarp ? d.in(0, kU32) : kNoReg;
  Op &op = d.emit(nullptr);
  op.flow = isForWarp ? Flow::Converge : Flow::Barrier;
  op.members = members;
  (isForWarp ? d.code.hasWarpBarrier : d.code.hasBarrier) = true;
}

void checkWholeWarp(const Warp &warp, const Op &op) {
  if (warp.mask != kAllLanes)
    violation("a matrix instruction without all 32 lanes",
              warp.describe(op, std::countr_zero(warp.mask)));
}

/// Lanes 8i to 8i + 7 give the rows of tile i. The address is in `regs[4]`.
template <bool Transposes>
void loadMatrices(Warp &warp, const Op &op) {
  checkWholeWarp(warp, op);
  Plane addresses = warp.file[op.regs[4]];
  for (int tile = 0; tile < 4 && op.regs[tile]; ++tile) {
    std::array<std::array<uint16_t, 8>, 8> rows;
    for (int row = 0, lane = 8 * tile; row < 8; ++row, ++lane)
      std::memcpy(
          rows[row].data(),
          readSharedRow(warp, op, lane, addresses.lanes[lane] + op.value),
          sizeof(rows[row]));
    for (int lane = 0; lane < kLanes; ++lane) {
      auto at = [&](int column) -> uint32_t {
        return Transposes ? rows[column][lane / 4] : rows[lane / 4][column];
      };
      warp.file[op.regs[tile]].lanes[lane] =
          at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16U;
    }
  }
}

void decodeLoadMatrices(Decoder &d) {
  size_t count = 1U << std::max(d.takeOneOf({"x1", "x2", "x4"}), 0);
  const Operand &results = d.operand(0), &address = d.operand(1);
  if (!d.take("sync") || !d.take("aligned") || !d.take("m8n8") ||
      !d.take("b16") || d.takeOneOf({"shared", "shared::cta"}) < 0 ||
      results.items.size() != count)
    d.refuse();
  Op &op = d.emit(d.take("trans") ? loadMatrices<true> : loadMatrices<false>,
                  {}, address.value);
  op.flow = Flow::Converge;
  for (size_t i = 0; i < count; ++i)
    op.regs[i] = d.out(results.items[i], kU32);
  op.regs[4] = address.reg ? address.reg : d.constant(0);
}

/// D = A B + C, for a 16 x K matrix A and a K x 8 matrix B. The tiles
/// of A go down before they go across; B is held transposed.
template <int K, float (*Widen)(uint32_t)>
void multiplyMatrices(Warp &warp, const Op &op) {
  checkWholeWarp(warp, op);
  constexpr int kTiles = K / 8;
  const Reg *d = op.regs.data(), *a = d + 4, *b = a + 2 * kTiles,
            *c = b + kTiles;
  auto element = [&](Reg reg, int row, int column) {
    return Widen(warp.file[reg].lanes[row * 4 + column / 2] >> column % 2 * 16);
  };
  std::array<std::array<float, 8>, K> right;
  for (int k = 0; k < K; ++k)
    for (int n = 0; n < 8; ++n)
      right[k][n] = element(b[k / 8], n, k % 8);
  std::array<Plane, 4> results;
  for (int m = 0; m < 16; ++m) {
    auto regOf = [&](int n) { return m / 8 * 2 + n % 2; };
    auto laneOf = [&](int n) { return m % 8 * 4 + n / 2; };
    std::array<float, 8> sums;
    for (int n = 0; n < 8; ++n)
      sums[n] = readLane<float>(&warp.file[c[regOf(n)]], laneOf(n));
    for (int k = 0; k < K; ++k) {
      float left = element(a[m / 8 + k / 8 * 2], m % 8, k % 8);
      for (int n = 0; n < 8; ++n)
        sums[n] = std::fma(left, right[k][n], sums[n]);
    }
    for (int n = 0; n < 8; ++n)
      results[regOf(n)].lanes[laneOf(n)] = std::bit_cast<uint32_t>(sums[n]);
  }
  for (int i = 0; i < 4; ++i)
    warp.file[d[i]] = results[i];
}

void decodeMultiplyMatrices(Decoder &d) {
  size_t tiles = d.takeOneOf({"m16n8k8", "m16n8k16"}) + 1;
  int input = d.takeOneOf({"f16", "bf16"});
  if (tiles == 0 || input < 0 || !d.take("sync") || !d.take("aligned") ||
      !d.take("row") || !d.take("col") || !d.take("f32"))
    d.refuse();
  const std::array<size_t, 4> counts = {4, 2 * tiles, tiles, 4};
  std::vector<Reg> regs;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (d.operand(i).items.size() != counts[i])
      d.refuse();
    for (const Operand &item : d.operand(i).items)
      regs.push_back(i == 0 ? d.out(item, kU32) : d.in(item, kU32));
  }
  constexpr std::array<Handler, 4> kHandlers = {
      multiplyMatrices<8, fromHalf>, multiplyMatrices<8, fromBfloat>,
      multiplyMatrices<16, fromHalf>, multiplyMatrices<16, fromBfloat>};
  Op &op = d.emit(kHandlers[2 * (tiles - 1) + input]);
  op.flow = Flow::Converge;
  std::ranges::copy(regs, op.regs.begin());
}

} // namespace

bool decodeWarpLevel(Decoder &d) {
  if (d.name() == "shfl")
    decodeShuffle(d);
  else if (d.name() == "bar" || d.name() == "barrier")
    decodeBarrier(d);
  else if (d.name() == "ldmatrix")
    decodeLoadMatrices(d);
  else if (d.name() == "mma")
    decodeMultiplyMatrices(d);
  else
    return false;
  return true;
}

} // namespace weir::emulator
