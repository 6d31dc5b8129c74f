//===- TensorCores.cpp - NVIDIA's matrix instructions ---------------------===//
// A fragment of factors is 16 rows or columns, with 32 bytes of K each. It is
// four registers: two halves along M or N, by two along K. In each register,
// lane l has word l % 4 of row or column l / 4.
//
// A fragment of sums is 16x16, and takes two `mma.sync`. Sum i of lane l is in
// row l / 4 + i / 2 % 2 * 8, and column l % 4 * 2 + i % 2 + i / 4 * 8. So for
// 16-bit factors, `pack` makes a left fragment of a fragment of sums.

#include "compiler/Codegen/Gpu/Products/MatrixUnit.h"
#include "compiler/Codegen/Ptx/Nvvm.h"

namespace weir::codegen::ptx {
namespace {

using namespace codegen::gpu;

constexpr int64_t kFragment = 16, kHalf = 8, kFragmentBytes = 32;
/// A chunk is the 16 bytes that one lane points `ldmatrix` at. The banks hold
/// eight chunks side by side.
constexpr int64_t kChunkWords = 4, kBankChunks = 8;

class TensorCores : public MatrixUnit {
public:
  TensorCores(GpuBuilder &b, Type factor, bool isAmpere)
      : MatrixUnit(b, factor,
                   {kFragment, kFragment,
                    kFragmentBytes / getFactorBytes(factor), kWarpThreads}),
        isAmpere(isAmpere),
        sumType(factor.isInteger() ? Type(b.getI32Type()) : b.getF32Type()) {}

  int64_t countWords(TileLayout layout) const override {
    return layout.sizeMn * layout.sizeK / perWord;
  }
  Index locate(TileLayout layout, const Index &row, const Index &word) override;
  Values pack(ValueRange elements) override;
  Values widen(Value word, Type type) override;

  bool hasAsyncCopies() const override { return isAmpere; }
  void copyAsync(Value target, Value source, int64_t bytes,
                 Value liveBytes) override {
    Values operands = {target, source};
    if (liveBytes)
      operands.push_back(liveBytes);
    callNvvm(b,
             Twine("cp.async.") + (bytes == kAccessBytes ? "cg" : "ca") +
                 ".shared.global." + Twine(bytes) + (liveBytes ? ".s" : ""),
             {}, operands);
  }
  void commitCopies() override {
    if (isAmpere)
      callNvvm(b, "cp.async.commit.group", {}, {});
  }
  void awaitCopies(int64_t groupsLeft) override {
    if (isAmpere)
      callNvvm(b, "cp.async.wait.group", {}, getWord(groupsLeft));
  }

  Values loadFragment(Side side, TileLayout layout, const Buffer &shared,
                      const Index &start, const Index &mn,
                      const Index &k) override;
  Values getZeroSums() override { return Values(kHalf, b.zero(sumType)); }
  Values multiply(ValueRange left, ValueRange right, ValueRange sums) override;
  void storeSums(ValueRange sums, const Buffer &shared, const Index &start,
                 int64_t stride, TileLayout left, TileLayout right) override;

private:
  /// `ldmatrix` transposes only 16-bit elements. Other tiles that are not
  /// K-major are read in pairs of neighbours along M or N. A fragment's first
  /// half then has the even rows or columns, and its second half the odd ones.
  bool isInterleaved(TileLayout layout) const {
    return !layout.isKMajor && perWord != 2;
  }
  Value getWord(int64_t bits) {
    return arith::ConstantIntOp::create(b, b.getI32Type(), bits);
  }
  /// Each hexadecimal digit of `selector` picks one of the eight bytes.
  Expr permute(const Expr &low, const Expr &high, int64_t selector) {
    return {b,
            callNvvm(b, "prmt", b.getI32Type(),
                     {low.value(), low.like(high).value(), getWord(selector)})};
  }
  Expr asPair(Value word, Type type) {
    return {b, LLVM::BitcastOp::create(b, VectorType::get({2}, type), word)};
  }
  Value asWord(const Expr &pair) {
    return LLVM::BitcastOp::create(b, b.getI32Type(), pair.value());
  }
  Values call(const Twine &name, int64_t count, Type type, ValueRange operands);
  Values callMma(StringRef size, ValueRange left, ValueRange right,
                 ValueRange sums);

  bool isAmpere;
  Type sumType;
};

/// Calls an intrinsic that gives `count` values of `type`.
Values TensorCores::call(const Twine &name, int64_t count, Type type,
                         ValueRange operands) {
  auto all = LLVM::LLVMStructType::getLiteral(b.getContext(),
                                              SmallVector<Type>(count, type));
  Value results = callNvvm(b, name, all, operands);
  return llvm::map_to_vector<2>(llvm::seq(count), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, results, i);
  });
}

/// The swizzle: a row's chunks are permuted by its number, so that the chunks
/// that a warp reads at once are in different banks.
Index TensorCores::locate(TileLayout layout, const Index &row,
                          const Index &word) {
  // Those are one chunk of eight rows. But of interleaved bytes they are rows
  // 0, 1, 4, 5, 8 and so on, and of interleaved words two chunks of four rows.
  Index place = row;
  if (isInterleaved(layout) && perWord == 4)
    place = row / 16 * 16 + row / 2 % 2 * 8 + row / 4 % 4 * 2 + row % 2;
  int64_t step = isInterleaved(layout) && perWord == 1 ? 2 : 1;
  int64_t chunks = layout.getColumns() / perWord / kChunkWords;
  int64_t period = std::min(chunks, kBankChunks);
  auto [chunk, rest] = word.divide(kChunkWords);
  auto [line, slot] = chunk.divide(period);
  // The last term is for threads that each store two chunks of a long row.
  Expr permuted = b.toExpr(slot) ^
                  b.toExpr(place / (kBankChunks / period) * step % period) ^
                  b.toExpr(line % 2);
  return (place * chunks + line * period + b.toIndex(permuted, period)) *
             kChunkWords +
         rest;
}

Values TensorCores::pack(ValueRange elements) {
  if (perWord != 2)
    return MatrixUnit::pack(elements);
  Values scalars, words;
  for (Value vector : elements)
    scalars.append(splitLanes(b, vector));
  for (size_t i = 0; i < scalars.size(); i += 2)
    words.push_back(asWord(Expr(b, b.join(ArrayRef(scalars).slice(i, 2)))
                               .to<arith::TruncFOp>(factor)));
  return words;
}

/// Conversions run at a fraction of the speed of other instructions, so these
/// assemble the bits of floats.
Values TensorCores::widen(Value word, Type type) {
  constexpr int64_t kSigns = 0x80808080;
  Expr bytes(b, word);
  if (type.isInteger()) {
    // A byte becomes the end of the mantissa of 2^23.
    int bias = type.isUnsignedInteger() ? 0 : 128;
    Expr biased = bias ? bytes ^ kSigns : bytes;
    return pack(llvm::map_to_vector(llvm::seq(4), [&](int i) {
      Expr sum = permute(biased, 0x4b000000, 0x7440 + i).asFloat();
      return (sum - ((1 << 23) + bias)).value();
    }));
  }
  if (!isa<Float8E5M2Type, Float8E4M3FNType>(type))
    return MatrixUnit::widen(word, type);
  // An e5m2 is the upper byte of an f16. An e4m3 fits one bit lower, where it
  // is 2^8 times too small, and where a NaN needs the bit that has come free.
  Expr upper = bytes, lower = 0;
  bool isShifted = isa<Float8E4M3FNType>(type);
  if (isShifted) {
    Expr isNan = (bytes & ~kSigns) + 0x01010101;
    Expr marked = (isNan & kSigns) | (bytes & ~kSigns);
    upper = (bytes & kSigns) | (marked >> 1 & ~kSigns);
    lower = bytes << 7 & kSigns;
  }
  return llvm::map_to_vector<2>(std::array{0x1504, 0x3726}, [&](int selector) {
    Expr pair = asPair(permute(upper, lower, selector).value(), b.getF16Type());
    if (isShifted)
      pair = pair * 256;
    return factor.isF16()
               ? asWord(pair)
               : pack(pair.to<arith::ExtFOp>(b.getF32Type()).value()).front();
  });
}

/// A left fragment's registers go along M first, and a right one's along K.
Values TensorCores::loadFragment(Side side, TileLayout layout,
                                 const Buffer &shared, const Index &start,
                                 const Index &mn, const Index &k) {
  Index lane = b.getThread() % kWarpThreads;
  auto at = [&](const Index &ownMn, const Index &ownK) {
    return start + (layout.isKMajor
                        ? locate(layout, mn + ownMn, (k + ownK) / perWord)
                        : locate(layout, k + ownK, (mn + ownMn) / perWord));
  };
  // Each lane gives the address of one row of one register's matrix.
  auto [matrix, row] = lane.divide(kHalf);
  auto loadMatrices = [&](const Index &offset) {
    return call(Twine("ldmatrix.sync.aligned.m8n8.x4") +
                    (layout.isKMajor ? "" : ".trans") + ".b16",
                4, b.getI32Type(), b.getAddress(shared, offset));
  };
  Values words;
  if (!isInterleaved(layout)) {
    Index ownMn = (side == Left ? matrix % 2 : matrix / 2) * kHalf;
    Index ownK = (side == Left ? matrix / 2 : matrix % 2) * (shape.k / 2);
    words = loadMatrices(layout.isKMajor ? at(ownMn + row, ownK)
                                         : at(ownMn, ownK + row));
  } else if (perWord == 1) {
    for (int64_t half : {0, 4})
      words.append(splitLanes(
          b, b.load(shared, at(lane / 4 * 2, lane % 4 + half) + b.lane(2))));
  } else {
    // A register gets two bytes of K for each of two neighbours.
    Exprs squares = wrap(b, loadMatrices(at(0, matrix / 2 * 16 + row / 2 * 4 +
                                                   matrix % 2 * 2 + row % 2)));
    for (int i : {0, 2})
      for (int selector : {0x6420, 0x7531})
        words.push_back(permute(squares[i], squares[i + 1], selector).value());
  }
  if (isInterleaved(layout) && side == Right)
    std::swap(words[1], words[2]);
  if (factor.isTF32())
    for (Value &word : words)
      word = callNvvm(b, "f2tf32.rna", b.getI32Type(),
                      Expr(b, word).asFloat().value());
  return words;
}

Values TensorCores::callMma(StringRef size, ValueRange left, ValueRange right,
                            ValueRange sums) {
  Values operands;
  for (Value word : llvm::concat<Value>(left, right))
    operands.push_back(factor.isF16() ? asPair(word, factor).value() : word);
  llvm::append_range(operands, sums);
  auto getSign = [&](Side side) { return hasUnsigned[side] ? "u8" : "s8"; };
  std::string types = factor.isF16()    ? "f32.f32"
                      : factor.isBF16() ? "bf16"
                      : factor.isTF32() ? "tf32"
                                        : getSign(Left);
  if (hasUnsigned[Left] != hasUnsigned[Right])
    types = types + "." + getSign(Right);
  return call("mma." + size + ".row.col." + types, std::ssize(sums), sumType,
              operands);
}

Values TensorCores::multiply(ValueRange left, ValueRange right,
                             ValueRange sums) {
  Values after;
  for (int64_t n : {0, 1}) {
    ValueRange columns = right.slice(2 * n, 2), before = sums.slice(4 * n, 4);
    if (isAmpere) {
      after.append(
          callMma("m16n8k" + std::to_string(shape.k), left, columns, before));
      continue;
    }
    // Before Ampere an instruction takes half of K, and of bytes half of M.
    bool isByte = factor.isInteger();
    StringRef size = isByte ? "m8n8k16" : "m16n8k8";
    for (int64_t m = 0, halves = isByte ? 1 : 2; m < 2; m += halves) {
      Values halfway = callMma(size, left.slice(m, halves), columns[0],
                               before.slice(2 * m, 2 * halves));
      after.append(
          callMma(size, left.slice(2 + m, halves), columns[1], halfway));
    }
  }
  return after;
}

void TensorCores::storeSums(ValueRange sums, const Buffer &shared,
                            const Index &start, int64_t stride, TileLayout left,
                            TileLayout right) {
  auto [row, pair] = (b.getThread() % kWarpThreads).divide(4);
  for (int64_t half : {0, 1}) {
    Index first =
        start +
        (isInterleaved(left) ? row * 2 + half : row + half * kHalf) * stride;
    auto store = [&](const Index &column, ArrayRef<int64_t> numbers) {
      Value vector = b.join(llvm::map_to_vector(
          numbers, [&](int64_t i) { return sums[2 * half + i]; }));
      b.store(shared, first + column + b.lane(std::ssize(numbers)),
              Expr(b, vector).bits().value());
    };
    if (isInterleaved(right)) {
      store(pair * 4, {0, 4, 1, 5});
    } else {
      store(pair * 2, {0, 1});
      store(pair * 2 + kHalf, {4, 5});
    }
  }
}

} // namespace

std::unique_ptr<gpu::MatrixUnit> makeTensorCores(gpu::GpuBuilder &b,
                                                 Type factor, bool isAmpere) {
  return std::make_unique<TensorCores>(b, factor, isAmpere);
}

} // namespace weir::codegen::ptx
