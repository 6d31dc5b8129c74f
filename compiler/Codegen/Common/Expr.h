//===- Expr.h - Formulas that emit their own IR ---------------------------===//
// `fma(x, x, 1) / 2` emits an fma, a division and two constants in the type and
// shape of `x`. No op gets a fast-math flag: the expansions count on each
// rounding to happen just as written.

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace weir::codegen {

/// The layout of a float's bits.
struct FloatFormat {
  explicit FloatFormat(Type floatType);

  int width;
  int mantissaBits; ///< Without the implicit one.
  int bias;
  double minNormal;
  int64_t largestBits; ///< Of the largest finite number.
  std::optional<int64_t> nanBits;
  bool hasInfinity;
};

/// Numbers that differ between f32 and f64.
struct Table {
  ArrayRef<double> f32, f64;
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A scalar or vector value; or a literal, which takes the type of the value
/// that it is combined with. An operation needs at least one value.
class Expr {
public:
  Expr(ImplicitLocOpBuilder &b, Value value) : b(&b), emitted(value) {}
  Expr(double literal) : real(literal) {}
  Expr(std::integral auto literal) : real(literal), integer(literal) {}

  Value value() const { return emitted; }
  ImplicitLocOpBuilder &builder() const { return *b; }
  Type elementType() const { return getElementTypeOrSelf(emitted); }
  bool isFloat() const { return isa<FloatType>(elementType()); }
  int width() const { return elementType().getIntOrFloatBitWidth(); }
  FloatFormat format() const { return FloatFormat(elementType()); }
  ArrayRef<double> pick(const Table &table) const {
    return width() == 32 ? table.f32 : table.f64;
  }

  /// The float in every lane, if the value is such a constant.
  std::optional<APFloat> getConstant() const;

  /// `other` as a value, in this one's type if it is a literal.
  Expr like(const Expr &other) const;

  /// Emits the cast `Op` to `element`, in the same shape.
  template <typename Op>
  Expr to(Type element) const {
    if (element == elementType())
      return *this;
    auto vector = dyn_cast<VectorType>(emitted.getType());
    return {*b,
            Op::create(*b, vector ? vector.clone(element) : element, emitted)};
  }

  /// The same bits as an integer, and as an f32 or f64.
  Expr bits() const;
  Expr asFloat() const;

  /// Truncates an integer, or extends it with zeros.
  Expr resize(int newWidth) const;

  /// The first of `operands` that is not a literal.
  static Expr firstValue(ArrayRef<Expr> operands);

private:
  ImplicitLocOpBuilder *b = nullptr;
  Value emitted;
  double real = 0;
  int64_t integer = 0;
};

/// Emits `Op`, whose operands and result have one type.
template <typename Op, typename... Operands>
Expr emit(const Operands &...operands) {
  Expr model = Expr::firstValue({operands...});
  // Unlike arguments, the items of a list are evaluated in order.
  SmallVector<Value> values = {model.like(operands).value()...};
  return {model.builder(),
          Op::create(model.builder(), TypeRange(values[0].getType()), values)};
}

Expr compare(arith::CmpFPredicate predicate, const Expr &x, const Expr &y);
Expr compare(arith::CmpIPredicate predicate, const Expr &x, const Expr &y);

// As in C, with signed integers, except that >> shifts in zeros.
Expr operator-(const Expr &x);
Expr operator+(const Expr &x, const Expr &y);
Expr operator-(const Expr &x, const Expr &y);
Expr operator*(const Expr &x, const Expr &y);
Expr operator/(const Expr &x, const Expr &y);
Expr operator~(const Expr &x);
Expr operator&(const Expr &x, const Expr &y);
Expr operator|(const Expr &x, const Expr &y);
Expr operator^(const Expr &x, const Expr &y);
Expr operator<<(const Expr &x, const Expr &y);
Expr operator>>(const Expr &x, const Expr &y);
Expr operator==(const Expr &x, const Expr &y);
Expr operator!=(const Expr &x, const Expr &y);
Expr operator<(const Expr &x, const Expr &y);
Expr operator<=(const Expr &x, const Expr &y);
Expr operator>(const Expr &x, const Expr &y);
Expr operator>=(const Expr &x, const Expr &y);
Expr abs(const Expr &x);
Expr copysign(const Expr &magnitude, const Expr &sign);
Expr fma(const Expr &x, const Expr &y, const Expr &z);
/// An fma that must round only once, as `z` cancels most of the product. Where
/// a device may round `fma` twice, its back end finds these by `kExactAttr`.
Expr exactFma(const Expr &x, const Expr &y, const Expr &z);
inline constexpr StringLiteral kExactAttr = "weir.exact";
Expr isNan(const Expr &x);
Expr select(const Expr &condition, const Expr &ifTrue, const Expr &ifFalse);

/// A maximum and a minimum that keep a NaN in `x`: one instruction on x86.
Expr atLeast(const Expr &x, const Expr &limit);
Expr atMost(const Expr &x, const Expr &limit);

/// The polynomial in `x` with these coefficients, lowest power first.
Expr polynomial(const Expr &x, const Table &coefficients);

/// Whether any lane of `condition` holds, as a scalar.
Expr anyLane(const Expr &condition);

using Exprs = SmallVector<Expr, 3>;

/// `rare()` in the lanes where `condition` holds, and `usual` in the others.
/// The code of `rare` is skipped when no lane needs it.
Exprs selectRarely(const Expr &condition, function_ref<Exprs()> rare,
                   const Exprs &usual);

/// Applies `step` to `state` as many times as the scalar integer `count` says.
Exprs repeat(const Expr &count, const Exprs &state,
             function_ref<Exprs(const Exprs &)> step);

} // namespace weir::codegen
