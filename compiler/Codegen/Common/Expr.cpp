//===- Expr.cpp - Formulas that emit their own IR -------------------------===//

#include "compiler/Codegen/Common/Expr.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace weir::codegen {
namespace {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

template <typename FloatOp, typename IntegerOp>
Expr emitEither(const Expr &x, const Expr &y) {
  return Expr::firstValue({x, y}).isFloat() ? emit<FloatOp>(x, y)
                                            : emit<IntegerOp>(x, y);
}

Expr compareEither(CmpFPredicate forFloats, CmpIPredicate forIntegers,
                   const Expr &x, const Expr &y) {
  return x.isFloat() ? compare(forFloats, x, y) : compare(forIntegers, x, y);
}

SmallVector<Value> unwrap(const Exprs &exprs) {
  return llvm::map_to_vector(exprs, [](const Expr &x) { return x.value(); });
}

Exprs wrap(ImplicitLocOpBuilder &b, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value x) { return Expr(b, x); });
}

} // namespace

FloatFormat::FloatFormat(Type floatType) {
  const llvm::fltSemantics &semantics =
      cast<FloatType>(floatType).getFloatSemantics();
  width = floatType.getIntOrFloatBitWidth();
  mantissaBits = APFloat::semanticsPrecision(semantics) - 1;
  bias = 1 - APFloat::semanticsMinExponent(semantics);
  minNormal = std::ldexp(1.0, 1 - bias);
  largestBits = APFloat::getLargest(semantics).bitcastToAPInt().getZExtValue();
  if (APFloat::semanticsHasNaN(semantics))
    nanBits = APFloat::getQNaN(semantics).bitcastToAPInt().getZExtValue();
  hasInfinity = APFloat::semanticsHasInf(semantics);
}

Expr Expr::like(const Expr &other) const {
  if (other.emitted)
    return other;
  TypedAttr constant;
  if (isFloat())
    constant = b->getFloatAttr(elementType(), other.real);
  else
    constant = b->getIntegerAttr(elementType(),
                                 APInt(64, other.integer).trunc(width()));
  if (auto vector = dyn_cast<VectorType>(emitted.getType()))
    constant = DenseElementsAttr::get(vector, constant);
  return {*b, arith::ConstantOp::create(*b, constant)};
}

std::optional<APFloat> Expr::getConstant() const {
  auto broadcast = emitted.getDefiningOp<vector::BroadcastOp>();
  APFloat constant(0.0);
  if (matchPattern(broadcast ? broadcast.getSource() : emitted,
                   m_ConstantFloat(&constant)))
    return constant;
  return std::nullopt;
}

Expr Expr::bits() const {
  return to<arith::BitcastOp>(b->getIntegerType(width()));
}

Expr Expr::asFloat() const {
  return to<arith::BitcastOp>(width() == 32 ? b->getF32Type()
                                            : b->getF64Type());
}

Expr Expr::resize(int newWidth) const {
  Type type = b->getIntegerType(newWidth);
  return newWidth < width() ? to<arith::TruncIOp>(type)
                            : to<arith::ExtUIOp>(type);
}

Expr Expr::firstValue(ArrayRef<Expr> operands) {
  const Expr *found =
      llvm::find_if(operands, [](const Expr &x) { return x.emitted; });
  assert(found != operands.end() && "literals alone have no type");
  return *found;
}

Expr compare(CmpFPredicate predicate, const Expr &x, const Expr &y) {
  ImplicitLocOpBuilder &b = x.builder();
  return {b, arith::CmpFOp::create(b, predicate, x.value(), x.like(y).value())};
}

Expr compare(CmpIPredicate predicate, const Expr &x, const Expr &y) {
  ImplicitLocOpBuilder &b = x.builder();
  return {b, arith::CmpIOp::create(b, predicate, x.value(), x.like(y).value())};
}

Expr operator-(const Expr &x) {
  return x.isFloat() ? emit<arith::NegFOp>(x) : 0 - x;
}
Expr operator+(const Expr &x, const Expr &y) {
  return emitEither<arith::AddFOp, arith::AddIOp>(x, y);
}
Expr operator-(const Expr &x, const Expr &y) {
  return emitEither<arith::SubFOp, arith::SubIOp>(x, y);
}
Expr operator*(const Expr &x, const Expr &y) {
  return emitEither<arith::MulFOp, arith::MulIOp>(x, y);
}
Expr operator/(const Expr &x, const Expr &y) {
  return emitEither<arith::DivFOp, arith::DivSIOp>(x, y);
}

Expr operator~(const Expr &x) { return x ^ -1; }
Expr operator&(const Expr &x, const Expr &y) {
  return emit<arith::AndIOp>(x, y);
}
Expr operator|(const Expr &x, const Expr &y) {
  return emit<arith::OrIOp>(x, y);
}
Expr operator^(const Expr &x, const Expr &y) {
  return emit<arith::XOrIOp>(x, y);
}
Expr operator<<(const Expr &x, const Expr &y) {
  return emit<arith::ShLIOp>(x, y);
}
Expr operator>>(const Expr &x, const Expr &y) {
  return emit<arith::ShRUIOp>(x, y);
}

Expr operator==(const Expr &x, const Expr &y) {
  return compareEither(CmpFPredicate::OEQ, CmpIPredicate::eq, x, y);
}
Expr operator!=(const Expr &x, const Expr &y) {
  return compareEither(CmpFPredicate::UNE, CmpIPredicate::ne, x, y);
}
Expr operator<(const Expr &x, const Expr &y) {
  return compareEither(CmpFPredicate::OLT, CmpIPredicate::slt, x, y);
}
Expr operator<=(const Expr &x, const Expr &y) {
  return compareEither(CmpFPredicate::OLE, CmpIPredicate::sle, x, y);
}
Expr operator>(const Expr &x, const Expr &y) {
  return compareEither(CmpFPredicate::OGT, CmpIPredicate::sgt, x, y);
}
Expr operator>=(const Expr &x, const Expr &y) {
  return compareEither(CmpFPredicate::OGE, CmpIPredicate::sge, x, y);
}

Expr abs(const Expr &x) {
  return x.isFloat() ? emit<math::AbsFOp>(x) : emit<arith::MaxSIOp>(x, -x);
}

Expr copysign(const Expr &magnitude, const Expr &sign) {
  return emit<math::CopySignOp>(magnitude, sign);
}

Expr fma(const Expr &x, const Expr &y, const Expr &z) {
  return emit<math::FmaOp>(x, y, z);
}

Expr exactFma(const Expr &x, const Expr &y, const Expr &z) {
  Expr result = fma(x, y, z);
  result.value().getDefiningOp()->setAttr(kExactAttr,
                                          result.builder().getUnitAttr());
  return result;
}

Expr isNan(const Expr &x) { return compare(CmpFPredicate::UNO, x, x); }

Expr select(const Expr &condition, const Expr &ifTrue, const Expr &ifFalse) {
  ImplicitLocOpBuilder &b = condition.builder();
  Expr model = Expr::firstValue({ifTrue, ifFalse});
  return {b, arith::SelectOp::create(b, condition.value(),
                                     model.like(ifTrue).value(),
                                     model.like(ifFalse).value())};
}

Expr atLeast(const Expr &x, const Expr &limit) {
  Expr bound = x.like(limit);
  return select(x < bound, bound, x);
}

Expr atMost(const Expr &x, const Expr &limit) {
  Expr bound = x.like(limit);
  return select(x > bound, bound, x);
}

Expr polynomial(const Expr &x, const Table &coefficients) {
  Expr sum = x.pick(coefficients).back();
  for (double coefficient : llvm::reverse(x.pick(coefficients).drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

Expr anyLane(const Expr &condition) {
  if (!isa<VectorType>(condition.value().getType()))
    return condition;
  ImplicitLocOpBuilder &b = condition.builder();
  return {b, vector::ReductionOp::create(b, vector::CombiningKind::OR,
                                         condition.value())};
}

Exprs selectRarely(const Expr &condition, function_ref<Exprs()> rare,
                   const Exprs &usual) {
  ImplicitLocOpBuilder &b = condition.builder();
  auto emitRare = [&](OpBuilder &, Location) {
    Exprs merged = rare();
    for (auto [result, otherwise] : llvm::zip_equal(merged, usual))
      result = select(condition, result, otherwise);
    scf::YieldOp::create(b, unwrap(merged));
  };
  auto emitUsual = [&](OpBuilder &, Location) {
    scf::YieldOp::create(b, unwrap(usual));
  };
  Value isNeeded = anyLane(condition).value();
  return wrap(b,
              scf::IfOp::create(b, isNeeded, emitRare, emitUsual).getResults());
}

Exprs repeat(const Expr &count, const Exprs &state,
             function_ref<Exprs(const Exprs &)> step) {
  ImplicitLocOpBuilder &b = count.builder();
  auto emitBody = [&](OpBuilder &, Location, Value, ValueRange carried) {
    scf::YieldOp::create(b, unwrap(step(wrap(b, carried))));
  };
  Value zero = count.like(0).value(), one = count.like(1).value();
  auto loop =
      scf::ForOp::create(b, zero, count.value(), one, unwrap(state), emitBody);
  return wrap(b, loop.getResults());
}

} // namespace weir::codegen
