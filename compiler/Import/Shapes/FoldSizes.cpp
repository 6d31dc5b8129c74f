//===- FoldSizes.cpp - The values of the tensors that hold shapes ---------===//

#include "compiler/Import/Shapes/FoldSizes.h"

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

/// The number of elements, if `tensor` could hold a shape or paddings.
int64_t countIntegers(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return type && type.hasStaticShape() && type.getElementType().isInteger() &&
                 type.getNumElements() <= 2 * kMaxRank
             ? type.getNumElements()
             : 0;
}

Size getSign(Size x) { return isLess(0, x) - isLess(x, 0); }
Size differ(Size a, Size b) { return isLess(0, max(a - b, b - a)); }
Size choose(Size condition, Size a, Size b) { return b + condition * (a - b); }

/// Rounds toward zero, as StableHLO does.
Size divide(Size a, Size b) {
  Size down = divideFloor(a, b);
  return a.getMin() >= 0 && b.getMin() >= 0
             ? down
             : down + min(differ(getSign(a), getSign(b)), differ(a, down * b));
}

Size compare(Size a, ComparisonDirection direction, Size b) {
  using enum ComparisonDirection;
  Size holds = direction == EQ || direction == NE   ? 1 - differ(a, b)
               : direction == LT || direction == GE ? isLess(a, b)
                                                    : isLess(b, a);
  return direction == NE || direction == GE || direction == LE ? 1 - holds
                                                               : holds;
}

} // namespace

/// Without ranges, this is what keeps coefficients from overflowing.
std::pair<double, double> SizeFolder::getRange(Size size) const {
  if (hasRanges || size.isConstant())
    return {size.getMin(), size.getMax()};
  double most = 1;
  if (size.getKind() == Size::Kind::Sum)
    for (int64_t factor : joinDims(size.getCoefficients(), size.getConstant()))
      most = std::max(most, std::abs(double(factor)));
  return {0, most};
}

/// Whether `size` is worth tracking, and has not wrapped around in `type`.
bool SizeFolder::fitsIn(Size size, Type type) {
  bool isSigned = !type.isUnsignedInteger() && !type.isInteger(1);
  int bits = std::min<int>(type.getIntOrFloatBitWidth() - isSigned, 41);
  auto [low, high] = getRange(size);
  double limit = std::ldexp(1, bits);
  if (high >= limit && bits >= 31 && !size.isConstant())
    overflow = size;
  return size.getCost() <= kMaxSizeCost && high < limit &&
         low >= (isSigned ? -limit : 0);
}

std::optional<Size> SizeFolder::get(Value tensor, size_t position) const {
  auto found = known.find(tensor);
  return found != known.end() && position < found->second.size()
             ? found->second[position]
             : std::nullopt;
}

std::optional<Extents> SizeFolder::getAll(Value tensor) const {
  Extents all;
  for (std::optional<Size> element : get(tensor))
    if (element)
      all.push_back(*element);
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || !type.hasStaticShape() ||
      std::ssize(all) != type.getNumElements())
    return std::nullopt;
  return all;
}

void SizeFolder::set(Value tensor, Elements elements) {
  if (std::ssize(elements) == countIntegers(tensor) && !elements.empty())
    known[tensor] = std::move(elements);
  else
    known.erase(tensor);
}

/// The last `depth` levels of the ops that compute `value` from `a` and `b`.
std::string SizeFolder::spell(Value value, Value a, Value b, int depth) const {
  if (value == a || value == b)
    return value == a ? "a" : "b";
  Operation *op = value.getDefiningOp();
  if (std::optional<Size> size = get(value, 0);
      size && isa_and_present<ConstantOp>(op))
    return size->str();
  if (!op || depth == 0 || op->getNumOperands() > 3)
    return "?";
  auto compare = dyn_cast<CompareOp>(op);
  std::string text(compare && compare.getComparisonDirectionAttr()
                       ? stringifyEnum(compare.getComparisonDirection())
                       : op->getName().stripDialect());
  for (Value operand : op->getOperands())
    text += " " + spell(operand, a, b, depth - 1);
  return "(" + text + ")";
}

/// JAX rounds a division down by mending one that rounds toward zero. Op by op,
/// that would be a formula fifty times as long.
std::optional<Size> SizeFolder::matchFloorDivision(Operation *select) const {
  constexpr StringLiteral kQuotient =
      "(select (and (NE (sign a) (sign b)) (NE (remainder a b) 0)) "
      "(subtract (divide a b) 1) (divide a b))";
  constexpr StringLiteral kRemainder =
      "(select (and (NE (LT (remainder a b) 0) (LT b 0)) "
      "(NE (remainder a b) 0)) (add (remainder a b) b) (remainder a b))";
  Operation *plain = select->getOperands().back().getDefiningOp();
  if (!isa_and_present<DivOp, RemOp>(plain) || plain->getNumOperands() != 2)
    return std::nullopt;
  Value top = plain->getOperand(0), bottom = plain->getOperand(1);
  std::optional<Size> a = get(top, 0), b = get(bottom, 0);
  if (!a || !b || (hasRanges && b->getMin() <= 0 && b->getMax() >= 0) ||
      spell(select->getResult(0), top, bottom, 5) !=
          (isa<DivOp>(plain) ? kQuotient : kRemainder))
    return std::nullopt;
  Size down = divideFloor(*a, *b), rest = *a - down * *b;
  if (isa<DivOp>(plain))
    return down;
  // The bounds of a product with a quotient are too wide to show this.
  return b->getMin() > 0 ? min(max(rest, 0), *b - 1) : rest;
}

std::optional<Size> SizeFolder::compute(Operation *op, ArrayRef<Size> x) {
  using Result = std::optional<Size>;
  bool isBoolean = elementTypeOf(op->getResult(0)).isInteger(1);
  if (x.size() == 1)
    return TypeSwitch<Operation *, Result>(op)
        .Case([&](ConvertOp) { return isBoolean ? differ(x[0], 0) : x[0]; })
        .Case([&](NegOp) { return 0 - x[0]; })
        .Case([&](AbsOp) { return max(x[0], 0 - x[0]); })
        .Case([&](SignOp) { return getSign(x[0]); })
        .Case([&](NotOp) { return (isBoolean ? 1 : -1) - x[0]; })
        .Default(std::nullopt);
  if (x.size() == 3 && isa<ClampOp>(op))
    return min(max(x[0], x[1]), x[2]);
  if (x.size() == 3 && isa<SelectOp>(op))
    return choose(x[0], x[1], x[2]);
  if (x.size() != 2)
    return std::nullopt;

  Size a = x[0], b = x[1];
  auto magnitude = [&](Size size) {
    auto [low, high] = getRange(size);
    return std::max(high, -low);
  };
  if (auto compareOp = dyn_cast<CompareOp>(op);
      compareOp && compareOp.getComparisonDirectionAttr())
    return compare(a, compareOp.getComparisonDirection(), b);
  if (isa<MulOp>(op) && magnitude(a) * magnitude(b) <= 0x1p62)
    return a * b;
  // A division by zero gives -1.
  if (isa<DivOp, RemOp>(op)) {
    Size quotient = divide(a, b);
    return isa<DivOp>(op) ? choose(differ(b, 0), quotient, -1)
                          : a - quotient * b;
  }
  if (isa<AddOp, SubtractOp>(op))
    return isa<AddOp>(op) ? a + b : a - b;
  if (isa<MaxOp>(op) || (isBoolean && isa<OrOp>(op)))
    return max(a, b);
  if (isa<MinOp>(op) || (isBoolean && isa<AndOp>(op)))
    return min(a, b);
  return std::nullopt;
}

/// The elements of an op that only moves those of its operands.
Elements SizeFolder::move(Operation *op, int64_t count) const {
  Elements elements;
  for (Value operand : op->getOperands())
    for (int64_t i : llvm::seq(countIntegers(operand)))
      elements.push_back(get(operand, i));
  if (isa<BroadcastInDimOp>(op) && elements.size() == 1)
    return Elements(count, elements[0]);
  auto join = dyn_cast<ConcatenateOp>(op);
  if (isa<ReshapeOp>(op) ||
      (join && join.getDimensionAttr() && join.getDimension() == 0))
    return elements;
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice || count != 1 || !slice.getStartIndicesAttr() ||
      slice.getStartIndices().size() != 1)
    return {};
  return {get(op->getOperand(0), slice.getStartIndices()[0])};
}

void SizeFolder::fold(Operation *op, function_ref<Extents(Value)> getShape) {
  int64_t count =
      op->getNumResults() == 1 ? countIntegers(op->getResult(0)) : 0;
  if (count == 0)
    return;
  Type type = elementTypeOf(op->getResult(0));
  Elements elements;
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    bool isSigned = !type.isUnsignedInteger() && !type.isInteger(1);
    if (auto dense =
            dyn_cast_if_present<DenseIntElementsAttr>(constant.getValueAttr()))
      for (const APInt &n : dense)
        elements.emplace_back(isSigned ? n.getSExtValue()
                                       : n.getLimitedValue(INT64_MAX));
  } else if (op->getNumOperands() == 0) {
    return;
  } else if (auto query = dyn_cast<GetDimensionSizeOp>(op)) {
    Extents shape = getShape(op->getOperand(0));
    if (query.getDimensionAttr() && size_t(query.getDimension()) < shape.size())
      elements = {shape[query.getDimension()]};
  } else if (isa<ReshapeOp, BroadcastInDimOp, ConcatenateOp, SliceOp>(op)) {
    elements = move(op, count);
  } else if (std::optional<Size> size = isa<SelectOp>(op) && count == 1
                                            ? matchFloorDivision(op)
                                            : std::nullopt) {
    elements = {size};
  } else {
    for (int64_t i : llvm::seq(count)) {
      Extents operands;
      for (Value operand : op->getOperands())
        if (auto element = get(operand, countIntegers(operand) == 1 ? 0 : i))
          operands.push_back(*element);
      elements.push_back(operands.size() == op->getNumOperands()
                             ? compute(op, operands)
                             : std::nullopt);
    }
  }
  for (std::optional<Size> &element : elements)
    if (element && !fitsIn(*element, type))
      element.reset();
  set(op->getResult(0), elements);
}

} // namespace weir::importer
