//===- Expr.cpp - Writing StableHLO as formulas ---------------------------===//

#include "compiler/Dialects/Stablehlo/Expr.h"

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"

namespace weir {
using namespace stablehlo;
using enum ComparisonDirection;

Expr Expr::full(ImplicitLocOpBuilder &b, RankedTensorType type, double number) {
  Type element = type.getElementType();
  if (isa<ComplexType>(element))
    return complex(full(b, getPartType(type), number), 0);
  Attribute scalar;
  if (element.isFloat())
    scalar = b.getFloatAttr(element, number);
  else
    scalar = b.getIntegerAttr(element,
                              llvm::APIntOps::RoundDoubleToAPInt(number, 128)
                                  .trunc(element.getIntOrFloatBitWidth()));
  auto value = DenseElementsAttr::get(getScalarType(element), scalar);
  return Expr(b, ConstantOp::create(b, value)).broadcast(type.getShape());
}

Expr Expr::iota(ImplicitLocOpBuilder &b, RankedTensorType type, int64_t dim) {
  return {b, IotaOp::create(b, type, dim)};
}

Expr Expr::convert(Type elementType) const {
  return element() == elementType ? *this : make<ConvertOp>(value, elementType);
}

Expr Expr::bitcast(Type elementType) const {
  if (element() == elementType)
    return *this;
  return make<BitcastConvertOp>(type().clone(elementType), value);
}

Expr Expr::reshape(ArrayRef<int64_t> newShape) const {
  if (shape() == newShape)
    return *this;
  return make<ReshapeOp>(type().clone(newShape), value);
}

Expr Expr::broadcast(ArrayRef<int64_t> newShape, ArrayRef<int64_t> dims) const {
  if (shape() == newShape)
    return *this;
  return make<BroadcastInDimOp>(type().clone(newShape), value, dims);
}

Expr Expr::swapDims(int64_t first, int64_t second) const {
  if (first == second)
    return *this;
  Shape permutation = llvm::to_vector(llvm::seq(rank()));
  std::swap(permutation[first], permutation[second]);
  return make<TransposeOp>(value, permutation);
}

Expr Expr::slice(int64_t dim, int64_t start, int64_t limit) const {
  if (limit - start == shape()[dim])
    return *this;
  Shape starts(rank(), 0), limits(shape());
  starts[dim] = start;
  limits[dim] = limit;
  return make<SliceOp>(value, starts, limits, Shape(rank(), 1));
}

Expr Expr::reverse(ArrayRef<int64_t> dims) const {
  return dims.empty() ? *this : make<ReverseOp>(value, dims);
}

Expr Expr::bits() const {
  return bitcast(b->getIntegerType(element().getIntOrFloatBitWidth(),
                                   /*isSigned=*/false));
}

Expr Expr::sum(ArrayRef<int64_t> dims) const {
  return reduce(dims, 0, operator+);
}

Expr Expr::reduce(ArrayRef<int64_t> dims, double init,
                  Expr (*combine)(Expr, Expr)) const {
  RankedTensorType scalar = getScalarType(element());
  auto reduce = ReduceOp::create(*b, value, full(*b, scalar, init).get(), dims);
  buildBody(*b, reduce.getBody(), {scalar, scalar}, [&](ValueRange x) {
    return Values{combine({*b, x[0]}, {*b, x[1]})};
  });
  return {*b, reduce.getResult(0)};
}

template <typename Op, typename... Attributes>
static Expr binary(Expr x, Expr y, Attributes... attributes) {
  x = x.like(y);
  return x.make<Op>(x.get(), y.like(x).get(), attributes...);
}

Expr operator+(Expr x, Expr y) { return binary<AddOp>(x, y); }
Expr operator-(Expr x, Expr y) { return binary<SubtractOp>(x, y); }
Expr operator*(Expr x, Expr y) { return binary<MulOp>(x, y); }
Expr operator/(Expr x, Expr y) { return binary<DivOp>(x, y); }
Expr operator&(Expr x, Expr y) { return binary<AndOp>(x, y); }
Expr operator|(Expr x, Expr y) { return binary<OrOp>(x, y); }
Expr operator^(Expr x, Expr y) { return binary<XorOp>(x, y); }
Expr operator<<(Expr x, Expr y) { return binary<ShiftLeftOp>(x, y); }
Expr operator>>(Expr x, Expr y) { return binary<ShiftRightLogicalOp>(x, y); }
Expr operator-(Expr x) { return x.make<NegOp>(x.get()); }
Expr operator~(Expr x) { return x.make<NotOp>(x.get()); }

Expr compare(Expr x, ComparisonDirection direction, Expr y) {
  return binary<CompareOp>(x, y, direction);
}
Expr operator==(Expr x, Expr y) { return compare(x, EQ, y); }
Expr operator!=(Expr x, Expr y) { return compare(x, NE, y); }
Expr operator<(Expr x, Expr y) { return compare(x, LT, y); }
Expr operator<=(Expr x, Expr y) { return compare(x, LE, y); }
Expr operator>(Expr x, Expr y) { return compare(x, GT, y); }
Expr operator>=(Expr x, Expr y) { return compare(x, GE, y); }

Expr select(Expr condition, Expr x, Expr y) {
  x = x.like(y);
  return x.make<SelectOp>(condition.get(), x.get(), y.like(x).get());
}

Expr max(Expr x, Expr y) { return binary<MaxOp>(x, y); }
Expr min(Expr x, Expr y) { return binary<MinOp>(x, y); }
Expr pow(Expr x, Expr y) { return binary<PowOp>(x, y); }
Expr atan2(Expr y, Expr x) { return binary<Atan2Op>(y, x); }
Expr abs(Expr x) { return x.make<AbsOp>(x.get()); }
Expr floor(Expr x) { return x.make<FloorOp>(x.get()); }
Expr sqrt(Expr x) { return x.make<SqrtOp>(x.get()); }
Expr exp(Expr x) { return x.make<ExpOp>(x.get()); }
Expr expm1(Expr x) { return x.make<Expm1Op>(x.get()); }
Expr log(Expr x) { return x.make<LogOp>(x.get()); }
Expr log1p(Expr x) { return x.make<Log1pOp>(x.get()); }
Expr sin(Expr x) { return x.make<SineOp>(x.get()); }
Expr cos(Expr x) { return x.make<CosineOp>(x.get()); }
Expr tan(Expr x) { return x.make<TanOp>(x.get()); }
Expr isInf(Expr x) { return abs(x) == HUGE_VAL; }

Expr copySign(Expr magnitude, Expr sign) {
  double signBit =
      std::ldexp(1, static_cast<int>(sign.type().getElementTypeBitWidth()) - 1);
  Expr positive = abs(magnitude.like(sign)).bits();
  return (positive | (sign.bits() & signBit)).bitcast(sign.element());
}

Expr concatenate(ArrayRef<Expr> parts, int64_t dim) {
  return parts.front().make<ConcatenateOp>(SmallVector<Value>(parts), dim);
}

Expr stack(ArrayRef<Expr> parts, int64_t dim) {
  Shape shape(parts.front().shape());
  shape.insert(shape.begin() + dim, 1);
  SmallVector<Expr> slabs;
  for (Expr part : parts)
    slabs.push_back(part.reshape(shape));
  return concatenate(slabs, dim);
}

Expr complex(Expr re, Expr im) {
  re = re.like(im);
  Type type = re.type().clone(ComplexType::get(re.element()));
  return re.make<ComplexOp>(type, re.get(), im.like(re).get());
}

Expr real(Expr z) {
  if (auto parts = z.get().getDefiningOp<ComplexOp>())
    return {z.builder(), parts.getLhs()};
  return z.isComplex() ? z.make<RealOp>(getPartType(z.type()), z.get()) : z;
}

Expr imag(Expr z) {
  if (auto parts = z.get().getDefiningOp<ComplexOp>())
    return {z.builder(), parts.getRhs()};
  return z.isComplex() ? z.make<ImagOp>(getPartType(z.type()), z.get())
                       : Expr(0).like(z);
}

Expr conj(Expr z) { return z.isComplex() ? complex(real(z), -imag(z)) : z; }

RankedTensorType getPairsType(RankedTensorType complexType) {
  return getPartType(complexType).clone(joinDims(complexType.getShape(), 2));
}

Expr toPairs(Expr z) { return stack({real(z), imag(z)}, z.rank()); }

Expr fromPairs(Expr pairs) {
  auto getPart = [&](int64_t i) {
    return pairs.slice(pairs.rank() - 1, i, i + 1)
        .reshape(pairs.shape().drop_back());
  };
  return complex(getPart(0), getPart(1));
}

} // namespace weir
