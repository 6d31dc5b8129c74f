//===- RealFunction.cpp - CHLO's elementary functions of real numbers -----===//

#include "compiler/Simplify/Rewrites.h"

#include <numbers>

namespace weir::simplifier {
using namespace chlo;

/// Beyond this, `x * x + 1` is `x * x` even in f64.
constexpr double kLarge = 1 << 28;
/// Beyond this, `exp(x) + exp(-x)` is `exp(x)` even in f64.
constexpr double kLargeExponent = 20;

static Expr cosineOfArcSine(Expr x) { return sqrt((1 - x) * (1 + x)); }

static Expr inverseSinh(Expr x) {
  Expr a = abs(x), isLarge = a > kLarge;
  Expr result =
      log1p(select(isLarge, a - 1, a + a * a / (1 + sqrt(1 + a * a))));
  return copySign(select(isLarge, result + std::numbers::ln2, result), x);
}

static Expr inverseCosh(Expr x) {
  Expr t = x - 1, isLarge = x > kLarge;
  Expr result = log1p(select(isLarge, t, t + sqrt(t) * sqrt(x + 1)));
  return select(isLarge, result + std::numbers::ln2, result);
}

static Expr inverseTanh(Expr x) {
  Expr a = abs(x);
  return copySign(log1p(2 * a / (1 - a)) / 2, x);
}

/// `exp(a) / 2`, which does not overflow where only `exp(a)` would.
static Expr halfExp(Expr a) {
  Expr root = exp(a / 2);
  return root / 2 * root;
}

static Expr hyperbolicSine(Expr x) {
  Expr a = abs(x), t = expm1(a);
  return copySign(select(a > kLargeExponent, halfExp(a), (t + t / (t + 1)) / 2),
                  x);
}

static Expr hyperbolicCosine(Expr x) {
  Expr a = abs(x), e = exp(a);
  return select(a > kLargeExponent, halfExp(a), (e + 1 / e) / 2);
}

/// Works on the bits, since comparisons may flush subnormal numbers.
static Replacement lowerNextAfter(ImplicitLocOpBuilder &b, NextAfterOp op) {
  Expr x(b, op.getLhs()), y(b, op.getRhs());
  Expr from = x.bits(), to = y.bits();
  Expr fromSize = (from << 1) >> 1, toSize = (to << 1) >> 1;
  Expr fromSign = from ^ fromSize, toSign = to ^ toSize;
  Expr grows = (fromSign == toSign) & (fromSize < toSize);
  Expr next =
      select(fromSize == 0, toSign | 1, select(grows, from + 1, from - 1));
  Expr isThere = (from == to) | ((fromSize | toSize) == 0);
  Expr result = select(isThere, to, next).bitcast(x.element());
  return select((x != x) | (y != y), x + y, result);
}

/// Multiplies the halves of the words, since there may be no wider type.
static Expr multiplyHigh(Expr x, Expr y) {
  int half = static_cast<int>(x.type().getElementTypeBitWidth()) / 2;
  double mask = std::ldexp(1, half) - 1;
  Expr lower = (x >> half) * (y & mask) + (((x & mask) * (y & mask)) >> half);
  Expr middle = (x & mask) * (y >> half) + (lower & mask);
  Expr high = (x >> half) * (y >> half) + (lower >> half) + (middle >> half);
  if (x.element().isUnsignedInteger())
    return high;
  return high - select(x < 0, y, 0) - select(y < 0, x, 0);
}

void addRealFunctionRewrites(Rewrites &rewrites) {
  rewrites.addReal<AsinOp>(
      +[](Expr x) { return atan2(x, cosineOfArcSine(x)); });
  rewrites.addReal<AcosOp>(
      +[](Expr x) { return atan2(cosineOfArcSine(x), x); });
  rewrites.addReal<AtanOp>(+[](Expr x) { return atan2(x, 1); });
  rewrites.addReal<AsinhOp>(inverseSinh);
  rewrites.addReal<AcoshOp>(inverseCosh);
  rewrites.addReal<AtanhOp>(inverseTanh);
  rewrites.addReal<SinhOp>(hyperbolicSine);
  rewrites.addReal<CoshOp>(hyperbolicCosine);
  rewrites.addReal<IsInfOp>(isInf);
  rewrites.addReal<IsPosInfOp>(+[](Expr x) { return x == HUGE_VAL; });
  rewrites.addReal<IsNegInfOp>(+[](Expr x) { return x == -HUGE_VAL; });
  rewrites.addReal<MulhiOp>(multiplyHigh);
  rewrites.add<NextAfterOp>(lowerNextAfter);
  rewrites.add<TanOp>(
      [](auto &b, auto op) { return tan({b, op.getOperand()}); });
  rewrites.add<SquareOp>([](auto &b, auto op) {
    Expr x(b, op.getOperand());
    return x * x;
  });
}

} // namespace weir::simplifier
