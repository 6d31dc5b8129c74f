//===- SimplifyControlFlow.cpp - Fold branches and counted loops ----------===//
// A while loop makes the host read its condition back on every iteration, and
// hides that a loop-invariant value is a weight.
// Expects: core ops. Ensures: no case has a constant index, nothing uses a
// value that a loop carries unchanged, and counted loops are `weir.repeat`.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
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

static std::optional<int64_t> getTripCount(WhileOp loop) {
  Block &cond = loop.getCond().front();
  auto compare = cond.back().getOperand(0).getDefiningOp<CompareOp>();
  if (!compare)
    return std::nullopt;
  bool isMirrored = getConstantInteger(compare.getLhs()).has_value();
  auto counter = dyn_cast<BlockArgument>(compare->getOperand(isMirrored));
  auto bound = getConstantInteger(compare->getOperand(!isMirrored));
  if (!counter || counter.getOwner() != &cond || !bound ||
      bound->getBitWidth() == 1)
    return std::nullopt;

  unsigned i = counter.getArgNumber();
  auto start = getConstantInteger(loop.getInits()[i]);
  auto step =
      getStep(loop.getBody().getArgument(i), getYield(loop)->getOperand(i));
  if (!start || !step)
    return std::nullopt;
  // `bound < counter` is `-counter < -bound`.
  Wide sign = isMirrored ? -1 : 1;
  auto count =
      countSteps(sign * widen(*start), compare.getComparisonDirection(),
                 sign * widen(*bound), sign * *step);
  if (!count || *count > std::numeric_limits<int64_t>::max())
    return std::nullopt;

  // A counter that wraps around might never reach the bound.
  Wide last = widen(*start) + *count * *step;
  unsigned width = bound->getBitWidth();
  if (last < widen(llvm::APSInt::getMinValue(width, bound->isUnsigned())) ||
      last > widen(llvm::APSInt::getMaxValue(width, bound->isUnsigned())))
    return std::nullopt;
  return static_cast<int64_t>(*count);
}

static void replaceIfCounted(WhileOp loop) {
  std::optional<int64_t> count = getTripCount(loop);
  if (!count)
    return;
  ValueRange results = loop.getInits();
  if (*count > 0) {
    OpBuilder builder(loop);
    auto repeat = RepeatOp::create(
        builder, loop.getLoc(), loop.getResultTypes(), loop.getInits(), *count);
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
