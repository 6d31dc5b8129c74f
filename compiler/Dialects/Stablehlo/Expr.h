//===- Expr.h - Writing StableHLO as formulas -----------------------------===//
// With `Expr`, a decomposition reads like its definition: `log1p(x * x) / 2`.

#pragma once

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "mlir/IR/Builders.h"

namespace weir {

/// A tensor, with the builder that ops on it go to. Or a plain number, which
/// takes the type and shape of the tensor that it is combined with.
class Expr {
public:
  Expr(ImplicitLocOpBuilder &b, Value value) : b(&b), value(value) {}
  Expr(double number) : number(number) {}

  /// A tensor of `type` with `number` in every element.
  static Expr full(ImplicitLocOpBuilder &b, RankedTensorType type,
                   double number);
  static Expr iota(ImplicitLocOpBuilder &b, RankedTensorType type, int64_t dim);

  operator Value() const { return value; }
  Value get() const { return value; }
  ImplicitLocOpBuilder &builder() const { return *b; }
  RankedTensorType type() const { return typeOf(value); }
  Type element() const { return elementTypeOf(value); }
  ArrayRef<int64_t> shape() const { return shapeOf(value); }
  int64_t rank() const { return rankOf(value); }
  bool isComplex() const { return isa<ComplexType>(element()); }

  /// The result of a new `Op`, whose builder takes `arguments`.
  template <typename Op, typename... Arguments>
  Expr make(Arguments &&...arguments) const {
    return {
        *b,
        Op::create(*b, std::forward<Arguments>(arguments)...)->getResult(0)};
  }
  /// This tensor, or this number in the type of `other`.
  Expr like(Expr other) const {
    return value ? *this : full(*other.b, other.type(), number);
  }

  // These methods create no op if it would do nothing.
  Expr convert(Type elementType) const;
  Expr bitcast(Type elementType) const;
  Expr reshape(ArrayRef<int64_t> newShape) const;
  Expr broadcast(ArrayRef<int64_t> newShape, ArrayRef<int64_t> dims = {}) const;
  Expr swapDims(int64_t first, int64_t second) const;
  Expr slice(int64_t dim, int64_t start, int64_t limit) const;
  Expr reverse(ArrayRef<int64_t> dims) const;

  /// The same bits, as unsigned integers.
  Expr bits() const;
  Expr sum(ArrayRef<int64_t> dims) const;
  Expr reduce(ArrayRef<int64_t> dims, double init,
              Expr (*combine)(Expr, Expr)) const;

private:
  ImplicitLocOpBuilder *b = nullptr;
  Value value;
  double number = 0;
};

Expr operator+(Expr x, Expr y);
Expr operator-(Expr x, Expr y);
Expr operator*(Expr x, Expr y);
Expr operator/(Expr x, Expr y);
Expr operator&(Expr x, Expr y);
Expr operator|(Expr x, Expr y);
Expr operator^(Expr x, Expr y);
Expr operator<<(Expr x, Expr y);
Expr operator>>(Expr x, Expr y); ///< Shifts in zeros.
Expr operator-(Expr x);
Expr operator~(Expr x);

Expr compare(Expr x, stablehlo::ComparisonDirection direction, Expr y);
Expr operator==(Expr x, Expr y);
Expr operator!=(Expr x, Expr y);
Expr operator<(Expr x, Expr y);
Expr operator<=(Expr x, Expr y);
Expr operator>(Expr x, Expr y);
Expr operator>=(Expr x, Expr y);
Expr select(Expr condition, Expr x, Expr y);

Expr max(Expr x, Expr y);
Expr min(Expr x, Expr y);
Expr pow(Expr x, Expr y);
Expr atan2(Expr y, Expr x);
Expr abs(Expr x);
Expr floor(Expr x);
Expr sqrt(Expr x);
Expr exp(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr sin(Expr x);
Expr cos(Expr x);
Expr tan(Expr x);
Expr isInf(Expr x);
Expr copySign(Expr magnitude, Expr sign);

Expr concatenate(ArrayRef<Expr> parts, int64_t dim);
/// Joins `parts`, which have one shape, along a new dimension at `dim`.
Expr stack(ArrayRef<Expr> parts, int64_t dim);

// A real tensor is its own real part, and its imaginary part is zero.
Expr complex(Expr re, Expr im);
Expr real(Expr z);
Expr imag(Expr z);
Expr conj(Expr z);

/// Convert between a complex tensor and the real tensor with the same bytes,
/// whose last dimension holds the two parts.
RankedTensorType getPairsType(RankedTensorType complexType);
Expr toPairs(Expr z);
Expr fromPairs(Expr pairs);

} // namespace weir
