//===- Elementwise.cpp - What each elementwise op computes ----------------===//
// Where StableHLO leaves a result open, as for division by zero and wide
// shifts, the answer is XLA's. No operand makes an op trap or give poison.

#include "compiler/Codegen/Common/Elementwise.h"

#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/KernelBuilder.h"
#include "compiler/Codegen/Common/Math.h"
#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::codegen {
namespace {

using namespace stablehlo;

/// An integer whose signed order is the total order of the float `x`.
Expr totalOrderKey(const Expr &x) {
  Expr bits = x.bits();
  return bits ^ (emit<arith::ShRSIOp>(bits, x.width() - 1) >> 1);
}

/// An integer whose signed order is the order of the unsigned `n`.
Expr unsignedOrderKey(const Expr &n) { return n ^ llvm::minIntN(n.width()); }

Expr emitCompare(CompareOp op, Expr x, Expr y, Type type) {
  x = roundTo(x, type);
  y = roundTo(y, type);
  if (op.getCompareType() == ComparisonType::TOTALORDER) {
    x = totalOrderKey(x);
    y = totalOrderKey(y);
  } else if (isUnsigned(type)) {
    x = unsignedOrderKey(x);
    y = unsignedOrderKey(y);
  }
  switch (op.getComparisonDirection()) {
  case ComparisonDirection::EQ:
    return x == y;
  case ComparisonDirection::NE:
    return x != y;
  case ComparisonDirection::GE:
    return x >= y;
  case ComparisonDirection::GT:
    return x > y;
  case ComparisonDirection::LE:
    return x <= y;
  case ComparisonDirection::LT:
    return x < y;
  }
  llvm_unreachable("unknown comparison direction");
}

/// `y`, or 1 where dividing by it would trap.
Expr safeDivisor(const Expr &x, const Expr &y, Type type) {
  Expr traps = y == 0;
  if (!isUnsigned(type))
    traps = traps | ((x == llvm::minIntN(x.width())) & (y == -1));
  return select(traps, 1, y);
}

Expr integerDivide(const Expr &x, const Expr &y, Type type) {
  Expr divisor = safeDivisor(x, y, type);
  return select(y == 0, -1,
                isUnsigned(type) ? emit<arith::DivUIOp>(x, divisor)
                                 : x / divisor);
}

Expr integerRemainder(const Expr &x, const Expr &y, Type type) {
  Expr divisor = safeDivisor(x, y, type);
  return select(y == 0, x,
                isUnsigned(type) ? emit<arith::RemUIOp>(x, divisor)
                                 : emit<arith::RemSIOp>(x, divisor));
}

/// By repeated squaring. A negative exponent gives 0, unless the base is 1 or
/// -1.
Expr integerPower(const Expr &x, const Expr &y, Type type) {
  ImplicitLocOpBuilder &b = x.builder();
  Expr steps(b, arith::ConstantIntOp::create(b, x.width(), 32));
  Expr result = repeat(steps, {x.like(1), x, y}, [](const Exprs &state) {
    const Expr &product = state[0], &square = state[1], &exponent = state[2];
    return Exprs{select((exponent & 1) == 0, product, product * square),
                 square * square, exponent >> 1};
  })[0];
  return isUnsigned(type) ? result : select((y < 0) & (abs(x) != 1), 0, result);
}

/// The shifts of arith are undefined for amounts of the width or more.
Expr limitShift(const Expr &amount) {
  return emit<arith::MinUIOp>(amount, amount.width() - 1);
}

template <typename ShiftOp>
Expr shiftInZeros(const Expr &x, const Expr &amount) {
  Expr limited = limitShift(amount);
  return select(limited == amount, emit<ShiftOp>(x, limited), 0);
}

Expr emitOnIntegers(Operation *op, const Expr &x, const Expr &y, Type type) {
  bool isBoolean = type.isInteger(1), isSigned = !isUnsigned(type);
  return llvm::TypeSwitch<Operation *, Expr>(op)
      .Case([&](AbsOp) { return isSigned ? abs(x) : x; })
      .Case([&](AddOp) { return isBoolean ? x | y : x + y; })
      .Case([&](AndOp) { return x & y; })
      .Case([&](ClzOp) { return emit<math::CountLeadingZerosOp>(x); })
      .Case([&](DivOp) { return integerDivide(x, y, type); })
      .Case([&](MaxOp) {
        return isSigned ? emit<arith::MaxSIOp>(x, y)
                        : emit<arith::MaxUIOp>(x, y);
      })
      .Case([&](MinOp) {
        return isSigned ? emit<arith::MinSIOp>(x, y)
                        : emit<arith::MinUIOp>(x, y);
      })
      .Case([&](NotOp) { return ~x; })
      .Case([&](OrOp) { return x | y; })
      .Case([&](PopulationCountOp) { return emit<math::CtPopOp>(x); })
      .Case([&](PowOp) { return integerPower(x, y, type); })
      .Case([&](RemOp) { return integerRemainder(x, y, type); })
      .Case([&](ShiftLeftOp) { return shiftInZeros<arith::ShLIOp>(x, y); })
      .Case([&](ShiftRightArithmeticOp) {
        return emit<arith::ShRSIOp>(x, limitShift(y));
      })
      .Case([&](ShiftRightLogicalOp) {
        return shiftInZeros<arith::ShRUIOp>(x, y);
      })
      .Case([&](SignOp) {
        return isSigned ? atMost(atLeast(x, -1), 1)
                        : emit<arith::MinUIOp>(x, 1);
      })
      .Case([&](XorOp) { return x ^ y; })
      .DefaultUnreachable("not an elementwise op on integers");
}

Expr floatSign(const Expr &x) { return select(abs(x) > 0, copysign(1, x), x); }

Expr emitOnFloats(Operation *op, const Expr &x, const Expr &y, Type type) {
  // A discontinuous op, such as floor, would turn excess precision into a
  // different answer.
  auto rounded = [&] { return roundTo(x, type); };
  return llvm::TypeSwitch<Operation *, Expr>(op)
      .Case([&](AbsOp) { return abs(x); })
      .Case([&](AddOp) { return x + y; })
      .Case([&](Atan2Op) { return atan2(x, y); })
      .Case([&](CbrtOp) { return cbrt(x); })
      .Case([&](CeilOp) { return emit<math::CeilOp>(rounded()); })
      .Case([&](CosineOp) { return cos(x); })
      .Case([&](DivOp) { return x / y; })
      .Case([&](chlo::ErfOp) { return erf(x); })
      .Case([&](chlo::ErfcOp) { return erfc(x); })
      .Case([&](ExpOp) { return exp(x); })
      .Case([&](Expm1Op) { return expm1(x); })
      .Case([&](FloorOp) { return emit<math::FloorOp>(rounded()); })
      .Case([&](IsFiniteOp) { return abs(rounded()) < kInfinity; })
      .Case([&](LogOp) { return log(x); })
      .Case([&](Log1pOp) { return log1p(x); })
      .Case([&](LogisticOp) { return logistic(x); })
      .Case([&](MaxOp) { return maximum(x, y); })
      .Case([&](MinOp) { return minimum(x, y); })
      .Case([&](PowOp) { return pow(x, y); })
      .Case([&](ReducePrecisionOp reduce) {
        return reducePrecision(x, type, reduce.getExponentBits(),
                               reduce.getMantissaBits());
      })
      .Case([&](RemOp) { return fmod(rounded(), roundTo(y, type)); })
      .Case([&](RoundOp) { return round(rounded()); })
      .Case([&](RoundNearestEvenOp) {
        return emit<math::RoundEvenOp>(rounded());
      })
      .Case([&](RsqrtOp) { return 1 / emit<math::SqrtOp>(x); })
      .Case([&](SignOp) { return floatSign(rounded()); })
      .Case([&](SineOp) { return sin(x); })
      .Case([&](SqrtOp) { return emit<math::SqrtOp>(x); })
      .Case([&](TanOp) { return tan(x); })
      .Case([&](TanhOp) { return tanh(x); })
      .DefaultUnreachable("not an elementwise op on floats");
}

} // namespace

Value emitOrderKey(ImplicitLocOpBuilder &b, Value value, Type elementType) {
  Expr x(b, value);
  if (x.isFloat())
    return totalOrderKey(x).value();
  return isUnsigned(elementType) ? unsignedOrderKey(x).value() : value;
}

Value emitElementwise(KernelBuilder &b, Operation *op, ValueRange operands) {
  Expr x(b, operands.front()), y(b, operands.back());
  Type type = getElementTypeOrSelf(op->getOperand(0));
  Type resultType = getElementTypeOrSelf(op->getResult(0));
  if (b.isGpu() && isa<ExpOp, LogisticOp>(op) &&
      isNarrowFloat(op->getResult(0)))
    return (isa<ExpOp>(op) ? roughExp(x) : roughLogistic(x)).value();
  Expr result =
      llvm::TypeSwitch<Operation *, Expr>(op)
          .Case([&](BitcastConvertOp) {
            return fromBits(toBits(x, type), resultType);
          })
          .Case([&](CompareOp compare) {
            return emitCompare(compare, x, y, type);
          })
          .Case([&](ConvertOp) {
            return op->hasAttr(kKeepsPrecisionAttr)
                       ? x
                       : Expr(b, emitConvert(b, x.value(), type, resultType));
          })
          .Case([&](MulOp) { return x * y; })
          .Case([&](NegOp) { return -x; })
          .Case([&](SelectOp) { return select(x, {b, operands[1]}, y); })
          .Case([&](SubtractOp) { return x - y; })
          .Default([&](Operation *) {
            return x.isFloat() ? emitOnFloats(op, x, y, type)
                               : emitOnIntegers(op, x, y, type);
          });
  return result.value();
}

} // namespace weir::codegen
