//===- Induction.cpp - Integers that step with a counted loop -------------===//
// Follows what frameworks write around a scan's counter `i`: `n - 1 - i` in a
// reverse scan, `arange(n)[i]`, and `select(i < 0, i + n, i)` for indexing.

#include "compiler/Simplify/Induction.h"

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;
using Found = std::optional<Induction>;

Found trace(Value value, int depth);

/// Larger numbers index no tensor. The bound keeps the sums here from
/// overflowing.
bool fits(const Induction &induction, Type type) {
  unsigned bits = std::min(type.getIntOrFloatBitWidth() - 1, 42U);
  int64_t limit = int64_t{1} << bits;
  return induction.isWithin(type.isUnsignedInteger() ? 0 : -limit, limit - 1);
}

Found getConstant(Value value) {
  auto element = dyn_cast_or_null<IntegerAttr>(getSplatElement(value));
  if (!element || element.getValue().getSignificantBits() > 42)
    return {};
  int64_t number = element.getValue().getSExtValue();
  return Induction{{}, number, 0, number};
}

/// `left + sign * right`.
Found add(Found left, int64_t sign, Found right) {
  if (!left || !right ||
      (left->loop && right->loop && left->loop != right->loop))
    return {};
  return Induction{
      left->loop ? left->loop : right->loop, left->first + sign * right->first,
      left->step + sign * right->step, left->last + sign * right->last};
}

Found getCounter(BlockArgument counter) {
  auto loop = dyn_cast<RepeatOp>(counter.getOwner()->getParentOp());
  if (!loop || loop.getCount() > kMaxElements)
    return {};
  unsigned index = counter.getArgNumber();
  Operation *next = getYield(loop)->getOperand(index).getDefiningOp();
  if (!isa_and_present<AddOp, SubtractOp>(next) ||
      next->getOperand(0) != counter)
    return {};
  Found first = getConstant(loop.getInits()[index]);
  Found size = getConstant(next->getOperand(1));
  if (!first || !size || !size->isWithin(-1024, 1024))
    return {};
  int64_t step = isa<AddOp>(next) ? size->first : -size->first;
  auto count = static_cast<int64_t>(loop.getCount());
  return Induction{loop, first->first, step, first->first + step * (count - 1)};
}

/// The operand that `op` picks, if that is the same in every iteration.
Found getSelected(SelectOp op, int depth) {
  auto test = op->getOperand(0).getDefiningOp<CompareOp>();
  if (!test || test.getComparisonDirection() != ComparisonDirection::LT)
    return {};
  Found gap = add(trace(test.getLhs(), depth), -1, trace(test.getRhs(), depth));
  if (!gap || (gap->first < 0) != (gap->last < 0))
    return {};
  return trace(op->getOperand(gap->first < 0 ? 1 : 2), depth);
}

Found follow(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return getCounter(cast<BlockArgument>(value));
  if (isa<ReshapeOp, ConvertOp>(op))
    return trace(op->getOperand(0), depth);
  if (isa<AddOp, SubtractOp>(op))
    return add(trace(op->getOperand(0), depth), isa<AddOp>(op) ? 1 : -1,
               trace(op->getOperand(1), depth));
  if (auto select = dyn_cast<SelectOp>(op))
    return getSelected(select, depth);
  auto slice = dyn_cast<DynamicSliceOp>(op);
  if (!slice)
    return getConstant(value);
  Value table = slice.getOperand();
  if (!table.getDefiningOp<IotaOp>() || rankOf(table) != 1)
    return {};
  Found index = trace(slice.getStartIndices()[0], depth);
  return index && index->isWithin(0, countElements(table) - 1) ? index
                                                               : Found();
}

Found trace(Value value, int depth) {
  Type type = elementTypeOf(value);
  if (depth == 0 || countElements(value) != 1 || !type.isInteger() ||
      type.isInteger(1))
    return {};
  Found found = follow(value, depth - 1);
  return found && fits(*found, type) ? found : Found();
}

} // namespace

std::optional<Induction> getInduction(Value value) {
  constexpr int kMaxDepth = 12;
  return trace(value, kMaxDepth);
}

} // namespace weir::simplifier
