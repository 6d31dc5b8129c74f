//===- MathAlgebraic.cpp - Math functions that need no fitted table -------===//

#include "compiler/Codegen/Common/Math.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace weir::codegen {
namespace {

/// One step of long division, which takes `quotientBits` or more off the
/// exponent of `rest`, or leaves it below `divisor`. Exact.
Expr reduceRemainder(const Expr &rest, const Expr &divisor, int quotientBits) {
  int mantissaBits = rest.format().mantissaBits;
  Expr gap = (rest.bits() >> mantissaBits) - (divisor.bits() >> mantissaBits);
  Expr shift = atLeast(gap - quotientBits, 0);
  Expr scaled = (divisor.bits() + (shift << mantissaBits)).asFloat();
  // The low bits of a tiny divisor are subnormal. A device that builds the
  // exact fma from halves could flush them, so both operands are first made
  // larger.
  double magnifier = std::ldexp(1.0, 2 * mantissaBits);
  Expr isSmall = scaled < 1;
  auto magnify = [&](const Expr &x) {
    return select(isSmall, x * magnifier, x);
  };
  Expr x = magnify(rest), y = magnify(scaled);
  // The quotient may round up to a whole number.
  Expr quotient = emit<math::TruncOp>(x / y);
  quotient = select(exactFma(-quotient, y, x) < 0, quotient - 1, quotient);
  Expr left = exactFma(-quotient, y, x);
  return select(rest < divisor, rest,
                select(isSmall, left * (1 / magnifier), left));
}

/// arith.maximumf takes twice as many instructions on x86. There a compare and
/// select is one instruction, which gives its second operand on a tie or NaN.
Expr extremum(const Expr &x, const Expr &y, bool isMaximum) {
  auto bound = isMaximum ? atLeast : atMost;
  for (auto [value, limit] : {std::pair(x, y), std::pair(y, x)}) {
    std::optional<APFloat> constant = limit.getConstant();
    if (!constant || constant->isNaN())
      continue;
    bool winsTies = constant->isZero() && constant->isNegative() != isMaximum;
    if (!winsTies)
      return bound(value, limit);
    return select(isMaximum ? value <= limit : value >= limit, limit, value);
  }
  // The two orders differ only for NaN, whose bits survive an `or`, and zeros.
  Expr first = bound(x, y).bits(), second = bound(y, x).bits();
  Expr result = first | second;
  if (isMaximum)
    result = result ^ ((first ^ second) & llvm::minIntN(x.width()));
  return result.asFloat();
}

} // namespace

Expr cbrt(const Expr &x) {
  FloatFormat format = x.format();
  Expr a = abs(x);
  // A float's bits are nearly its logarithm, so this is within 4%. The top 32
  // of them are enough, and are quicker to divide.
  int lowBits = format.width - 32;
  auto offset = static_cast<int64_t>(
      std::ldexp(format.bias * 2.0 / 3 - 0.034, format.mantissaBits - lowBits));
  Expr guess = (a.bits() >> lowBits).resize(32) / 3 + offset;
  Expr root = (guess.resize(format.width) << lowBits).asFloat();
  // Each of Newton's steps doubles the bits that are right.
  for (int rightBits = 5; rightBits < format.mantissaBits; rightBits *= 2)
    root = fma(a / (root * root) - root, 1.0 / 3, root);
  return select((a >= format.minNormal) & (a < kInfinity), copysign(root, x),
                x);
}

Expr fmod(const Expr &x, const Expr &y) {
  FloatFormat format = x.format();
  Expr dividend = abs(x), divisor = abs(y);
  int quotientBits = format.mantissaBits - 1;
  Expr isLong = anyLane(dividend * std::ldexp(1.0, -quotientBits) > divisor);
  Expr steps = isLong.resize(32) * (2 * format.bias / quotientBits) + 1;
  Expr rest = repeat(steps, {dividend}, [&](const Exprs &state) {
    return Exprs{reduceRemainder(state[0], divisor, quotientBits)};
  })[0];
  return select(divisor >= format.minNormal, copysign(rest, x), kNan);
}

Expr round(const Expr &x) {
  // Adding 0.5 itself would round the largest float below 0.5 up to 1.
  double almostHalf = 0.5 - std::ldexp(0.25, -x.format().mantissaBits);
  return emit<math::TruncOp>(x + copysign(almostHalf, x));
}

Expr maximum(const Expr &x, const Expr &y) {
  return extremum(x, y, /*isMaximum=*/true);
}

Expr minimum(const Expr &x, const Expr &y) {
  return extremum(x, y, /*isMaximum=*/false);
}

} // namespace weir::codegen
