//===- SimplifyControlFlow.cpp - Fold branches and counted loops ----------===//
// A while loop makes the host read its condition back on every iteration, and
// hides that a loop-invariant value is a weight.
// Expects: core ops. Ensures: no case has a constant index, nothing uses a
// value that a loop carries unchanged, and counted loops are `weir.repeat`,
// even if the count follows from a varying size.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Size.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/IR/Builders.h"

namespace weir::simplifier {
using namespace stablehlo;

/// Wide enough for any sum or product of two 64-bit values here.
using Wide = __int128;

static Wide widen(const llvm::APSInt &value) {
  return value.isSigned() ? Wide{value.getSExtValue()}
                          : Wide{value.getZExtValue()};
}

/// Makes the users of each loop-invariant carried value use its initial value.
static void forwardInvariants(Operation *loop) {
  Operation *yield = getYield(loop);
  for (auto [i, init] : llvm::enumerate(loop->getOperands())) {
    Value next = yield->getOperand(i);
    if (next != init && next != yield->getBlock()->getArgument(i))
      continue;
    for (Region &region : loop->getRegions())
      region.getArgument(i).replaceAllUsesWith(init);
    loop->getResult(i).replaceAllUsesWith(init);
  }
}

/// What is added to `counter` to give `next`, if that is a constant.
static std::optional<Wide> getStep(Value counter, Value next) {
  Operation *op = next.getDefiningOp();
  if (!isa_and_present<AddOp, SubtractOp>(op))
    return std::nullopt;
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  if (isa<AddOp>(op) && rhs == counter)
    std::swap(lhs, rhs);
  std::optional<llvm::APSInt> step = getConstantInteger(rhs);
  if (lhs != counter || !step)
    return std::nullopt;
  return isa<AddOp>(op) ? widen(*step) : -widen(*step);
}

/// The trip count of `for (i = start; i direction bound; i += step)`, if known.
static std::optional<Wide> countSteps(Wide start, ComparisonDirection direction,
                                      Wide bound, Wide step) {
  using enum ComparisonDirection;
  Wide distance = bound - start;
  if (direction == GT || direction == GE || (direction == NE && distance < 0)) {
    distance = -distance;
    step = -step;
  }
  if (direction == LE || direction == GE)
    ++distance;
  if (direction != EQ && distance <= 0)
    return 0;
  if (direction == EQ || step <= 0 || (direction == NE && distance % step != 0))
    return std::nullopt;
  return (distance + step - 1) / step;
}

/// The same, for a start and a bound that may vary.
static std::optional<Size> countSteps(Size start, ComparisonDirection direction,
                                      Size bound, int64_t step) {
  using enum ComparisonDirection;
  bool falls =
      direction == GT || direction == GE || (direction == NE && step < 0);
  Size distance = falls ? start - bound : bound - start;
  step = falls ? -step : step;
  if (direction == EQ || step <= 0 ||
      (direction == NE && (step != 1 || distance.getMin() < 0)))
    return std::nullopt;
  return max(divideCeil(distance + (direction == LE || direction == GE), step),
             0);
}

/// A varying size, or a constant that is no larger than a size can be.
static std::optional<Size> getSize(Value value) {
  if (auto op = value.getDefiningOp<SizeOp>())
    return Size(op.getSize());
  std::optional<llvm::APSInt> constant = getConstantInteger(value);
  if (!constant || *constant > kMaxElements || *constant < -kMaxElements)
    return std::nullopt;
  return constant->getExtValue();
}

static std::optional<Size> getTripCount(WhileOp loop) {
  Block &cond = loop.getCond().front();
  auto compare = cond.back().getOperand(0).getDefiningOp<CompareOp>();
  if (!compare)
    return std::nullopt;
  bool isMirrored = !isa<BlockArgument>(compare.getLhs());
  auto counter = dyn_cast<BlockArgument>(compare->getOperand(isMirrored));
  if (!counter || counter.getOwner() != &cond)
    return std::nullopt;
  auto type = dyn_cast<IntegerType>(elementTypeOf(counter));
  unsigned i = counter.getArgNumber();
  auto step =
      getStep(loop.getBody().getArgument(i), getYield(loop)->getOperand(i));
  if (!type || type.getWidth() == 1 || !step)
    return std::nullopt;

  // A counter that wraps around might never reach the bound.
  auto fits = [&](Wide last) {
    unsigned width = type.getWidth();
    return last >= widen(llvm::APSInt::getMinValue(width, type.isUnsigned())) &&
           last <= widen(llvm::APSInt::getMaxValue(width, type.isUnsigned()));
  };
  // `bound < counter` is `-counter < -bound`.
  int64_t sign = isMirrored ? -1 : 1;
  ComparisonDirection direction = compare.getComparisonDirection();
  Value first = loop.getInits()[i], end = compare->getOperand(!isMirrored);
  if (auto start = getConstantInteger(first), bound = getConstantInteger(end);
      start && bound) {
    auto count = countSteps(sign * widen(*start), direction,
                            sign * widen(*bound), sign * *step);
    if (!count || *count > INT64_MAX || !fits(widen(*start) + *count * *step))
      return std::nullopt;
    return static_cast<int64_t>(*count);
  }
  std::optional<Size> start = getSize(first), bound = getSize(end);
  auto stride = static_cast<int16_t>(*step);
  if (!start || !bound || stride != *step)
    return std::nullopt;
  auto count =
      countSteps(sign * *start, direction, sign * *bound, sign * stride);
  Size last = *start + count.value_or(0) * stride;
  return fits(last.getMin()) && fits(last.getMax()) ? count : std::nullopt;
}

static void replaceIfCounted(WhileOp loop) {
  std::optional<Size> count = getTripCount(loop);
  if (!count)
    return;
  ValueRange results = loop.getInits();
  if (count->getMax() > 0) {
    OpBuilder builder(loop);
    auto repeat =
        RepeatOp::create(builder, loop.getLoc(), loop.getResultTypes(),
                         loop.getInits(), count->getMax());
    if (!count->isConstant())
      repeat->setAttr(kTripCountAttr, count->toAttribute(loop.getContext()));
    repeat.getBody().takeBody(loop.getBody());
    results = repeat.getResults();
  }
  loop.replaceAllUsesWith(results);
  loop.erase();
}

LogicalResult simplifyControlFlow(ModuleOp module) {
  // Inner loops go first, since an outer loop's value passes through them.
  module.walk([](Operation *op) {
    if (isLoop(op))
      forwardInvariants(op);
  });
  foldConstantCases(module);
  module.walk(replaceIfCounted);
  return success();
}

} // namespace weir::simplifier
