//===- Size.cpp - Arithmetic on sizes, in a normal form -------------------===//

#include "compiler/Dialects/Weir/SizeStorage.h"

#include "llvm/ADT/StableHashing.h"

#include <numeric>

MLIR_DEFINE_EXPLICIT_TYPE_ID(weir::SizeAttr)

namespace weir {

using namespace mlir;
using enum Size::Kind;

namespace {

/// Sizes of one dimension come in the order of their slots.
bool precedes(Size a, Size b) {
  auto rank = [](Size size) {
    return std::tuple(size.getKind(),
                      size.getKind() == Dimension ? size.getSlot() : 0,
                      size.isConstant() ? 0 : SizeStorage::of(size).order);
  };
  return rank(a) < rank(b);
}

Size make(Size::Kind kind, ArrayRef<Size> operands,
          ArrayRef<int64_t> numbers = {}) {
  Size any = operands.front().isConstant() ? operands.back() : operands.front();
  return SizeStorage::get(SizeStorage::getContext(any),
                          {kind, operands, numbers});
}

/// A sum while it is being worked on. No term is a constant or a sum.
struct Polynomial {
  Polynomial() = default;
  explicit Polynomial(Size size) { add(size, 1); }

  void add(Size size, int64_t factor) {
    constant += factor * size.getConstant();
    if (size.getKind() == Sum)
      for (auto [term, coefficient] :
           llvm::zip_equal(size.getOperands(), size.getCoefficients()))
        add(term, factor * coefficient);
    else if (auto *at = llvm::find(terms, size); at != terms.end())
      coefficients[at - terms.begin()] += factor;
    else if (!size.isConstant()) {
      at = llvm::upper_bound(terms, size, precedes);
      coefficients.insert(coefficients.begin() + (at - terms.begin()), factor);
      terms.insert(at, size);
    }
  }

  Size finish() {
    for (size_t i = terms.size(); i-- > 0;)
      if (coefficients[i] == 0) {
        terms.erase(terms.begin() + i);
        coefficients.erase(coefficients.begin() + i);
      }
    if (terms.empty())
      return constant;
    if (terms.size() == 1 && coefficients[0] == 1 && constant == 0)
      return terms[0];
    coefficients.push_back(constant);
    return make(Sum, terms, coefficients);
  }

  SmallVector<Size> terms;
  SmallVector<int64_t> coefficients;
  int64_t constant = 0;
};

SmallVector<Size> getFactors(Size term) {
  return term.getKind() == Product ? SmallVector<Size>(term.getOperands())
                                   : SmallVector<Size>{term};
}

Size multiplyFactors(SmallVector<Size> factors) {
  llvm::sort(factors, precedes);
  return factors.empty()       ? 1
         : factors.size() == 1 ? factors[0]
                               : make(Product, factors);
}

Size divideByConstant(Size dividend, int64_t divisor) {
  Polynomial all(dividend), whole, rest;
  whole.constant = llvm::divideFloorSigned(all.constant, divisor);
  rest.constant = all.constant - whole.constant * divisor;
  int64_t unit = divisor;
  for (auto [term, factor] : llvm::zip_equal(all.terms, all.coefficients)) {
    if (factor % divisor == 0) {
      whole.add(term, factor / divisor);
    } else {
      rest.add(term, factor);
      unit = std::gcd(unit, factor);
    }
  }
  if (rest.terms.empty())
    return whole.finish();
  for (int64_t &factor : rest.coefficients)
    factor /= unit;
  rest.constant /= unit;
  divisor /= unit;
  // `(x / a + c) / b` is `(x + c * a) / (a * b)`.
  if (Size inner = rest.terms[0];
      rest.terms.size() == 1 && rest.coefficients[0] == 1 &&
      inner.getKind() == Quotient && inner.getOperands()[1].isConstant() &&
      llvm::isInt<32>(divisor) &&
      llvm::isInt<32>(inner.getOperands()[1].getConstant())) {
    Size first = inner.getOperands()[1];
    return whole.finish() +
           divideFloor(inner.getOperands()[0] + first * rest.constant,
                       first * divisor);
  }
  // Its bounds may show that a sum of several terms never changes.
  Size part = rest.finish();
  return whole.finish() + (part.isConstant() ? divideFloor(part, divisor)
                                             : make(Quotient, {part, divisor}));
}

/// Nothing unless `divisor` is one term, and a factor of each of `dividend`'s.
std::optional<Size> divideExactly(Size dividend, Size divisor) {
  Polynomial all(dividend), by(divisor), quotient;
  if (all.constant != 0 || by.constant != 0 || by.terms.size() != 1)
    return std::nullopt;
  for (auto [term, factor] : llvm::zip_equal(all.terms, all.coefficients)) {
    SmallVector<Size> factors = getFactors(term);
    for (Size removed : getFactors(by.terms[0])) {
      auto *at = llvm::find(factors, removed);
      if (at == factors.end() || factor % by.coefficients[0] != 0)
        return std::nullopt;
      factors.erase(at);
    }
    quotient.add(multiplyFactors(factors), factor / by.coefficients[0]);
  }
  return quotient.finish();
}

/// The minimum or the maximum, as `kind` says.
Size choose(Size::Kind kind, Size a, Size b) {
  Size lead = kind == Max ? a - b : b - a;
  if (lead.getMin() >= 0)
    return a;
  if (lead.getMax() <= 0)
    return b;
  for (auto [outer, inner] : {std::pair(a, b), std::pair(b, a)})
    if ((outer.getKind() == Min || outer.getKind() == Max) &&
        llvm::is_contained(outer.getOperands(), inner))
      return outer.getKind() == kind ? outer : inner;
  return precedes(b, a) ? make(kind, {a, b}) : make(kind, {b, a});
}

} // namespace

const SizeStorage &SizeStorage::of(Size size) {
  return *static_cast<const SizeStorage *>(Attribute(size.attribute).getImpl());
}

Size SizeStorage::get(MLIRContext *context, const KeyTy &key) {
  Size size(SizeAttr::get(context, key));
  return size.getMin() == size.getMax() ? size.getMin() : size;
}

uint64_t SizeStorage::hash(const KeyTy &key) {
  SmallVector<llvm::stable_hash> parts = {static_cast<uint64_t>(key.kind),
                                          llvm::xxh3_64bits(key.name)};
  llvm::append_range(parts, key.numbers);
  for (Size operand : key.operands)
    parts.push_back(operand.isConstant() ? operand.constant
                                         : of(operand).order);
  return llvm::stable_hash_combine(parts);
}

SizeStorage *SizeStorage::construct(AttributeStorageAllocator &allocator,
                                    const KeyTy &key) {
  auto *storage = new (allocator.allocate<SizeStorage>()) SizeStorage;
  storage->key = {key.kind, allocator.copyInto(key.operands),
                  allocator.copyInto(key.numbers),
                  allocator.copyInto(key.name)};
  storage->order = hash(key);
  for (Size operand : key.operands)
    storage->cost += operand.getCost();
  storage->findBounds();
  return storage;
}

int64_t SizeStorage::evaluate(function_ref<int64_t(Size)> valueOf) const {
  auto at = [&](size_t i) { return key.operands[i].evaluate(valueOf); };
  if (key.kind == Min || key.kind == Max)
    return key.kind == Min ? std::min(at(0), at(1)) : std::max(at(0), at(1));
  if (key.kind == Quotient) {
    int64_t divisor = at(1);
    return divisor == 0 ? 0 : llvm::divideFloorSigned(at(0), divisor);
  }
  // Unsigned, since a size that is refused as too large may wrap around.
  uint64_t result = key.kind == Sum ? key.numbers.back() : 1;
  for (size_t i = 0; i < key.operands.size(); ++i)
    result = key.kind == Sum ? result + uint64_t(key.numbers[i]) * at(i)
                             : result * at(i);
  return static_cast<int64_t>(result);
}

Size::Size(Attribute size) : attribute(dyn_cast<SizeAttr>(size)) {
  if (!attribute)
    constant = cast<IntegerAttr>(size).getInt();
}

Size Size::getDimension(MLIRContext *context, StringRef name, int64_t slot,
                        int64_t min, int64_t max) {
  return SizeStorage::get(context, {Dimension, {}, {slot, min, max}, name});
}

Attribute Size::toAttribute(MLIRContext *context) const {
  if (attribute)
    return attribute;
  return IntegerAttr::get(IntegerType::get(context, 64), constant);
}

Size::Kind Size::getKind() const {
  return attribute ? SizeStorage::of(*this).key.kind : Constant;
}

int64_t Size::getConstant() const {
  return getKind() == Sum ? SizeStorage::of(*this).key.numbers.back()
                          : constant;
}

ArrayRef<Size> Size::getOperands() const {
  return attribute ? SizeStorage::of(*this).key.operands : ArrayRef<Size>();
}

ArrayRef<int64_t> Size::getCoefficients() const {
  return SizeStorage::of(*this).key.numbers.drop_back();
}

StringRef Size::getName() const { return SizeStorage::of(*this).key.name; }

int64_t Size::getSlot() const { return SizeStorage::of(*this).key.numbers[0]; }

int64_t Size::getMin() const {
  return attribute ? SizeStorage::of(*this).min : constant;
}

int64_t Size::getMax() const {
  return attribute ? SizeStorage::of(*this).max : constant;
}

int64_t Size::getCost() const {
  return attribute ? SizeStorage::of(*this).cost : 0;
}

SmallVector<Size, 4> Size::getDimensions() const {
  SmallVector<Size, 4> dimensions;
  evaluate([&](Size dimension) {
    if (!llvm::is_contained(dimensions, dimension))
      dimensions.push_back(dimension);
    return 1;
  });
  llvm::sort(dimensions, precedes);
  return dimensions;
}

int64_t Size::evaluate(function_ref<int64_t(Size)> valueOf) const {
  return isConstant()             ? constant
         : getKind() == Dimension ? valueOf(*this)
                                  : SizeStorage::of(*this).evaluate(valueOf);
}

Size Size::substitute(function_ref<Size(Size)> valueOf) const {
  auto at = [&](size_t i) { return getOperands()[i].substitute(valueOf); };
  switch (Kind kind = getKind()) {
  case Constant:
    return *this;
  case Dimension:
    return valueOf(*this);
  case Quotient:
    return divideFloor(at(0), at(1));
  case Min:
  case Max:
    return choose(kind, at(0), at(1));
  default:
    Size result = kind == Sum ? getConstant() : 1;
    for (size_t i = 0; i < getOperands().size(); ++i)
      result =
          kind == Sum ? result + at(i) * getCoefficients()[i] : result * at(i);
    return result;
  }
}

Size operator+(Size a, Size b) {
  Polynomial sum(a);
  sum.add(b, 1);
  return sum.finish();
}

Size operator-(Size a, Size b) {
  Polynomial difference(a);
  difference.add(b, -1);
  return difference.finish();
}

Size operator*(Size a, Size b) {
  Polynomial left(a), right(b), product;
  product.add(b, left.constant);
  for (auto [x, factor] : llvm::zip_equal(left.terms, left.coefficients)) {
    product.add(x, factor * right.constant);
    for (auto [y, other] : llvm::zip_equal(right.terms, right.coefficients)) {
      SmallVector<Size> factors = getFactors(x);
      factors.append(getFactors(y));
      product.add(multiplyFactors(factors), factor * other);
    }
  }
  return product.finish();
}

Size divideFloor(Size a, Size b) {
  if (!b.isConstant()) {
    std::optional<Size> exact = divideExactly(a, b);
    return exact ? *exact : make(Quotient, {a, b});
  }
  int64_t divisor = b.getConstant();
  return divisor == 0
             ? 0
             : divideByConstant(divisor < 0 ? 0 - a : a, std::abs(divisor));
}

Size min(Size a, Size b) { return choose(Min, a, b); }
Size max(Size a, Size b) { return choose(Max, a, b); }

} // namespace weir
