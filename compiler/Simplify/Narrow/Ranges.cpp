//===- Ranges.cpp - The values that a tensor's elements can have ----------===//
// Interval arithmetic over the ops that unpack codes, as `(x >> 4) & 15` does.

#include "compiler/Simplify/Narrow/Ranges.h"

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Simplify/Narrow/Readers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

namespace weir::simplifier {
namespace {

using namespace stablehlo;

Range getPoint(double value) { return {value, value}; }

/// For a function that is monotonic in each argument.
Range applyToCorners(Range x, Range y, double (*function)(double, double)) {
  auto corners = {function(x.min, y.min), function(x.min, y.max),
                  function(x.max, y.min), function(x.max, y.max)};
  return {std::min(corners), std::max(corners)};
}

class RangeFinder {
public:
  Range find(Value value) {
    if (value == assumed.first)
      return assumed.second;
    Range all = Range::ofType(elementTypeOf(value));
    Operation *op = value.getDefiningOp();
    if (!op || op->getNumResults() != 1 || --steps < 0)
      return all;
    // Doubles hold larger integers inexactly.
    Range exact = evaluate(op);
    return all.contains(exact) && (elementTypeOf(value).isFloat() ||
                                   Range{-0x1p52, 0x1p52}.contains(exact))
               ? exact
               : all;
  }

  /// The range of the result, if nothing wrapped around.
  Range evaluate(Operation *op) {
    Value result = op->getResult(0);
    // Only ops that keep elements in order keep the meaning of `position`.
    bool keepsOrder =
        isElementwise(op) || op->getNumOperands() == 0 ||
        (isView(op) && traceViews(result).second == 0 &&
         countElements(result) == countElements(op->getOperand(0)));
    llvm::SaveAndRestore forget(position, keepsOrder ? position : std::nullopt);
    // An assumption is about the element at the same position.
    llvm::SaveAndRestore drop(assumed.first,
                              isElementwise(op) ? assumed.first : Value());
    if (auto constant = dyn_cast<ConstantOp>(op))
      return evaluate(constant);
    if (auto each = dyn_cast<spmd::PerDeviceOp>(op); each && device)
      return getPoint(
          each.getValues().getValues<APInt>()[*device].roundToDouble(
              Range::ofType(elementTypeOf(result)).min < 0));
    if (isView(op) || isAnnotation(op) || isa<DynamicSliceOp, GatherOp>(op))
      return find(op->getOperand(0));
    if (isa<ConcatenateOp, PadOp>(op)) {
      Range all = find(op->getOperand(0));
      for (Value operand : op->getOperands().drop_front())
        all = all | find(operand);
      return all;
    }
    if (auto scatter = dyn_cast<ScatterOp>(op)) {
      Block &body = scatter.getUpdateComputation().front();
      return body.back().getOperand(0) == body.getArgument(1)
                 ? find(op->getOperand(0)) | find(op->getOperand(2))
                 : Range();
    }
    if (isa<MaxOp, MinOp>(op)) {
      Range x = find(op->getOperand(0)), y = find(op->getOperand(1));
      return isa<MaxOp>(op)
                 ? Range{std::max(x.min, y.min), std::max(x.max, y.max)}
                 : Range{std::min(x.min, y.min), std::min(x.max, y.max)};
    }
    if (auto convert = dyn_cast<ConvertOp>(op))
      return evaluate(convert);
    if (!elementTypeOf(result).isInteger())
      return {};
    return TypeSwitch<Operation *, Range>(op)
        .Case<IotaOp, SelectOp, CompareOp>(
            [&](auto op) { return evaluate(op); })
        .Case([&](SignOp op) {
          Range x = find(op.getOperand());
          return Range{std::clamp(x.min, -1.0, 1.0),
                       std::clamp(x.max, -1.0, 1.0)};
        })
        .Default([&](Operation *) {
          return isElementwise(op) && op->getNumOperands() == 2
                     ? combine(op, find(op->getOperand(0)),
                               find(op->getOperand(1)))
                     : Range();
        });
  }

  std::optional<int64_t> position, device;

private:
  Range evaluate(ConstantOp op) {
    auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
    if (!dense || dense.empty() || (!dense.isSplat() && !position))
      return {};
    Attribute element =
        dense.getValues<Attribute>()[dense.isSplat() ? 0 : *position];
    if (auto real = dyn_cast<FloatAttr>(element))
      return real.getValue().isNaN() ? Range()
                                     : getPoint(real.getValueAsDouble());
    return getPoint(cast<IntegerAttr>(element).getValue().roundToDouble(
        Range::ofType(elementTypeOf(op)).min < 0));
  }

  Range evaluate(IotaOp op) {
    int64_t size = shapeOf(op)[op.getIotaDimension()];
    return position && size == countElements(op) ? getPoint(*position)
                                                 : Range{0, size - 1.0};
  }

  Range evaluate(ConvertOp op) {
    Range x = find(op.getOperand());
    Type from = elementTypeOf(op.getOperand()), to = elementTypeOf(op);
    if (to.isInteger(1))
      return {};
    if (to.isInteger()) // A NaN becomes zero.
      return from.isInteger()
                 ? x
                 : Range{std::trunc(x.min), std::trunc(x.max)} | getPoint(0);
    // These integers are exact in every wide type.
    bool isExact = Range{-256, 256}.contains(x) && x.min == std::trunc(x.min) &&
                   x.max == std::trunc(x.max);
    return isExact && isWideFloat(op) ? x : Range();
  }

  Range evaluate(CompareOp op) {
    using enum ComparisonDirection;
    Range x = find(op.getLhs()), y = find(op.getRhs());
    ComparisonDirection way = op.getComparisonDirection();
    if (!elementTypeOf(op.getLhs()).isInteger())
      return {};
    std::optional<bool> holds;
    auto consider = [&](bool isPossible, bool result) {
      bool agrees = !isPossible || holds.value_or(result) == result;
      holds = isPossible ? result : holds;
      return agrees;
    };
    bool isKnown =
        consider(x.min < y.max, way == LT || way == LE || way == NE) &&
        consider(x.max > y.min, way == GT || way == GE || way == NE) &&
        consider(x.min <= y.max && y.min <= x.max,
                 way == LE || way == GE || way == EQ);
    return isKnown && holds ? getPoint(*holds) : Range();
  }

  /// A value that decides `condition`, and its least on one of the two sides.
  std::pair<Value, double> findThreshold(Value condition, int depth = 3) {
    using enum ComparisonDirection;
    Operation *op = condition.getDefiningOp();
    if (!op || depth == 0 || !isa<CompareOp, SignOp, AndOp>(op) ||
        !elementTypeOf(op->getOperand(0)).isInteger())
      return {};
    if (isa<SignOp>(op))
      return {op->getOperand(0), 1};
    auto compare = dyn_cast<CompareOp>(op);
    ComparisonDirection way = compare ? compare.getComparisonDirection() : EQ;
    if (way == EQ || way == NE)
      return findThreshold(op->getOperand(0), depth - 1);
    return {compare.getLhs(),
            find(compare.getRhs()).min + (way == GT || way == LE)};
  }

  /// `where(q > 7, q - 16, q)` and `q // 16` need a case for each side of `q`.
  Range evaluate(SelectOp op) {
    auto choose = [&] {
      Range condition = find(op.getPred());
      return condition.isPoint()
                 ? find(op.getOperand(condition.min != 0 ? 1 : 2))
                 : find(op.getOperand(1)) | find(op.getOperand(2));
    };
    auto [value, threshold] = findThreshold(op.getPred());
    Range all = value ? find(value) : Range();
    if (!value || threshold <= all.min || threshold > all.max)
      return choose();
    llvm::SaveAndRestore assume(assumed, {value, {all.min, threshold - 1}});
    Range below = choose();
    assumed.second = {threshold, all.max};
    return below | choose();
  }

  static Range combine(Operation *op, Range x, Range y) {
    Type type = elementTypeOf(op->getResult(0));
    double width = type.getIntOrFloatBitWidth();
    if (isa<AddOp>(op) && width > 1)
      return {x.min + y.min, x.max + y.max};
    if (isa<SubtractOp>(op))
      return {x.min - y.max, x.max - y.min};
    if (isa<MulOp>(op))
      return applyToCorners(x, y, [](double a, double b) { return a * b; });
    if (isa<DivOp>(op) && y.min > 0)
      return applyToCorners(
          x, y, [](double a, double b) { return std::trunc(a / b); });
    if (isa<RemOp>(op) && y.min > 0)
      return x.isPoint() && y.isPoint()
                 ? getPoint(std::fmod(x.min, y.min))
                 : Range{x.min < 0 ? 1 - y.max : 0, y.max - 1};
    if (isa<AndOp>(op) && (x.min >= 0 || y.min >= 0))
      return {width == 1 ? x.min * y.min : 0,
              std::min(x.min < 0 ? y.max : x.max, y.min < 0 ? x.max : y.max)};
    if (isa<OrOp, XorOp>(op) && x.min >= 0 && y.min >= 0)
      return {0, std::exp2(std::ceil(std::log2((x | y).max + 1))) - 1};

    // A shift by a negative amount is one by too much.
    double least = std::exp2(std::clamp(y.min, 0.0, width));
    if (isa<ShiftLeftOp>(op) && y.isPoint() && y.min >= 0)
      return {x.min * least, x.max * least};
    if (isa<ShiftRightLogicalOp>(op))
      return {0,
              std::floor((x.min < 0 ? std::exp2(width) - 1 : x.max) / least)};
    if (isa<ShiftRightArithmeticOp>(op) && !type.isUnsignedInteger())
      return Range{std::floor(x.min / least), std::floor(x.max / least)} |
             Range{x.min < 0 ? -1.0 : 0.0, 0};
    return {};
  }

  /// Bounds the work on a long or branching expression.
  int steps = 512;
  std::pair<Value, Range> assumed;
};

} // namespace

Range Range::ofType(Type elementType) {
  if (!elementType.isInteger())
    return {};
  double count = std::exp2(elementType.getIntOrFloatBitWidth());
  return elementType.isUnsignedInteger() || count == 2
             ? Range{0, count - 1}
             : Range{-count / 2, count / 2 - 1};
}

Range Range::of(Value value) { return RangeFinder().find(value); }

std::optional<double> Range::at(Value value, int64_t position,
                                std::optional<int64_t> device) {
  RangeFinder finder;
  finder.device = device;
  finder.position = position;
  Range range = finder.find(value);
  return range.isPoint() ? std::optional(range.min) : std::nullopt;
}

bool mayWrap(Operation *op) {
  return !Range::ofType(elementTypeOf(op->getResult(0)))
              .contains(RangeFinder().evaluate(op));
}

} // namespace weir::simplifier
