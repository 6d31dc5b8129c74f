//===- MathTrigonometric.cpp - sin, cos, tan and atan2 --------------------===//

#include "compiler/Codegen/Common/Math.h"
#include "compiler/Codegen/Common/MathTables.h"

#include <bit>
#include <numbers>

namespace weir::codegen {
namespace {

using std::numbers::pi;

/// `x` + `x`^3 P(`x`^2).
Expr oddSeries(const Expr &x, const Table &coefficients) {
  Expr z = x * x;
  return fma(z * polynomial(z, coefficients), x, x);
}

/// Three words of 1 / (2 pi), from bit `position` of its table. Lanes differ in
/// their position and have no gather, so the table slides by halving steps.
Exprs inverseTurnAt(const Expr &position, int lastPosition) {
  constexpr size_t kWindow = 4;
  int width = position.width();
  SmallVector<Expr> words;
  for (uint64_t word : tables::kInverseTurn) {
    if (width == 64)
      words.push_back(word);
    else
      words.append({word >> 32, word});
  }
  // The table's leading zeros are one word, whatever the width.
  words.erase(words.begin(), words.begin() + 64 / width - 1);
  size_t lastIndex = lastPosition / width;
  words.truncate(lastIndex + kWindow);

  for (size_t step = std::bit_floor(lastIndex); step > 0; step /= 2) {
    Expr slides = (position & step * width) != 0;
    for (size_t i = 0; i + step < words.size() && i + 1 < step + kWindow; ++i)
      words[i] = select(slides, words[i + step], position.like(words[i]));
    words.truncate(step + kWindow - 1);
  }
  Expr shift = position & (width - 1);
  Exprs window;
  for (size_t i = 0; i + 1 < kWindow; ++i)
    window.push_back(words[i] << shift |
                     words[i + 1] >> 1 >> (width - 1 - shift));
  return window;
}

/// The low and the high word of a product.
std::pair<Expr, Expr> multiplyWide(const Expr &x, const Expr &y) {
  ImplicitLocOpBuilder &b = x.builder();
  auto product = arith::MulUIExtendedOp::create(b, x.value(), y.value());
  return {{b, product.getLow()}, {b, product.getHigh()}};
}

/// The fractional part of `a` / (2 pi), as a high and a low word. Only the bits
/// of 1 / (2 pi) near the exponent of `a` bear on it (Payne and Hanek).
std::pair<Expr, Expr> fractionOfTurn(const Expr &a) {
  FloatFormat format = a.format();
  int64_t implicitBit = int64_t{1} << format.mantissaBits;
  Expr mantissa = (a.bits() & (implicitBit - 1)) | implicitBit;
  int offset = format.width - format.bias - format.mantissaBits;
  Exprs window = inverseTurnAt((a.bits() >> format.mantissaBits) + offset,
                               2 * format.bias + offset);
  auto [middleLow, middleHigh] = multiplyWide(mantissa, window[1]);
  Expr low = middleLow + multiplyWide(mantissa, window[2]).second;
  Expr carry = compare(arith::CmpIPredicate::ult, low, middleLow);
  return {mantissa * window[0] + middleHigh + carry.resize(format.width), low};
}

/// As `reduceAngle`, for a large and finite angle.
Exprs reduceLargeAngle(const Expr &a) {
  int width = a.width();
  auto toFloat = [&](const Expr &n) {
    return n.to<arith::SIToFPOp>(a.elementType());
  };
  auto [high, low] = fractionOfTurn(a);
  // With the low word taken as signed, a rest near zero does not cancel.
  high = high + (low >> (width - 1));
  Expr quadrant = (high + (int64_t{1} << (width - 3))) >> (width - 2);
  high = high - (quadrant << (width - 2));

  Expr head = toFloat(high);
  Expr roundedOff = high - head.to<arith::FPToSIOp>(high.elementType());
  Expr tail = fma(toFloat(low), std::ldexp(1.0, -width), toFloat(roundedOff));
  ArrayRef<double> parts = a.pick(tables::kHalfPi);
  Expr rest = fma(head, parts[0], fma(head, parts[1], tail * parts[0]));
  return {quadrant, rest * std::ldexp(1.0, 2 - width)};
}

/// The angle is `quadrant` pi / 2 + `rest`, and `rest` is within about pi / 4
/// of zero. Only the low two bits of the integer `quadrant` count.
struct ReducedAngle {
  Expr quadrant, rest;
};

/// Range reduction, for `a` of at least zero. Infinity gives a `rest` of NaN.
ReducedAngle reduceAngle(const Expr &a) {
  // Adding this rounds to a whole number, and leaves it in the low bits.
  double shifter = std::ldexp(1.5, a.format().mantissaBits);
  Expr shifted = fma(a, 2 / pi, shifter);
  Expr n = shifted - shifter;
  Expr rest = a;
  for (double part : a.pick(tables::kHalfPi))
    rest = exactFma(n, -part, rest);

  // From here on, three parts of pi / 2 are too few.
  double limit = a.width() == 32 ? 0x1p17 : 0x1p40;
  Exprs merged =
      selectRarely((a > limit) & (a < kInfinity),
                   [&] { return reduceLargeAngle(a); }, {shifted.bits(), rest});
  return {merged[0], merged[1]};
}

/// `x`, negated where the integer `flip` is negative.
Expr flipSign(const Expr &x, const Expr &flip) {
  return (x.bits() ^ (flip & x.like(-0.0).bits())).asFloat();
}

Expr sinOfReduced(const Expr &quadrant, const Expr &rest) {
  Expr z = rest * rest;
  Expr cosine = fma(z, polynomial(z, tables::kCos), 1);
  Expr sine = oddSeries(rest, tables::kSin);
  return flipSign(select((quadrant & 1) == 0, sine, cosine),
                  quadrant << (quadrant.width() - 2));
}

} // namespace

Expr sin(const Expr &x) {
  auto [quadrant, rest] = reduceAngle(abs(x));
  return flipSign(sinOfReduced(quadrant, rest), x.bits());
}

Expr cos(const Expr &x) {
  auto [quadrant, rest] = reduceAngle(abs(x));
  return sinOfReduced(quadrant + 1, rest);
}

Expr tan(const Expr &x) {
  auto [quadrant, rest] = reduceAngle(abs(x));
  Expr t = oddSeries(rest, tables::kTan);
  return flipSign(select((quadrant & 1) == 0, t, -1 / t), x.bits());
}

Expr atan2(const Expr &y, const Expr &x) {
  Expr run = abs(x), rise = abs(y);
  Expr isSteep = rise > run;
  Expr slope = select(isSteep, run, rise) / select(isSteep, rise, run);
  // Two zeros, or two infinities, have no quotient.
  slope = select(rise == run, select(rise == 0, rise, 1), slope);

  Expr angle = oddSeries(slope, tables::kAtan);
  ArrayRef<double> parts = x.pick(tables::kHalfPi);
  angle = select(isSteep, parts[0] - (angle - parts[1]), angle);
  angle = select(x.bits() < 0, 2 * parts[0] - (angle - 2 * parts[1]), angle);
  return copysign(angle, y);
}

} // namespace weir::codegen
