//===- SpecialFunction.cpp - The gamma family, erf_inv and Bessel's I1 ----===//

#include "compiler/Simplify/Rewrites.h"

#include <numbers>

namespace weir::simplifier {
using namespace chlo;
using std::numbers::pi;

/// The Bernoulli numbers B2, B4, ...
constexpr double kBernoulli[] = {1.0 / 6,   -1.0 / 30,     1.0 / 42,
                                 -1.0 / 30, 5.0 / 66,      -691.0 / 2730,
                                 7.0 / 6,   -3617.0 / 510, 43867.0 / 798};
/// Asymptotic series in the Bernoulli numbers reach f64 precision once their
/// argument is this large.
constexpr int kShift = 10;

/// `x` minus the nearest integer. This range reduction is exact, which it would
/// not be after multiplying by pi.
static Expr getFraction(Expr x) {
  return x - x.make<stablehlo::RoundNearestEvenOp>(x.get());
}

static Expr isPole(Expr x) { return (x <= 0) & (x == floor(x)); }

/// Lanczos' approximation with g = 7, reflected below one half.
static Expr logGamma(Expr x) {
  constexpr double kLanczos[] = {676.5203681218851,     -1259.1392167224028,
                                 771.32342877765313,    -176.61502916214059,
                                 12.507343278686905,    -0.13857109526572012,
                                 9.9843695780195716e-6, 1.5056327351493116e-7};
  Expr reflects = x < 0.5, z = select(reflects, -x, x - 1);
  Expr series = 0.99999999999980993;
  for (auto [i, coefficient] : llvm::enumerate(kLanczos))
    series = series + coefficient / (z + static_cast<double>(i + 1));
  Expr logT = std::log(7.5) + log1p(z / 7.5);
  Expr direct =
      std::log(2 * pi) / 2 + (z + 0.5 - (z + 7.5) / logT) * logT + log(series);
  Expr reflected = std::log(pi) - log(sin(pi * abs(getFraction(x)))) - direct;
  return select(isInf(x) | isPole(x), HUGE_VAL,
                select(reflects, reflected, direct));
}

/// Steps up by the recurrence, to where the asymptotic series holds.
static Expr digamma(Expr x) {
  Expr reflects = x < 0, z = select(reflects, 1 - x, x);
  Expr far = z + kShift, inverseSquare = 1 / (far * far);
  Expr series = Expr(0).like(far);
  for (int k = std::size(kBernoulli); k > 0; --k)
    series = (series + kBernoulli[k - 1] / (2 * k)) * inverseSquare;
  Expr direct = log(far) - 0.5 / far - series;
  for (int k = kShift - 1; k >= 0; --k)
    direct = direct - 1 / (z + k);
  Expr reflected = direct - pi / tan(pi * getFraction(x));
  return select(isPole(x), NAN, select(reflects, reflected, direct));
}

/// Hurwitz' zeta function: the first terms, then Euler-Maclaurin summation.
static Expr zeta(Expr s, Expr q) {
  Expr far = q + kShift, inverseSquare = 1 / (far * far);
  Expr series = Expr(0).like(far);
  for (int k = std::size(kBernoulli); k > 0; --k) {
    Expr ratio = k == 1 ? s / far
                        : (s + (2 * k - 3)) * (s + (2 * k - 2)) * inverseSquare;
    series = (series + kBernoulli[k - 1]) * ratio / (2 * k * (2 * k - 1));
  }
  Expr first = pow(far, -s);
  Expr sum = select(first == 0, first, first * (far / (s - 1) + 0.5 + series));
  for (int k = kShift - 1; k >= 0; --k)
    sum = sum + pow(q + k, -s);
  Expr isEven = s == 2 * floor(s / 2);
  Expr isUndefined =
      (s < 1) | ((q <= 0) & (s != floor(s))) | (isPole(q) & ~isEven);
  return select(s == 1, HUGE_VAL,
                select(isUndefined, NAN, select(isPole(q), HUGE_VAL, sum)));
}

static Expr polygamma(Expr n, Expr x) {
  Expr size = exp(logGamma(n + 1)) * zeta(n + 1, x);
  Expr result =
      select(n == 0, digamma(x), select(n == 2 * floor(n / 2), -size, size));
  return select((n < 0) | (n != floor(n)), NAN, result);
}

/// Winitzki's estimate is good to three digits, and each step of Halley's
/// method triples the digits.
static Expr inverseErf(Expr y) {
  constexpr double kA = 0.147;
  Expr a = abs(y), logarithm = log((1 - a) * (1 + a));
  Expr shift = 2 / (pi * kA) + logarithm / 2;
  Expr x = sqrt(max(sqrt(shift * shift - logarithm / kA) - shift, 0));
  // Near zero the estimate is mostly rounding error, and erf is nearly linear.
  x = select(a < 0.05, a * (std::sqrt(pi) / 2), x);
  for (int step = y.element().isF64() ? 3 : 1; step > 0; --step) {
    Expr excess = select(a < 0.5, x.make<ErfOp>(x.get()) - a,
                         (1 - a) - x.make<ErfcOp>(x.get()));
    Expr newton = excess * exp(x * x) * (std::sqrt(pi) / 2);
    x = x - newton / (1 + x * newton);
  }
  return copySign(select(a == 1, HUGE_VAL, x), y);
}

/// `I1(x) * exp(-|x|)`, by the power series or by the asymptotic one. They meet
/// where the latter's smallest term is below the type's precision.
static Expr scaledBessel(Expr x) {
  bool isF64 = x.element().isF64();
  int boundary = isF64 ? 20 : 9;
  Expr a = abs(x), quarterSquare = a * a / 4, inverse = 1 / a;
  Expr near = 1, far = 1;
  for (int k = 2 * boundary; k > 0; --k) {
    near = 1 + near * (quarterSquare * (1.0 / (k * (k + 1))));
    far = 1 + far * (inverse * (((2 * k - 1) * (2 * k - 1) - 4) / (8.0 * k)));
  }
  return copySign(select(a < boundary, a / 2 * near * exp(-a),
                         far / (sqrt(a) * std::sqrt(2 * pi))),
                  x);
}

void addSpecialFunctionRewrites(Rewrites &rewrites) {
  rewrites.addReal<LgammaOp>(logGamma);
  rewrites.addReal<DigammaOp>(digamma);
  rewrites.addReal<ZetaOp>(zeta);
  rewrites.addReal<PolygammaOp>(polygamma);
  rewrites.addReal<ErfInvOp>(inverseErf);
  rewrites.addReal<BesselI1eOp>(scaledBessel);
}

} // namespace weir::simplifier
