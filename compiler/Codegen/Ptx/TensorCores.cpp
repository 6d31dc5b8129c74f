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
constexpr int64_t kSigns = 0x80808080;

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
  Value dequantize(DequantizeOp op, Code low, Code high) override;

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
  Expr toSingle(const Expr &pair) {
    return pair.to<arith::ExtFOp>(b.getF32Type());
  }
  Value asWord(const Expr &pair) {
    return LLVM::BitcastOp::create(b, b.getI32Type(), pair.value());
  }
  Expr centre(Code low, Code high, int64_t bits, int64_t zero);
  Exprs widenToHalves(const Expr &bytes, Type type);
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

// Conversions run at a fraction of the speed of other instructions, so these
// functions assemble the bits of floats, two at a time.

/// Two unsigned codes minus `zero`, exactly, as a pair of factors. A code
/// becomes the mantissa of the power of two whose last bit is worth 1.
Expr TensorCores::centre(Code low, Code high, int64_t bits, int64_t zero) {
  constexpr int64_t kEachHalf = 0x10001;
  FloatFormat format(factor);
  bool isTooLong = bits > format.mantissaBits;
  auto align = [&](Code code) {
    Expr word(b, code.word);
    return isTooLong ? word ^ kSigns : word >> code.shift % 8;
  };
  Expr bytes = permute(align(low), align(high),
                       low.shift / 8 + (4 + high.shift / 8) * 0x100);
  int64_t power = (format.bias + format.mantissaBits) << format.mantissaBits;
  auto take = [&](int64_t mask) {
    return asPair(((bytes & mask * kEachHalf) | power * kEachHalf).value(),
                  factor);
  };
  if (!isTooLong)
    return take((1 << bits) - 1) - ((1 << format.mantissaBits) + zero);
  // The eighth bit lands in bf16's exponent, where it turns 128 into 256.
  Expr centred = take(0x7f) - take(0x80);
  return zero == 128 ? centred : centred + (128 - zero);
}

/// An e5m2 is the upper byte of an f16. An e4m3 fits one bit lower, where it is
/// 2^8 times too small, and where a NaN needs the bit that has come free.
Exprs TensorCores::widenToHalves(const Expr &bytes, Type type) {
  Expr upper = bytes, lower = 0;
  bool isShifted = isa<Float8E4M3FNType>(type);
  if (isShifted) {
    Expr isNan = (bytes & ~kSigns) + 0x01010101;
    Expr marked = (isNan & kSigns) | (bytes & ~kSigns);
    upper = (bytes & kSigns) | (marked >> 1 & ~kSigns);
    lower = bytes << 7 & kSigns;
  }
  return llvm::map_to_vector<3>(std::array{0x1504, 0x3726}, [&](int selector) {
    Expr pair = asPair(permute(upper, lower, selector).value(), b.getF16Type());
    return isShifted ? pair * 256 : pair;
  });
}

bool isCommonF8(Type type) {
  return isa<Float8E5M2Type, Float8E4M3FNType>(type);
}

Values TensorCores::widen(Value word, Type type) {
  Values words;
  if (type.isInteger()) {
    int64_t zero = type.isUnsignedInteger() ? 0 : 128;
    Value codes = zero ? (Expr(b, word) ^ kSigns).value() : word;
    for (int64_t shift : {0, 16})
      words.push_back(
          asWord(centre({codes, shift}, {codes, shift + 8}, 8, zero)));
  } else if (isCommonF8(type)) {
    for (const Expr &pair : widenToHalves({b, word}, type))
      words.push_back(factor.isF16() ? asWord(pair)
                                     : pack(toSingle(pair).value()).front());
  }
  return words.empty() ? MatrixUnit::widen(word, type) : words;
}

/// The number in every element of `tensor`, or else NaN.
double findSplat(Value tensor) {
  IndexPool pool;
  TypedAttr splat = getSplatElement(
      traceElement(tensor, pool.getPoint(shapeOf(tensor)), pool).value);
  if (auto integer = dyn_cast_or_null<IntegerAttr>(splat))
    return integer.getValue().roundToDouble(
        !integer.getType().isUnsignedInteger());
  return splat ? cast<FloatAttr>(splat).getValueAsDouble() : kNan;
}

Value TensorCores::dequantize(DequantizeOp op, Code low, Code high) {
  double zero = findSplat(op.getZeros());
  if (op.getOffsets() || zero != std::floor(zero) || zero < 0 ||
      zero > 1 << op.getBits())
    return nullptr;
  Expr scales(b, b.join({low.scale, high.scale}));
  if (isCommonF8(op.getCode()) && zero == 0) {
    // Neighbours in one word share the work on it.
    bool areJoined = low.word == high.word && high.shift == low.shift + 8;
    Expr bytes(b, low.word);
    if (!areJoined)
      bytes = permute(bytes, {b, high.word},
                      low.shift / 8 + (4 + high.shift / 8) * 0x10);
    Expr pair =
        widenToHalves(bytes, op.getCode())[areJoined ? low.shift / 16 : 0];
    return pack((toSingle(pair) * scales).value()).front();
  }

  // The product of two factors is rounded once, as it would be from f32. The
  // f16 scales of `--quantize` are finite, and so are the sum of two bf16.
  Type scaleType = elementTypeOf(op.getScales());
  bool isFactor = scaleType == factor || findSplat(op.getScales()) == 1;
  if (op.getCode().isFloat() ||
      !(isFactor || (scaleType.isF16() && op.getRoundsActivations())))
    return nullptr;
  Expr centred = centre(low, high, op.getBits(), static_cast<int64_t>(zero));
  Expr rounded = scales.to<arith::TruncFOp>(factor);
  if (isFactor)
    return asWord(centred * rounded);
  Expr rest = (scales - toSingle(rounded)).to<arith::TruncFOp>(factor);
  return asWord(fma(centred, rounded, centred * rest));
}

/// A left fragment's registers go along M first, and a right one's along K.
Values TensorCores::loadFragment(Side side, TileLayout layout,
                                 const Buffer &shared, const Index &start,
                                 const Index &mn, const Index &k) {
  Index lane = b.getThread() % kWarpThreads;
  auto at = [&](const Index &ownMn, const Index &ownK) {
    return layout.isKMajor ? locate(layout, mn + ownMn, (k + ownK) / perWord)
                           : locate(layout, k + ownK, (mn + ownMn) / perWord);
  };
  // Each lane gives the address of one row of one register's matrix.
  auto [matrix, row] = lane.divide(kHalf);
  auto loadMatrices = [&](const Index &offset) {
    // In a loop only `start` changes, so the lane's own part comes first.
    Buffer own = shared;
    own.pointer = b.getAddress(shared, offset - offset.getConstant());
    return call(Twine("ldmatrix.sync.aligned.m8n8.x4") +
                    (layout.isKMajor ? "" : ".trans") + ".b16",
                4, b.getI32Type(),
                getSplitAddress(b, own, start + offset.getConstant()));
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
          b, b.load(shared,
                    start + at(lane / 4 * 2, lane % 4 + half) + b.lane(2))));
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
