//===- MathExponential.cpp - exp, log and what is built on them -----------===//
// exp, logistic, tanh and erf sit in the inner loops of most models, so they
// are written for the fewest instructions: special values come out of the
// arithmetic, and are not selected afterwards.

#include "compiler/Codegen/Common/Math.h"
#include "compiler/Codegen/Common/MathTables.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

namespace weir::codegen {
namespace {

using std::numbers::ln2;

/// Double-word arithmetic: a number as the unevaluated sum of two floats.
struct Wide {
  Expr high, low;
};

Wide exactProduct(const Expr &x, const Expr &y) {
  Expr high = x * y;
  return {high, exactFma(x, y, -high)};
}

/// Fast2Sum. `larger` is zero, or has at least the magnitude of `smaller`.
Wide exactSum(const Expr &larger, const Expr &smaller) {
  Expr high = larger + smaller;
  return {high, (larger - high) + smaller};
}

Wide multiply(const Wide &x, const Wide &y) {
  auto [high, low] = exactProduct(x.high, y.high);
  return {high, fma(x.high, y.low, fma(x.low, y.high, low))};
}

Wide add(const Wide &larger, const Wide &smaller) {
  auto [high, low] = exactSum(larger.high, smaller.high);
  return {high, low + (larger.low + smaller.low)};
}

/// A whole number, and two to that power.
struct PowerOfTwo {
  Expr exponent, value;
};

/// The power of two nearest to 2^(x factor), where x factor is at least -bias.
/// That lowest power comes out as zero. `mayOverflow` keeps the power finite.
PowerOfTwo nearestPowerOfTwo(const Expr &x, const Expr &factor,
                             bool mayOverflow) {
  FloatFormat format = x.format();
  // Adding this rounds to a whole number, and leaves it biased in the low bits.
  double shifter = std::ldexp(1.5, format.mantissaBits) + format.bias;
  Expr shifted = fma(x, factor, shifter);
  if (mayOverflow)
    shifted = atMost(shifted, shifter + format.bias);
  return {shifted - shifter, (shifted.bits() << format.mantissaBits).asFloat()};
}

/// exp(x) underflows to zero where -x is above this limit.
double underflowLimit(const Expr &x) { return x.format().bias * ln2; }

/// exp(x) is `scale` times exp(`rest`).
struct ReducedExp {
  Expr scale, rest;
};

/// Range reduction. `rest` is within ln(2) / 2 of zero, except at the largest
/// scale: there it grows to ln(2), and beyond that any polynomial overflows as
/// it should.
ReducedExp reduceExp(const Expr &x) {
  Expr clamped = atLeast(x, -underflowLimit(x));
  auto [n, scale] = nearestPowerOfTwo(clamped, 1 / ln2, /*mayOverflow=*/true);
  ArrayRef<double> parts = x.pick(tables::kLn2);
  return {scale, fma(n, -parts[1], exactFma(n, -parts[0], clamped))};
}

/// Errs by under half an ULP before the last rounding, so that a result that
/// the type can hold comes out exactly. Ignores `x.low` if out of range.
Expr preciseExp(const Wide &x) {
  double limit = underflowLimit(x.high);
  Expr clamped = atMost(atLeast(x.high, -limit), limit + 1);
  auto [n, scale] = nearestPowerOfTwo(clamped, 1 / ln2, /*mayOverflow=*/true);
  ArrayRef<double> parts = clamped.pick(tables::kLn2);
  Expr r = exactFma(n, -parts[0], clamped); // Exact.
  Expr tail = fma(n, -parts[1], select(clamped == x.high, x.low, 0));
  auto [high, low] = exactSum(1, r);
  low = fma(r * r, polynomial(r, tables::kExpm1), low);
  return (high + fma(high + low, tail, low)) * scale;
}

/// x is 2^`exponent` (1 + `f`), and (1 + `s`) / (1 - `s`) rounds to 1 + `f`,
/// which is within a factor sqrt(2) of 1. So log(1 + `f`) is 2 atanh(`s`).
struct ReducedLog {
  Expr exponent, f, s;
};

ReducedLog reduceLog(const Expr &x) {
  int mantissaBits = x.format().mantissaBits;
  Expr offset = x.bits() - x.like(std::numbers::sqrt2 / 2).bits();
  Expr exponent = emit<arith::ShRSIOp>(offset, mantissaBits);
  Expr f = (x.bits() - (exponent << mantissaBits)).asFloat() - 1;
  // Few vector units convert from 64-bit integers.
  return {exponent.resize(32).to<arith::SIToFPOp>(x.elementType()), f,
          f / (f + 2)};
}

/// log(`x`), given `normal`, its value for positive normal numbers.
Expr withLogSpecialCases(const Expr &x, const Expr &normal) {
  Expr special = select(x < 0, kNan, x.like(-kInfinity));
  return select(x < x.format().minNormal, special,
                select(x < kInfinity, normal, x));
}

/// log(`x`) + `tail`, for a tail below the last bit of 1.
Expr logPlus(const Expr &x, const Expr &tail) {
  auto [exponent, f, s] = reduceLog(x);
  ArrayRef<double> parts = x.pick(tables::kLn2);
  Expr z = s * s;
  // 2 s is f - s f, which leaves the rounding of s to a small term.
  Expr small = fma(s, fma(z, polynomial(z, tables::kLog), -f),
                   fma(exponent, parts[1], tail));
  return withLogSpecialCases(x, fma(exponent, parts[0], f + small));
}

/// log(`x`) with 12 extra bits, since pow magnifies its error by up to the
/// largest exponent. The low part of a special case means nothing.
Wide preciseLog(const Expr &x) {
  auto [exponent, f, quotient] = reduceLog(x);
  Expr residual = exactFma(-quotient, f, fma(quotient, -2, f));
  Wide s = {quotient, residual * fma(quotient, -0.5, 0.5)};
  Wide z = multiply(s, s);

  ArrayRef<double> twoThirds = x.pick(tables::kTwoThirds);
  Wide series =
      exactSum(twoThirds[0], z.high * polynomial(z.high, tables::kPreciseLog));
  series.low = series.low + twoThirds[1];
  series = add({s.high * 2, s.low * 2}, multiply(multiply(s, z), series));

  ArrayRef<double> parts = x.pick(tables::kLn2);
  Wide whole = exactProduct(exponent, parts[0]);
  Wide sum = add({whole.high, fma(exponent, parts[1], whole.low)}, series);
  return {withLogSpecialCases(x, sum.high), sum.low};
}

/// `x / y`, which a device that has no exact division may do more cheaply.
Expr divideToFraction(const Expr &x, const Expr &y) {
  Expr quotient = x / y;
  quotient.value().getDefiningOp()->setAttr(kFractionAttr,
                                            y.builder().getUnitAttr());
  return quotient;
}

Expr hasFraction(const Expr &x) { return emit<math::TruncOp>(x) != x; }

} // namespace

Expr exp(const Expr &x) {
  auto [scale, r] = reduceExp(x);
  return fma(polynomial(r, tables::kExp), r, 1) * scale;
}

Expr roughExp(const Expr &x) { return emit<math::Exp2Op>(x * (1 / ln2)); }

Expr roughLogistic(const Expr &x) {
  return divideToFraction(1, roughExp(-x) + 1);
}

Expr expm1(const Expr &x) {
  auto [scale, r] = reduceExp(x);
  Expr reduced = fma(r * r, polynomial(r, tables::kExpm1), r);
  return copysign(fma(scale, reduced, scale - 1), x);
}

Expr logistic(const Expr &x) {
  auto [scale, r] = reduceExp(-x);
  return divideToFraction(
      1, fma(fma(polynomial(r, tables::kExp), r, 1), scale, 1));
}

Expr tanh(const Expr &x) {
  constexpr double kSaturated = 20;
  Expr a = atMost(atLeast(x, -kSaturated), kSaturated);
  auto [n, scale] = nearestPowerOfTwo(a, 2 / ln2, /*mayOverflow=*/false);
  // One part of ln(2) will do: where n is large, tanh is flat.
  Expr r = fma(n, -ln2 / 2, a);
  Expr z = r * r;
  Expr t = r * fma(z, polynomial(z, tables::kTanh), 1);
  // The addition theorem, as tanh(n ln(2) / 2) is (scale - 1) / (scale + 1).
  Expr sum = 1 + scale, difference = 1 - scale;
  Expr numerator = fma(sum, t, -difference);
  return divideToFraction(numerator, fma(-difference, t, sum));
}

Expr erf(const Expr &x) {
  double saturated = x.width() == 32 ? 4 : 6;
  Expr a = atMost(abs(x), saturated);
  // erf is 1 - 2^(a slope), computed as expm1 is. A ratio of polynomials is a
  // little shorter, but errs by 6 ULP near 1, and passes it.
  Expr slope = polynomial(a, tables::kErf);
  auto [n, scale] = nearestPowerOfTwo(a, slope, /*mayOverflow=*/false);
  Expr r = fma(a, slope, -n);
  return copysign(fma(r * scale, polynomial(r, tables::kExp2m1), scale - 1), x);
}

Expr erfc(const Expr &x) {
  Expr a = atMost(abs(x), std::sqrt(underflowLimit(x)));
  Expr u = a / (a + tables::kErfcCenter);
  Expr excess = u * polynomial(fma(u, 2, -1), tables::kErfc);
  Expr gaussian = preciseExp(exactProduct(a, -a));
  Expr tail = fma(gaussian, excess, gaussian) / fma(a, 2, 1);
  return select(x < 0, 2 - tail, tail);
}

Expr log(const Expr &x) { return logPlus(x, 0); }

Expr log1p(const Expr &x) {
  Expr sum = x + 1;
  Expr roundedOff = x - (sum - 1);
  return copysign(logPlus(sum, roundedOff / sum), x);
}

Expr pow(const Expr &x, const Expr &y) {
  Expr base = abs(x);
  Wide logarithm = preciseLog(base);
  auto [high, low] = exactProduct(logarithm.high, y);
  Expr result = preciseExp({high, fma(logarithm.low, y, low)});
  result = select((base == 1) & ~isNan(y), 1, result);

  Expr isFractional = hasFraction(y);
  Expr isOdd = hasFraction(y * 0.5) & ~isFractional;
  result = select(isOdd, copysign(result, x), result);
  result = select(isFractional & (x < 0) & (x > -kInfinity), kNan, result);
  return select((x == 1) | (y == 0), 1, result);
}

} // namespace weir::codegen
