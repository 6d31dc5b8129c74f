//===- KernelSizes.cpp - Extents in kernels -------------------------------===//

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Common/KernelBuilder.h"

namespace weir::codegen {
namespace {

using enum Size::Kind;

bool fitsIn32Bits(Size size) {
  return llvm::isInt<31>(size.getMin()) && llvm::isInt<31>(size.getMax()) &&
         llvm::all_of(size.getOperands(), fitsIn32Bits);
}

Expr resizeSigned(const Expr &x, Type type) {
  return int(type.getIntOrFloatBitWidth()) < x.width()
             ? x.to<arith::TruncIOp>(type)
             : x.to<arith::ExtSIOp>(type);
}

/// Uses only unsigned division, which all devices round alike.
Expr emitQuotient(const Expr &a, const Expr &b, ArrayRef<Size> sizes) {
  if (sizes[0].getMin() >= 0 && sizes[1].getMin() > 0)
    return emit<arith::DivUIOp>(a, b);
  Expr top = select(b < 0, 0 - a, a);
  Expr bottom = emit<arith::MaxSIOp>(select(b < 0, 0 - b, b), 1);
  Expr flip = select(top < 0, top.like(-1), top.like(0));
  return select(b == 0, b, emit<arith::DivUIOp>(top ^ flip, bottom) ^ flip);
}

} // namespace

void KernelBuilder::setSizeTable(const Buffer &table) {
  sizeTable = table;
  sizesEnd = constant(0).getDefiningOp();
}

Value KernelBuilder::getSize(Size size, Type type) {
  type = type ? type : offsetType;
  if (size.isConstant())
    return arith::ConstantIntOp::create(
        *this, type,
        APInt(64, size.getConstant()).trunc(type.getIntOrFloatBitWidth()));
  std::pair key(size.toAttribute(getContext()), type);
  if (Value known = sizes.lookup(key))
    return known;

  InsertionGuard guard(*this);
  setInsertionPoint(sizesEnd);
  Type own = fitsIn32Bits(size) ? getI32Type() : getI64Type();
  auto at = [&](size_t i) {
    return Expr(*this, getSize(size.getOperands()[i], own));
  };
  Size::Kind kind = size.getKind();
  Expr result = kind == Dimension ? Expr(*this, load(sizeTable, size.getSlot()))
                : kind == Sum ? Expr(*this, getSize(size.getConstant(), own))
                              : at(0);
  for (size_t i = kind == Sum ? 0 : 1; i < size.getOperands().size(); ++i)
    result = kind == Sum       ? result + at(i) * size.getCoefficients()[i]
             : kind == Product ? result * at(i)
             : kind == Quotient
                 ? emitQuotient(result, at(i), size.getOperands())
             : kind == Min ? emit<arith::MinSIOp>(result, at(i))
                           : emit<arith::MaxSIOp>(result, at(i));
  return sizes[key] = resizeSigned(result, type).value();
}

Value KernelBuilder::isLive(const Index &index, Size extent) {
  if (extent.isConstant())
    return isInside(index, extent.getConstant());
  if (index.getMin() >= 0 && index.getMax() < extent.getMin())
    return nullptr;
  Value value = materialize(index);
  if (!llvm::isInt<32>(extent.getMax()))
    value = resizeSigned({*this, value}, getI64Type()).value();
  return arith::CmpIOp::create(
      *this, arith::CmpIPredicate::ult, value,
      splat(getSize(extent, getElementTypeOrSelf(value)), getLanes(value)));
}

Span KernelBuilder::getSpan(int64_t capacity, Size end) {
  Span span(capacity);
  if (end.getMin() < capacity)
    span.end = getSize(end);
  return span;
}

Index KernelBuilder::locate(Box box, const Index &number) {
  if (box.isPrefix())
    return number;
  // Whole inner dimensions pass through, and with them a vector's lanes.
  int64_t inner = 1;
  while (box.takeBack(1).isWhole()) {
    inner *= box.shape.back();
    box = box.dropBack(1);
  }
  auto [outer, within] = number.divide(inner);
  llvm::erase_if(located,
                 [&](const Located &old) { return !isOpen(old.scope); });
  for (const Located &old : located)
    if (old.number == outer && old.box == box)
      return old.position * inner + within;

  // A narrow division takes a fraction of the time.
  int64_t capacity = box.getCapacity(), lanes = outer.getLanes();
  Type type = llvm::isInt<32>(std::max(capacity, outer.getMax()))
                  ? getI32Type()
                  : getI64Type();
  auto getSplat = [&](Size size) {
    return Expr(*this, splat(getSize(size, type), lanes));
  };
  // A reciprocal is quicker still, and exact for small numbers, where the
  // kernel has wide integers anyway.
  auto divide = [&](const Expr &x, Size divisor) {
    constexpr int64_t kScale = int64_t{1} << 32;
    if (!offsetType.isInteger(64) || divisor.getMax() > kScale / capacity)
      return emit<arith::DivUIOp>(x, getSplat(divisor));
    Expr reciprocal(
        *this, splat(getSize(divideFloor(kScale - 1, divisor) + 1), lanes));
    return (x.resize(64) * reciprocal >> 32).resize(x.width());
  };
  Expr all = resizeSigned({*this, materialize(outer)}, type);
  Expr rest = all, position = all.like(0);
  int64_t stride = 1;
  for (size_t dim = box.shape.size() - 1; dim > 0; stride *= box.shape[dim--]) {
    Size divisor = max(box.extents[dim], 1);
    Expr extent = getSplat(divisor), quotient = divide(rest, divisor);
    position = position + (rest - quotient * extent) * stride;
    rest = quotient;
  }
  position =
      select(compare(arith::CmpIPredicate::ult, all, getSplat(box.getCount())),
             position + rest * stride, capacity - 1);
  located.push_back(
      {box, outer, pool.getVariable(capacity, position.value()), getScope()});
  return located.back().position * inner + within;
}

} // namespace weir::codegen
