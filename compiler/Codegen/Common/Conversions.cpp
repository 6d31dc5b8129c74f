//===- Conversions.cpp - Between element types, and to and from memory ----===//
// Only f16 has conversions in all hardware, and bf16 on GPUs; the other narrow
// floats are done on integers. Nothing here computes with a subnormal f32,
// which may be flushed.

#include "compiler/Codegen/Common/Conversions.h"

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/KernelBuilder.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace weir::codegen {
namespace {

constexpr int kF32MantissaBits = 23;
constexpr int kF32Bias = 127;
constexpr int kF32QuietBit = 1 << 22;

bool isNarrowFloat(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32;
}

/// Adds to `bits` so that cutting off the `dropped` low ones rounds to even.
Expr addRoundingBias(const Expr &bits, int dropped) {
  return bits + ((int64_t{1} << (dropped - 1)) - 1) + (bits >> dropped & 1);
}

/// In the types named FNUZ, what would be the bits of -0 are the only NaN.
bool lacksMinusZero(const FloatFormat &format) {
  return format.nanBits == int64_t{1} << (format.width - 1);
}

Expr decodeSmall(const Expr &code, const FloatFormat &format) {
  Expr bits = code.resize(32), magnitude = bits & llvm::maxIntN(format.width);
  Expr normal = ((magnitude << (kF32MantissaBits - format.mantissaBits)) +
                 ((kF32Bias - format.bias) << kF32MantissaBits))
                    .asFloat();
  // Read as normal, a subnormal gains an implicit one and loses a factor of 2.
  Expr result = select(normal < format.minNormal,
                       fma(normal, 2, -format.minNormal), normal);
  Expr isSpecial =
      lacksMinusZero(format) ? bits == 0x80 : magnitude > format.largestBits;
  result = select(isSpecial, kNan, result);
  if (format.hasInfinity)
    result = select(magnitude == format.largestBits + 1, kInfinity, result);
  return copysign(result, (bits << (32 - format.width)).asFloat());
}

// f8E8M0FNU is the exponent of an f32 alone. It has no sign and no zero, and
// its least number is the f32 subnormal with these bits.
constexpr int kLeastScaleBits = 1 << 22;

Expr encodeScale(const Expr &x) {
  Expr bits = x.bits();
  Expr nearest = atMost((bits + kLeastScaleBits) >> kF32MantissaBits, 0xff);
  return select(bits <= 0, 0xff, select(bits <= kLeastScaleBits, 0, nearest))
      .resize(8);
}

Expr decodeScale(const Expr &code) {
  Expr exponent = code.resize(32);
  Expr isEnd = (exponent == 0) | (exponent == 0xff);
  return (exponent << kF32MantissaBits | isEnd.resize(32) << 22).asFloat();
}

/// The f32 whose upper half is the bf16 nearest to `x`. A NaN keeps its bits.
Expr roundUpperHalf(const Expr &x) {
  return select(isNan(x), x.bits(), addRoundingBias(x.bits(), 16));
}

/// `roundUpperHalf`, but the upper half of a signalling NaN is no infinity.
Expr roundUpperHalfQuietly(const Expr &x) {
  return select(isNan(x), x.bits() | kF32QuietBit,
                addRoundingBias(x.bits(), 16));
}

/// The bits of an f16 or a bf16 that `fromBits` made `x` of, or else null.
Value findBits(Value x, Type type) {
  using namespace arith;
  Value source;
  auto any = matchers::m_Any(&source);
  if (type.isF16())
    return matchPattern(x, m_Op<ExtFOp>(m_Op<BitcastOp>(any))) &&
                   getElementTypeOrSelf(x.getDefiningOp()->getOperand(0)) ==
                       type
               ? source
               : nullptr;
  APInt shift;
  auto shifted = m_Op<ShLIOp>(m_Op<ExtUIOp>(any), m_ConstantInt(&shift));
  return type.isBF16() && matchPattern(x, m_Op<BitcastOp>(shifted)) &&
                 shift == 16 && getElementTypeOrSelf(source).isInteger(16)
             ? source
             : nullptr;
}

// Double rounding can differ from rounding once. It cannot if the first step,
// to f32, rounds to odd: truncates, and sets the last bit if inexact.

Expr roundF64ToOdd(const Expr &x) {
  Expr nearest = x.to<arith::TruncFOp>(x.builder().getF32Type());
  Expr back = nearest.to<arith::ExtFOp>(x.elementType());
  Expr truncated = nearest.bits() - (abs(back) > abs(x)).resize(32);
  Expr isInexact = compare(arith::CmpFPredicate::ONE, back, x);
  return (truncated | isInexact.resize(32)).asFloat();
}

/// Rounds `n` to odd, at the 24 bits that f32 holds exactly.
Expr roundIntegerToOdd(const Expr &n, Type type) {
  Expr zeros = emit<math::CountLeadingZerosOp>(isUnsigned(type) ? n : abs(n));
  Expr dropped = atLeast(n.width() - (kF32MantissaBits + 1) - zeros, 0);
  Expr mask = (1 << dropped) - 1;
  return (n | ((n & mask) + mask)) & ~mask;
}

Expr integerToFloat(Expr n, Type from, Type to) {
  // The other narrow floats overflow before f32 has to round.
  if (to.isBF16() && n.width() > kF32MantissaBits + 1)
    n = roundIntegerToOdd(n, from);
  Type computeType = getComputeType(to);
  return roundTo(isUnsigned(from) ? n.to<arith::UIToFPOp>(computeType)
                                  : n.to<arith::SIToFPOp>(computeType),
                 to);
}

Expr floatToFloat(const Expr &x, Type to) {
  if (to.isF64())
    return x.to<arith::ExtFOp>(to);
  if (to.isF32())
    return x.to<arith::TruncFOp>(to);
  if (x.width() == 64)
    return roundTo(roundF64ToOdd(x), to);
  if (!to.isBF16() || findBits(x.value(), to))
    return roundTo(x, to);
  return (roundUpperHalfQuietly(x) & 0xffff0000).asFloat();
}

/// Saturates, and gives zero for NaN.
Expr floatToInteger(const Expr &x, Type to) {
  int width = to.getIntOrFloatBitWidth();
  int valueBits = isUnsigned(to) ? width : width - 1;
  double end = std::ldexp(1.0, valueBits);
  Expr isTooLarge = x >= end;
  Expr inRange =
      select(isTooLarge | isNan(x), 0, atLeast(x, isUnsigned(to) ? 0 : -end));
  Type computeType = getComputeType(to);
  Expr n = isUnsigned(to) ? inRange.to<arith::FPToUIOp>(computeType)
                          : inRange.to<arith::FPToSIOp>(computeType);
  return select(isTooLarge, llvm::maxUIntN(valueBits), n);
}

} // namespace

/// A value that is too large saturates if `type` has no NaN.
Expr encodeOnIntegers(const Expr &x, Type type) {
  if (type.isBF16())
    return (roundUpperHalfQuietly(x) >> 16).resize(16);
  FloatFormat format(type);
  Expr a = abs(x);
  int dropped = kF32MantissaBits - format.mantissaBits;
  Expr normal = (addRoundingBias(a.bits(), dropped) >> dropped) -
                ((kF32Bias - format.bias) << format.mantissaBits);
  // Adding `shifter` rounds to the spacing of the narrow type's subnormals.
  Expr shifter = a.like(std::ldexp(format.minNormal, dropped));
  Expr subnormal = (a + shifter).bits() - shifter.bits();
  // After the largest number comes infinity, or NaN in a type that has none.
  int64_t overflowBits = format.largestBits + format.nanBits.has_value();
  Expr magnitude =
      select(a < format.minNormal, subnormal, atMost(normal, overflowBits));
  magnitude = select(isNan(x), format.nanBits.value_or(0), magnitude);
  Expr sign = x.bits() >> 31 << (format.width - 1);
  if (lacksMinusZero(format))
    sign = select(magnitude == 0, 0, sign);
  return (magnitude | sign).resize(format.width);
}

Expr toBits(const Expr &x, Type type) {
  if (!isNarrowFloat(type))
    return x.bits();
  if (Value bits = findBits(x.value(), type))
    return {x.builder(), bits};
  if (type.isF16())
    return x.to<arith::TruncFOp>(type).bits();
  if (type.isBF16())
    return (roundUpperHalf(x) >> 16).resize(16);
  if (isa<Float8E8M0FNUType>(type))
    return encodeScale(x);
  return encodeOnIntegers(x, type);
}

Expr fromBits(const Expr &bits, Type type) {
  Type computeType = getComputeType(type);
  if (!isNarrowFloat(type))
    return bits.to<arith::BitcastOp>(computeType);
  if (type.isF16())
    return bits.to<arith::BitcastOp>(type).to<arith::ExtFOp>(computeType);
  if (type.isBF16())
    return (bits.resize(32) << 16).asFloat();
  if (isa<Float8E8M0FNUType>(type))
    return decodeScale(bits);
  return decodeSmall(bits, FloatFormat(type));
}

Expr roundTo(const Expr &x, Type type) {
  return isNarrowFloat(type) ? fromBits(toBits(x, type), type) : x;
}

Expr convert(const Expr &x, Type from, Type to) {
  if (isa<FloatType>(to))
    return x.isFloat() ? floatToFloat(x, to) : integerToFloat(x, from, to);
  if (to.isInteger(1))
    return roundTo(x, from) != 0;
  if (x.isFloat())
    return floatToInteger(roundTo(x, from), to);
  int width = to.getIntOrFloatBitWidth();
  if (width > x.width() && !isUnsigned(from))
    return x.to<arith::ExtSIOp>(getComputeType(to));
  return x.resize(width);
}

Expr reducePrecision(const Expr &x, Type type, int64_t exponentBits,
                     int64_t mantissaBits) {
  if (type.getIntOrFloatBitWidth() <= 8) // Most have no room for infinity.
    return reducePrecision(roundTo(x, type), x.elementType(), exponentBits,
                           mantissaBits);
  FloatFormat format(type);
  int64_t magnitudeMask = llvm::maxIntN(format.width);
  Expr bits = toBits(x, type), magnitude = bits & magnitudeMask;
  int64_t infinityBits = format.largestBits + 1;
  if (mantissaBits < format.mantissaBits) {
    int dropped = format.mantissaBits - mantissaBits;
    magnitude = addRoundingBias(magnitude, dropped) >> dropped << dropped;
    magnitude = emit<arith::MinUIOp>(magnitude, infinityBits);
  }
  if (exponentBits < format.width - 1 - format.mantissaBits) {
    int64_t maxExponent = llvm::maxIntN(exponentBits);
    Expr exponent = (magnitude >> format.mantissaBits) - format.bias;
    magnitude = select(exponent > maxExponent, infinityBits,
                       select(exponent <= -maxExponent, 0, magnitude));
  }
  Expr result = fromBits(magnitude | (bits & ~magnitudeMask), type);
  return select(isNan(x), x, result);
}

Type getStorageType(Type elementType) {
  if (elementType.isF32() || elementType.isF64())
    return elementType;
  return IntegerType::get(elementType.getContext(),
                          8 * getElementBytes(elementType));
}

Type getComputeType(Type elementType) {
  MLIRContext *context = elementType.getContext();
  if (auto integer = dyn_cast<IntegerType>(elementType))
    return IntegerType::get(context, integer.getWidth());
  return isNarrowFloat(elementType) ? Float32Type::get(context) : elementType;
}

Value emitDecode(ImplicitLocOpBuilder &b, Value stored, Type elementType) {
  Expr x(b, stored);
  if (x.isFloat())
    return stored;
  if (elementType.isInteger(1))
    return (x != 0).value();
  return fromBits(x.resize(elementType.getIntOrFloatBitWidth()), elementType)
      .value();
}

Value emitEncode(ImplicitLocOpBuilder &b, Value computed, Type elementType) {
  auto storageType = dyn_cast<IntegerType>(getStorageType(elementType));
  if (!storageType)
    return computed;
  return toBits({b, computed}, elementType)
      .resize(storageType.getWidth())
      .value();
}

Value emitConvert(KernelBuilder &b, Value value, Type from, Type to) {
  Expr x(b, value);
  if (b.isGpu() && to.isBF16() && x.elementType().isF32() &&
      !findBits(value, to))
    return fromBits(x.to<arith::TruncFOp>(to).bits(), to).value();
  return convert(x, from, to).value();
}

Value emitConstant(ImplicitLocOpBuilder &b, TypedAttr element) {
  Type type = getComputeType(element.getType());
  if (auto integer = dyn_cast<IntegerAttr>(element))
    return arith::ConstantOp::create(
        b, b.getIntegerAttr(type, integer.getValue()));
  APFloat value = cast<FloatAttr>(element).getValue();
  bool losesInfo = false;
  value.convert(cast<FloatType>(type).getFloatSemantics(),
                APFloat::rmNearestTiesToEven, &losesInfo);
  return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
}

} // namespace weir::codegen
