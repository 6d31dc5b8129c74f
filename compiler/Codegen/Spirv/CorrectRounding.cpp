//===- CorrectRounding.cpp - IEEE 754's quotients and roots on any device -===//
// Vulkan lets a quotient or a square root err by a few ULP of f32, even in f64,
// and promises nothing for huge or tiny divisors. With such a quotient,
// floor(82 / 41) is 1. So the device's result is only an estimate, made from
// the operands' significands. Its residual is computed on integers, where it is
// exact: the products wrap around, but their difference is small.

#include "compiler/Codegen/Spirv/Spirv.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace weir::codegen::spirv {
namespace {

/// How many bits of a device's quotient or root are sure to be right.
constexpr int kTrustedBits = 19;
constexpr int kF32MantissaBits = 23;

/// A float's magnitude, taken apart.
struct Parts {
  /// The magnitude itself, or a normal multiple of it if it is subnormal.
  Expr scaled;
  /// False for zero, infinity and NaN, whose other parts mean nothing.
  Expr isOrdinary;
  /// A float in [1, 2), and an integer without bias.
  Expr significand, exponent;
};

Parts split(const Expr &x) {
  FloatFormat format = x.format();
  int shift = format.mantissaBits;
  Expr magnitude = abs(x), isSubnormal = magnitude < format.minNormal;
  Expr scaled =
      select(isSubnormal, magnitude * std::ldexp(1.0, shift), magnitude);
  Expr bits = scaled.bits();
  Expr bias = select(isSubnormal, format.bias + shift, bits.like(format.bias));
  return {scaled,
          compare(arith::CmpIPredicate::ult, bits - 1, format.largestBits),
          ((bits & llvm::maxUIntN(shift)) | x.like(1).bits()).asFloat(),
          (bits >> shift) - bias};
}

/// A float in [1, 2] as an integer, in units of the last place of 1.
Expr toUlps(const Expr &x) {
  FloatFormat format = x.format();
  return x.bits() - (int64_t{format.bias - 1} << format.mantissaBits);
}

/// Improves `estimate` until only its last few bits may be wrong, which takes
/// no step in f32. `getCorrection` must gain `kTrustedBits` each time.
Expr refine(Expr estimate, function_ref<Expr(const Expr &)> getCorrection) {
  for (int bits = kTrustedBits; bits + 4 < estimate.format().mantissaBits;
       bits += kTrustedBits)
    estimate = estimate + getCorrection(estimate);
  return atMost(atLeast(estimate, 1), 2);
}

/// How many ULP the result must move to cancel `residual`, rounded towards
/// zero. Each ULP cancels the significand whose `reciprocal` is given.
Expr countUlps(const Expr &residual, const Expr &reciprocal) {
  // Few GPUs convert 64-bit integers, and the top bits are enough.
  int dropped = reciprocal.format().mantissaBits - kF32MantissaBits;
  Expr top = emit<arith::ShRSIOp>(residual, dropped).resize(32);
  Expr count = top.to<arith::SIToFPOp>(reciprocal.elementType()) *
               (reciprocal * std::ldexp(1.0, -kF32MantissaBits));
  return count.to<arith::FPToSIOp>(top.elementType())
      .to<arith::ExtSIOp>(residual.elementType());
}

/// `ulps`, moved by one where either condition holds.
Expr nudge(const Expr &ulps, const Expr &isTooSmall, const Expr &isTooLarge) {
  return select(isTooSmall, ulps + 1, select(isTooLarge, ulps - 1, ulps));
}

/// The float whose significand is `ulps`, times two to the integer `exponent`.
Expr assemble(const Expr &ulps, const Expr &exponent,
              const FloatFormat &format) {
  return (ulps + ((exponent + (format.bias - 1)) << format.mantissaBits))
      .asFloat();
}

/// The ratio of two floats in [1, 2), doubled if `x` is the lesser, in ULP.
Expr divideSignificands(const Expr &x, const Expr &y, const Expr &isLess) {
  Expr dividend = select(isLess, x + x, x), reciprocal = 1 / y;
  Expr ulps = toUlps(refine(dividend * reciprocal, [&](const Expr &quotient) {
    return fma(-quotient, y, dividend) * reciprocal;
  }));
  Expr divisor = toUlps(y), shift = isLess.resize(x.width());
  Expr residual =
      (toUlps(x) << (shift + x.format().mantissaBits)) - ulps * divisor;
  Expr count = countUlps(residual, reciprocal);
  // No quotient lies halfway between two normal floats.
  Expr twice = (residual - count * divisor) << 1;
  return nudge(ulps + count, twice > divisor, twice < -divisor);
}

/// The root of a float in [1, 2), or of twice that if `isDoubled`, in ULP.
Expr sqrtOfSignificand(const Expr &x, const Expr &isDoubled) {
  Expr square = select(isDoubled, x + x, x);
  Expr estimate = emit<math::SqrtOp>(square), slope = 0.5 / estimate;
  Expr ulps = toUlps(refine(estimate, [&](const Expr &root) {
    return fma(-root, root, square) * slope;
  }));
  Expr wanted =
      toUlps(x) << (isDoubled.resize(x.width()) + x.format().mantissaBits);
  ulps = ulps + countUlps(wanted - ulps * ulps, slope);
  // (n + 1/2)^2 is n^2 + n + 1/4.
  Expr residual = wanted - ulps * ulps;
  return nudge(ulps, residual > ulps, residual <= -ulps);
}

} // namespace

Expr divideCorrectly(const Expr &x, const Expr &y) {
  if (auto divisor = y.getConstant();
      divisor && divisor->getExactInverse(nullptr))
    return x * (1 / divisor->convertToDouble()); // A power of two.

  FloatFormat format = x.format();
  Parts dividend = split(x), divisor = split(y);
  Expr isLess = dividend.significand < divisor.significand;
  Expr ulps =
      divideSignificands(dividend.significand, divisor.significand, isLess);
  Expr exponent =
      dividend.exponent - divisor.exponent - isLess.resize(format.width);
  Expr quotient = select(
      exponent > format.bias, kInfinity,
      select(exponent <= -format.bias, 0, assemble(ulps, exponent, format)));

  // Devices get zero, infinity and NaN right, if no reciprocal is flushed.
  Expr special =
      dividend.scaled * (1 / select(divisor.isOrdinary, 1, divisor.scaled));
  quotient =
      select(dividend.isOrdinary & divisor.isOrdinary, quotient, special);
  Expr sign = (x.bits() ^ y.bits()) & llvm::minIntN(format.width);
  return (quotient.bits() | sign).asFloat();
}

Expr sqrtCorrectly(const Expr &x) {
  Parts square = split(x);
  Expr ulps = sqrtOfSignificand(square.significand, (square.exponent & 1) != 0);
  Expr root =
      assemble(ulps, emit<arith::ShRSIOp>(square.exponent, 1), x.format());
  return select(x < 0, kNan, select(square.isOrdinary, root, x));
}

} // namespace weir::codegen::spirv
