//===- WarpLevel.cpp - Instructions in which lanes work together ----------===//
// A register of a matrix fragment is a tile of eight rows of 16 bytes. Lane l
// has word l % 4 of row l / 4.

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

/// Element `index` of a word, for each type that `mma` multiplies.
float takeHalf(uint32_t word, int index) {
  return fromHalf(word >> 16 * index);
}
float takeBfloat(uint32_t word, int index) {
  return fromBfloat(word >> 16 * index);
}
float takeTf32(uint32_t word, int) {
  return std::bit_cast<float>(word & ~0x1FFFU);
}
template <typename Byte>
uint32_t takeByte(uint32_t word, int index) {
  return static_cast<Byte>(word >> 8 * index);
}

/// D = A B + C, for a matrix A of `Down` x `Across` tiles, and B of 8 columns.
/// The tiles of A go down before they go across; B is held transposed. A lane
/// has two neighbouring sums for each tile down. Integers wrap around.
template <int Down, int Across, int PerWord, auto TakeA, auto TakeB = TakeA>
void multiplyMatrices(Warp &warp, const Op &op) {
  using Sum = decltype(TakeA(0, 0));
  checkWholeWarp(warp, op);
  constexpr int kTileK = 4 * PerWord, kSizeK = Across * kTileK;
  const Reg *d = op.regs.data(), *a = d + 2 * Down, *b = a + Down * Across,
            *c = b + Across;
  auto word = [&](Reg reg, int row, int k) {
    return warp.file[reg].lanes[row * 4 + k % kTileK / PerWord];
  };
  std::array<std::array<Sum, 8>, kSizeK> right;
  for (int k = 0; k < kSizeK; ++k)
    for (int n = 0; n < 8; ++n)
      right[k][n] = TakeB(word(b[k / kTileK], n, k), k % PerWord);
  std::array<Plane, 4> results;
  for (int m = 0; m < 8 * Down; ++m) {
    auto regOf = [&](int n) { return m / 8 * 2 + n % 2; };
    auto laneOf = [&](int n) { return m % 8 * 4 + n / 2; };
    std::array<Sum, 8> sums;
    for (int n = 0; n < 8; ++n)
      sums[n] = readLane<Sum>(&warp.file[c[regOf(n)]], laneOf(n));
    for (int k = 0; k < kSizeK; ++k) {
      Sum left =
          TakeA(word(a[m / 8 + k / kTileK * Down], m % 8, k), k % PerWord);
      for (int n = 0; n < 8; ++n)
        if constexpr (std::is_integral_v<Sum>)
          sums[n] += left * right[k][n];
        else
          sums[n] = std::fma(left, right[k][n], sums[n]);
    }
    for (int n = 0; n < 8; ++n)
      results[regOf(n)].lanes[laneOf(n)] = std::bit_cast<uint32_t>(sums[n]);
  }
  for (int i = 0; i < 2 * Down; ++i)
    warp.file[d[i]] = results[i];
}

struct Product {
  /// The modifiers: the shape, and the types of D, A, B and C.
  std::string form;
  size_t down, across;
  Handler handler;
};

template <int Down, int Across, int PerWord, auto TakeA, auto TakeB = TakeA>
Product makeProduct(const std::string &factors) {
  std::string sum = PerWord == 4 ? "s32" : "f32";
  return {"m" + std::to_string(8 * Down) + "n8k" +
              std::to_string(4 * PerWord * Across) + ".row.col." + sum + "." +
              factors + "." + sum,
          Down, Across, multiplyMatrices<Down, Across, PerWord, TakeA, TakeB>};
}

void decodeMultiplyMatrices(Decoder &d) {
  constexpr auto kSigned = takeByte<int8_t>, kUnsigned = takeByte<uint8_t>;
  static const std::array kProducts = {
      makeProduct<2, 1, 2, takeHalf>("f16.f16"),
      makeProduct<2, 2, 2, takeHalf>("f16.f16"),
      makeProduct<2, 1, 2, takeBfloat>("bf16.bf16"),
      makeProduct<2, 2, 2, takeBfloat>("bf16.bf16"),
      makeProduct<2, 2, 1, takeTf32>("tf32.tf32"),
      makeProduct<1, 1, 4, kSigned>("s8.s8"),
      makeProduct<1, 1, 4, kUnsigned>("u8.u8"),
      makeProduct<1, 1, 4, kSigned, kUnsigned>("s8.u8"),
      makeProduct<1, 1, 4, kUnsigned, kSigned>("u8.s8"),
      makeProduct<2, 2, 4, kSigned>("s8.s8"),
      makeProduct<2, 2, 4, kUnsigned>("u8.u8"),
      makeProduct<2, 2, 4, kSigned, kUnsigned>("s8.u8"),
      makeProduct<2, 2, 4, kUnsigned, kSigned>("u8.s8")};
  if (!d.take("sync") || !d.take("aligned"))
    d.refuse();
  const auto *product =
      std::ranges::find(kProducts, d.takeRest(), &Product::form);
  if (product == kProducts.end())
    d.refuse();
  const std::array counts = {2 * product->down, product->down * product->across,
                             product->across, 2 * product->down};
  std::vector<Reg> regs;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (d.operand(i).items.size() != counts[i])
      d.refuse();
    for (const Operand &item : d.operand(i).items)
      regs.push_back(i == 0 ? d.out(item, kU32) : d.in(item, kU32));
  }
  Op &op = d.emit(product->handler);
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
