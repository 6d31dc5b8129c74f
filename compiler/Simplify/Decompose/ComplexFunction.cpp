//===- ComplexFunction.cpp - Elementary functions of complex numbers ------===//
// The formulas avoid overflow and cancellation, and the sign of a zero chooses
// the side of a branch cut. The inverse functions and tanh are from Kahan,
// "Branch Cuts for Complex Elementary Functions".

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
using namespace stablehlo;

static Expr sinh(Expr x) { return x.make<chlo::SinhOp>(x.get()); }
static Expr cosh(Expr x) { return x.make<chlo::CoshOp>(x.get()); }
static Expr asinh(Expr x) { return x.make<chlo::AsinhOp>(x.get()); }

static Expr arg(Expr z) { return atan2(imag(z), real(z)); }

/// `scale * exact`, but zero, not NaN, if `exact` is zero and `scale` infinite.
static Expr scaleExact(Expr scale, Expr exact) {
  return select(exact == 0, exact, scale * exact);
}

static Expr polar(Expr radius, Expr angle) {
  return complex(radius * cos(angle), scaleExact(radius, sin(angle)));
}

static Expr modulus(Expr z) {
  Expr x = abs(real(z)), y = abs(imag(z));
  Expr large = max(x, y), ratio = min(x, y) / large;
  Expr finite = select(large == 0, large, large * sqrt(1 + ratio * ratio));
  return select(isInf(x) | isInf(y), HUGE_VAL, finite);
}

static Expr sign(Expr z) {
  Expr r = abs(z);
  return select(r == 0, z, complex(real(z) / r, imag(z) / r));
}

/// Smith's method, which divides through by the larger part of `w`.
static Expr divide(Expr z, Expr w) {
  Expr swaps = abs(real(w)) < abs(imag(w));
  Expr a = select(swaps, imag(z), real(z)), b = select(swaps, real(z), imag(z));
  Expr c = select(swaps, imag(w), real(w)), d = select(swaps, real(w), imag(w));
  Expr ratio = select(d == 0, d, d / c), scale = c + scaleExact(d, ratio);
  Expr im = (b - scaleExact(a, ratio)) / scale;
  return complex((a + scaleExact(b, ratio)) / scale, select(swaps, -im, im));
}

static Expr squareRoot(Expr z) {
  Expr x = real(z), y = imag(z);
  Expr major = select(isInf(y), HUGE_VAL, sqrt(abs(x) / 2 + abs(z) / 2));
  Expr minor = select((y == 0) | isInf(y), abs(y), abs(y) / (2 * major));
  Expr isRight = x >= 0;
  return complex(select(isRight, major, minor),
                 copySign(select(isRight, minor, major), y));
}

static Expr exponentialMinusOne(Expr z) {
  Expr x = real(z), y = imag(z), half = sin(y / 2);
  return complex(expm1(x) * cos(y) - 2 * half * half,
                 scaleExact(exp(x), sin(y)));
}

static Expr logOnePlus(Expr z) {
  Expr x = real(z), y = imag(z), w = complex(x + 1, y);
  Expr nearZero = log1p(x * (2 + x) + y * y) / 2;
  return complex(select(abs(z) < 0.5, nearZero, log(abs(w))), arg(w));
}

static Expr power(Expr z, Expr w) {
  Expr r = abs(z), angle = arg(z), c = real(w), d = imag(w);
  Expr general =
      polar(pow(r, c) * exp(-d * angle), c * angle + scaleExact(log(r), d));
  return select(w == 0, 1, select((r == 0) & (c > 0), 0, general));
}

static Expr hyperbolicSine(Expr z) {
  Expr x = real(z), y = imag(z);
  return complex(sinh(x) * cos(y), scaleExact(cosh(x), sin(y)));
}

static Expr hyperbolicCosine(Expr z) {
  Expr x = real(z), y = imag(z);
  return complex(cosh(x) * cos(y), scaleExact(sinh(x), sin(y)));
}

static Expr hyperbolicTangent(Expr z) {
  Expr x = real(z), y = imag(z);
  Expr t = tan(y), beta = 1 + t * t, s = sinh(x), scale = 1 + beta * s * s;
  Expr near = complex(beta * sqrt(1 + s * s) * s / scale, t / scale);
  Expr far = complex(copySign(1, x), 4 * t / beta * exp(-2 * abs(x)));
  return select(abs(x) > 20, far, near);
}

/// The square root of `shift + sign * z`, which keeps the sign of a zero.
static Expr shiftedRoot(double shift, double sign, Expr z) {
  return sqrt(complex(shift + sign * real(z), sign * imag(z)));
}

static Expr arcSine(Expr z) {
  Expr below = shiftedRoot(1, -1, z), above = shiftedRoot(1, 1, z);
  return complex(atan2(real(z), real(below * above)),
                 asinh(imag(conj(below) * above)));
}

static Expr arcCosine(Expr z) {
  Expr below = shiftedRoot(1, -1, z), above = shiftedRoot(1, 1, z);
  return complex(2 * atan2(real(below), real(above)),
                 asinh(imag(conj(above) * below)));
}

static Expr inverseCosh(Expr z) {
  Expr below = shiftedRoot(-1, 1, z), above = shiftedRoot(1, 1, z);
  return complex(asinh(real(conj(below) * above)),
                 2 * atan2(imag(below), real(above)));
}

static Expr inverseTanh(Expr z) {
  Expr x = abs(real(z)), y = imag(z);
  // Both arguments of atan2 are divided by `scale`, so that neither overflows.
  Expr distance = abs(complex(1 - x, y)), scale = max(distance, 1);
  Expr re = log1p(4 * (x / distance) / distance) / 4;
  Expr im =
      atan2(2 * (y / scale), (1 - x) / scale * (1 + x) - y / scale * y) / 2;
  return complex(copySign(re, real(z)), im);
}

/// Swapping the real and imaginary parts, before and after, turns an odd
/// hyperbolic function into the trigonometric one (sinh into sin), and back.
template <Rewrites::Unary Function>
static Expr withSwappedParts(Expr z) {
  Expr result = Function(complex(imag(z), real(z)));
  return complex(imag(result), real(result));
}

static Expr arcTangent2(Expr y, Expr x) {
  Expr turn = log((x + complex(-imag(y), real(y))) / sqrt(x * x + y * y));
  return complex(imag(turn), -real(turn));
}

void addComplexFunctionRewrites(Rewrites &rewrites) {
  rewrites.addComplex<AbsOp>(modulus);
  rewrites.addComplex<SignOp>(sign);
  rewrites.addComplex<DivOp>(divide);
  rewrites.addComplex<SqrtOp>(squareRoot);
  rewrites.addComplex<RsqrtOp>(+[](Expr z) { return 1 / sqrt(z); });
  rewrites.addComplex<CbrtOp>(
      +[](Expr z) { return polar(z.make<CbrtOp>(abs(z).get()), arg(z) / 3); });
  rewrites.addComplex<ExpOp>(
      +[](Expr z) { return polar(exp(real(z)), imag(z)); });
  rewrites.addComplex<Expm1Op>(exponentialMinusOne);
  rewrites.addComplex<LogOp>(
      +[](Expr z) { return complex(log(abs(z)), arg(z)); });
  rewrites.addComplex<Log1pOp>(logOnePlus);
  rewrites.addComplex<LogisticOp>(+[](Expr z) { return 1 / (1 + exp(-z)); });
  rewrites.addComplex<PowOp>(power);
  rewrites.addComplex<Atan2Op>(arcTangent2);

  rewrites.addComplex<chlo::SinhOp>(hyperbolicSine);
  rewrites.addComplex<chlo::CoshOp>(hyperbolicCosine);
  rewrites.addComplex<TanhOp>(hyperbolicTangent);
  rewrites.addComplex<SineOp>(&withSwappedParts<hyperbolicSine>);
  rewrites.addComplex<CosineOp>(
      +[](Expr z) { return hyperbolicCosine(complex(-imag(z), real(z))); });
  rewrites.addComplex<TanOp>(&withSwappedParts<hyperbolicTangent>);

  rewrites.addComplex<chlo::AsinOp>(arcSine);
  rewrites.addComplex<chlo::AcosOp>(arcCosine);
  rewrites.addComplex<chlo::AtanOp>(&withSwappedParts<inverseTanh>);
  rewrites.addComplex<chlo::AsinhOp>(&withSwappedParts<arcSine>);
  rewrites.addComplex<chlo::AcoshOp>(inverseCosh);
  rewrites.addComplex<chlo::AtanhOp>(inverseTanh);
}

} // namespace weir::simplifier
