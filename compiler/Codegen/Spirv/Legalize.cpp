//===- Legalize.cpp - Rewrite the arithmetic that Vulkan lacks ------------===//
// Narrow integers and f16 are computed in 32 bits, so that a device needs no
// more than the means to store them.

#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/Math.h"
#include "compiler/Codegen/Spirv/Spirv.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::codegen::spirv {
namespace {

bool isNarrow(Type type) {
  auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
  return integer && integer.getWidth() < 32;
}

/// Does `op` on 32 bits, if it is arithmetic on narrow integers.
Exprs widen(ImplicitLocOpBuilder &b, Operation *op) {
  using namespace arith;
  auto comparison = dyn_cast<CmpIOp>(op);
  bool isSigned =
      isa<DivSIOp, RemSIOp, MaxSIOp, MinSIOp, ShRSIOp, SIToFPOp>(op) ||
      (comparison && stringifyEnum(comparison.getPredicate()).front() == 's');
  bool isArithmetic =
      isSigned || comparison ||
      isa<AddIOp, SubIOp, MulIOp, DivUIOp, RemUIOp, MaxUIOp, MinUIOp, ShLIOp,
          ShRUIOp, UIToFPOp, FPToSIOp, FPToUIOp, math::CtPopOp>(op);
  if (!isArithmetic)
    return {};
  Type type = op->getResult(0).getType();
  bool narrowsResult = isNarrow(type) && !comparison;
  if (!narrowsResult && !isNarrow(op->getOperand(0).getType()))
    return {};

  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    Expr x(b, operand);
    if (x.isFloat())
      return operand;
    return (isSigned ? x.to<ExtSIOp>(b.getI32Type()) : x.resize(32)).value();
  });
  Operation *wide = b.clone(*op);
  wide->setOperands(operands);
  Value result = wide->getResult(0);
  if (narrowsResult) {
    auto vector = dyn_cast<VectorType>(type);
    result.setType(vector ? Type(vector.clone(b.getI32Type()))
                          : b.getI32Type());
  }
  return {Expr(b, result).to<TruncIOp>(getElementTypeOrSelf(type))};
}

Exprs countLeadingZeros(const Expr &x) {
  auto count = [](const Expr &word) {
    return emit<math::CountLeadingZerosOp>(word.resize(32));
  };
  if (x.width() == 32)
    return {};
  if (x.width() < 32)
    return {(count(x) - (32 - x.width())).resize(x.width())};
  Expr high = count(x >> 32);
  return {select(high == 32, count(x) + 32, high).resize(64)};
}

Expr countOnes(const Expr &x) {
  Expr low = emit<math::CtPopOp>(x.resize(32));
  return (low + emit<math::CtPopOp>((x >> 32).resize(32))).resize(64);
}

/// The low and the high word of a product, from those of its halves.
Exprs multiplyWide(const Expr &x, const Expr &y) {
  int half = x.width() / 2;
  uint64_t mask = llvm::maxUIntN(half);
  Expr xLow = x & mask, xHigh = x >> half, yLow = y & mask, yHigh = y >> half;
  Expr carry = xLow * yLow >> half;
  Expr middle = xHigh * yLow + carry;
  Expr other = xLow * yHigh + (middle & mask);
  Expr high = xHigh * yHigh + (middle >> half);
  return {x * y, high + (other >> half)};
}

Expr copySign(const Expr &magnitude, const Expr &sign) {
  Expr low = magnitude.bits() & llvm::maxIntN(sign.width());
  return (low | (sign.bits() & llvm::minIntN(sign.width()))).asFloat();
}

/// Vulkan's fma may round twice. Products of halves are exact, and where `z`
/// cancels most of the whole product, so are their sums (Dekker).
Expr emulateFma(const Expr &x, const Expr &y, const Expr &z) {
  int lowBits = (x.format().mantissaBits + 2) / 2;
  int64_t mask = -(int64_t{1} << lowBits);
  Expr xHigh = (x.bits() & mask).asFloat(), xLow = x - xHigh;
  Expr yHigh = (y.bits() & mask).asFloat(), yLow = y - yHigh;
  Expr sum = fma(xHigh, yHigh, z);
  sum = fma(xLow, yLow, fma(xLow, yHigh, fma(xHigh, yLow, sum)));
  return select(isNan(sum), fma(x, y, z), sum);
}

/// An f32 division with `kFractionAttr`, by one step of Newton's method. Such
/// divisions end up in GEMM epilogues, where `divideCorrectly` would spill.
Expr approximateFraction(const Expr &x, const Expr &y) {
  // The residual of a tiny dividend would be flushed.
  constexpr double kMagnifier = 0x1p32;
  Expr dividend = x * kMagnifier, reciprocal = 1 / y;
  Expr quotient = dividend * reciprocal, residual = fma(-quotient, y, dividend);
  // An infinite divisor makes the residual NaN, and a zero must keep its sign.
  quotient =
      select(abs(residual) > 0, fma(residual, reciprocal, quotient), quotient);
  return select(abs(x) == y, copySign(x.like(1), x),
                quotient * (1 / kMagnifier));
}

/// Widens an f16 on integers, as a device may flush a subnormal one.
Expr widenExactly(const Expr &half) {
  constexpr int kShift = 13, kInfinityBits = 0x7c00, kRebias = 112 << 23;
  double minNormal = half.format().minNormal;
  Expr bits = half.bits().resize(32), magnitude = bits & 0x7fff;
  Expr rebias =
      select(magnitude < kInfinityBits, bits.like(kRebias), 2 * kRebias);
  Expr normal = ((magnitude << kShift) + rebias).asFloat();
  // Read as normal, a subnormal gains an implicit one and loses a factor of 2.
  return copySign(
      select(normal < minNormal, fma(normal, 2, -minNormal), normal),
      (bits << 16).asFloat());
}

Expr dropFraction(const Expr &x) {
  int mantissaBits = x.format().mantissaBits;
  Expr bits = x.bits(), magnitude = abs(x);
  Expr exponent = (magnitude.bits() >> mantissaBits) - x.format().bias;
  Expr dropped = mantissaBits - exponent;
  Expr whole = select(magnitude < 1, bits & llvm::minIntN(x.width()),
                      bits >> dropped << dropped);
  return select(magnitude < std::ldexp(1.0, mantissaBits), whole.asFloat(), x);
}

/// Debian 12's lavapipe takes any f64 above 2^24 to be whole already, and
/// rounds ties towards zero.
Expr roundToWhole(Operation *op, const Expr &x) {
  Expr whole = dropFraction(x);
  if (isa<math::TruncOp>(op))
    return whole;
  if (isa<math::FloorOp>(op))
    return select(whole > x, whole - 1, whole);
  if (isa<math::CeilOp>(op))
    return select(whole < x, whole + 1, whole);
  Expr rest = abs(x - whole), half = whole * 0.5;
  Expr goesAway = (rest > 0.5) | ((rest == 0.5) & (dropFraction(half) != half));
  return select(goesAway, copySign(abs(whole) + 1, x), whole);
}

/// What replaces the results of `op`, or nothing if it is legal.
Exprs rewrite(ImplicitLocOpBuilder &b, Operation *op) {
  auto operand = [&](unsigned index) { return Expr(b, op->getOperand(index)); };
  if (op->hasAttr(kFractionAttr) && operand(0).width() == 32)
    return {approximateFraction(operand(0), operand(1))};
  if (isa<arith::DivFOp>(op))
    return {divideCorrectly(operand(0), operand(1))};
  if (isa<math::SqrtOp>(op))
    return {sqrtCorrectly(operand(0))};
  if (isa<math::CopySignOp>(op))
    return {copySign(operand(0), operand(1))};
  if (isa<math::CountLeadingZerosOp>(op))
    return countLeadingZeros(operand(0));
  if (isa<math::CtPopOp>(op) && operand(0).width() == 64)
    return {countOnes(operand(0))};
  if (isa<math::TruncOp, math::FloorOp, math::CeilOp, math::RoundEvenOp>(op) &&
      operand(0).width() == 64)
    return {roundToWhole(op, operand(0))};
  if (isa<arith::MulUIExtendedOp>(op))
    return multiplyWide(operand(0), operand(1));
  if (isa<math::FmaOp>(op) && op->hasAttr(kExactAttr))
    return {emulateFma(operand(0), operand(1), operand(2))};
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op))
    if (Type to = getElementTypeOrSelf(narrowing); !to.isF32())
      return {encodeOnIntegers(operand(0), to).to<arith::BitcastOp>(to)};
  if (isa<arith::ExtFOp>(op) && op->hasAttr(kExactAttr))
    return {widenExactly(operand(0))};
  if (isa<arith::ExtFOp>(op) && operand(0).elementType().isBF16())
    return {fromBits(operand(0).bits(), b.getBF16Type())};
  return widen(b, op);
}

} // namespace

void legalize(ModuleOp kernel) {
  bool hasHalves = false;
  kernel.walk([&](MatrixMultiplyOp op) {
    hasHalves = op.getLhs().getType().getElementType().isF16();
  });
  kernel.walk([&](Operation *op) {
    if (hasHalves && isa<arith::TruncFOp>(op) &&
        getElementTypeOrSelf(op->getResult(0)).isF16())
      return;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Exprs results = rewrite(b, op);
    if (results.empty())
      return;
    op->replaceAllUsesWith(
        llvm::map_to_vector(results, std::mem_fn(&Expr::value)));
    op->erase();
  });
}

} // namespace weir::codegen::spirv
