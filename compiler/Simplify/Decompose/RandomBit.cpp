//===- RandomBit.cpp - Threefry and Philox, with the bits that XLA gives --===//
// Both generators encrypt consecutive counters with a key; see Salmon et al.,
// "Parallel Random Numbers: As Easy as 1, 2, 3". The state is the key, then the
// counter.

#include "compiler/Simplify/Rewrites.h"

#include <numbers>

namespace weir::simplifier {
using namespace stablehlo;
namespace {

/// Tensors of 32-bit words, lowest first.
using Words = SmallVector<Expr>;

Type getUnsigned(Expr any, unsigned width) {
  return any.builder().getIntegerType(width, /*isSigned=*/false);
}

Words split(Expr x) {
  return {x.convert(getUnsigned(x, 32)), (x >> 32).convert(getUnsigned(x, 32))};
}

Expr join(Expr low, Expr high) {
  Type wide = getUnsigned(low, 64);
  return low.convert(wide) | (high.convert(wide) << 32);
}

Words encryptThreefry(Words x, const Words &key) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  Expr keys[] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  x = {x[0] + keys[0], x[1] + keys[1]};
  for (int round = 0; round < 20; ++round) {
    int rotation = kRotations[round % 8];
    x[0] = x[0] + x[1];
    x[1] = x[0] ^ ((x[1] << rotation) | (x[1] >> (32 - rotation)));
    if (int i = round / 4 + 1; round % 4 == 3)
      x = {x[0] + keys[i % 3], x[1] + keys[(i + 1) % 3] + i};
  }
  return x;
}

Words encryptPhilox(Words x, Words key) {
  for (int round = 0; round < 10; ++round) {
    Words first = split(x[0].convert(getUnsigned(x[0], 64)) * 0xD2511F53);
    Words second = split(x[2].convert(getUnsigned(x[2], 64)) * 0xCD9E8D57);
    x = {second[1] ^ x[1] ^ key[0], second[0], first[1] ^ x[3] ^ key[1],
         first[0]};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return x;
}

struct Draw {
  Expr state, bits;
};

/// Word `index` of the state, in every element of `shape`.
Expr getWord(Expr state, int64_t index, ArrayRef<int64_t> shape) {
  return state.slice(0, index, index + 1).reshape({}).broadcast(shape);
}

Expr getCounters(Expr state, int64_t count) {
  return getWord(state, 1, count) +
         Expr::iota(state.builder(), state.type().clone({count}), 0);
}

/// Each counter gives two words, which are neighbours along the first even
/// dimension, or else along the longest.
Draw drawThreefry(Expr state, Shape shape, bool isWide) {
  if (shape.empty())
    shape = {1};
  auto *even = llvm::find_if(shape, [](int64_t size) { return size % 2 == 0; });
  int64_t dim =
      (even != shape.end() ? even : llvm::max_element(shape)) - shape.begin();
  Shape counted = shape;
  if (!isWide)
    counted[dim] = (shape[dim] + 1) / 2;
  int64_t count = llvm::product_of(counted);
  Words x = encryptThreefry(split(getCounters(state, count)),
                            split(getWord(state, 0, count)));
  Expr next = concatenate(
      {getWord(state, 0, 1), getWord(state, 1, 1) + static_cast<double>(count)},
      0);
  if (isWide)
    return {next, join(x[0], x[1])};
  Expr pairs = stack({x[0].reshape(counted), x[1].reshape(counted)}, dim + 1);
  counted[dim] *= 2;
  return {next, pairs.reshape(counted).slice(dim, 0, shape[dim])};
}

/// The counter has 128 bits. In a state of two words, the key is its high half.
Draw drawPhilox(Expr state, int64_t elementCount, bool isWide) {
  int64_t perCounter = isWide ? 2 : 4, stateSize = state.shape()[0];
  int64_t count = llvm::divideCeilSigned(elementCount, perCounter);
  auto getHighHalf = [&](Expr low) {
    Expr carry = low < getWord(state, 1, low.shape());
    return getWord(state, 2 % stateSize, low.shape()) +
           carry.convert(low.element());
  };
  Expr low = getCounters(state, count);
  Words x = split(low);
  x.append(split(getHighHalf(low)));
  x = encryptPhilox(x, split(getWord(state, 0, count)));
  if (isWide)
    x = {join(x[0], x[1]), join(x[2], x[3])};

  Expr nextLow = getWord(state, 1, 1) + static_cast<double>(count);
  Expr next =
      concatenate({getWord(state, 0, 1), nextLow, getHighHalf(nextLow)}, 0);
  return {next.slice(0, 0, stateSize),
          stack(x, 1).reshape(count * perCounter).slice(0, 0, elementCount)};
}

Replacement lowerGenerator(ImplicitLocOpBuilder &b, RngBitGeneratorOp op) {
  Expr state(b, op.getInitialState());
  RankedTensorType type = op.getOutput().getType();
  unsigned width = type.getElementTypeBitWidth();
  Draw draw = op.getRngAlgorithm() == RngAlgorithm::THREE_FRY
                  ? drawThreefry(state, Shape(type.getShape()), width == 64)
                  : drawPhilox(state, type.getNumElements(), width == 64);
  Expr bits =
      draw.bits.reshape(type.getShape()).convert(getUnsigned(state, width));
  return Values{draw.state, bits.bitcast(type.getElementType())};
}

/// Fractions in [0, 1), from as many of `bits` as `type` holds exactly.
Expr getFractions(Expr bits, FloatType type) {
  int digits = static_cast<int>(type.getFPMantissaWidth());
  Type wide = type.isF64() ? type : bits.builder().getF32Type();
  return (bits >> (64 - digits)).convert(wide) * std::ldexp(1, -digits);
}

/// A module has no hidden state, so the numbers depend on `seed` alone.
Replacement lowerRng(ImplicitLocOpBuilder &b, RngOp op, double seed) {
  emitWarning(op.getLoc(), "stablehlo.rng gives the same numbers every time "
                           "that it runs; for new ones, pass a key");
  RankedTensorType type = op.getType();
  auto draw = [&](double stream) {
    Type word = b.getIntegerType(64, /*isSigned=*/false);
    Expr key = Expr::full(b, RankedTensorType::get(2, word), 2 * seed + stream);
    return drawPhilox(key, type.getNumElements(), /*isWide=*/true)
        .bits.reshape(type.getShape());
  };
  Expr bits = draw(0);
  Expr first = Expr(b, op.getA()).broadcast(type.getShape());
  Expr second = Expr(b, op.getB()).broadcast(type.getShape());
  auto floatType = dyn_cast<FloatType>(type.getElementType());
  if (!floatType) {
    Expr low = first.convert(bits.element());
    Value range = second.convert(bits.element()) - low;
    return (low + bits.make<RemOp>(bits.get(), range)).convert(first.element());
  }

  Expr u = getFractions(bits, floatType);
  Expr start = first.convert(u.element()), end = second.convert(u.element());
  if (op.getRngDistribution() == RngDistribution::UNIFORM) {
    Expr x = (start + u * (end - start)).convert(floatType);
    return select(x < second, x, first); // Rounding may reach the end.
  }
  Expr angle = 2 * std::numbers::pi * getFractions(draw(1), floatType);
  return (start + end * sqrt(-2 * log1p(-u)) * cos(angle)).convert(floatType);
}

} // namespace

void addRandomBitRewrites(Rewrites &rewrites) {
  rewrites.add<RngBitGeneratorOp>(lowerGenerator);
  rewrites.add<RngOp>([seeds = std::make_shared<double>()](auto &b, auto op) {
    return lowerRng(b, op, ++*seeds);
  });
}

} // namespace weir::simplifier
