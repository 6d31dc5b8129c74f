//===- CountInitialValuesOnce.cpp - Start reductions from an identity -----===//
// Lanes, threads, blocks and devices each start their part of a reduction from
// its initial value, and windows are padded with it. A value that would change
// the result is therefore taken out, and combined with the result once:
//   reduce(x, 5, add)  =>  5 + reduce(x, -0, add)
// A body with no known identity is given one: a flag beside each partial result
// says whether it holds any element yet.
// Expects: real tensors. Ensures: the initial values of a reduce or a window
// may count any number of times, and no window dilates or crops its input.

#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Reducers.h"
#include "compiler/Simplify/Decompose/Rewrites.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/IR/Matchers.h"

namespace weir::simplifier {
using namespace stablehlo;
namespace {

/// Whether `values` are the two arguments of `body` for input `index`.
bool areArguments(ValueRange values, Block &body, unsigned index) {
  return values.size() == 2 &&
         llvm::is_contained(values, body.getArgument(index)) &&
         llvm::is_contained(
             values, body.getArgument(body.getNumArguments() / 2 + index));
}

/// For each input, the op with a known identity that alone combines it. Empty
/// if an input has none.
SmallVector<Operation *> getCombiners(Block &body) {
  SmallVector<Operation *> combiners;
  for (auto [index, result] : llvm::enumerate(body.back().getOperands())) {
    Operation *op = result.getDefiningOp();
    if (!op || !areArguments(op->getOperands(), body, index) ||
        !getIdentity(op))
      return {};
    combiners.push_back(op);
  }
  return combiners;
}

/// Whether combining `init` many times gives what combining it once does.
bool isRepeatable(Value init, Operation *combiner) {
  while (auto convert = init.getDefiningOp<ConvertOp>())
    init = convert.getOperand();
  if (isa<MulOp>(combiner))
    return matchPattern(init, m_OneFloat()) || matchPattern(init, m_One());
  return !isa<AddOp, XorOp>(combiner) || matchPattern(init, m_Zero()) ||
         matchPattern(init, m_AnyZeroFloat());
}

/// Whether `body` keeps the better of two candidates, and ranks them by every
/// input, as argmax does. A candidate that comes twice changes nothing then.
bool picksAnExtreme(Block &body) {
  auto isRanked = [&](unsigned index) {
    return llvm::any_of(body.getOps<CompareOp>(), [&](CompareOp compare) {
      ComparisonDirection direction = compare.getComparisonDirection();
      return direction != ComparisonDirection::EQ &&
             direction != ComparisonDirection::NE &&
             areArguments(compare->getOperands(), body, index);
    });
  };
  return llvm::all_of(body.back().getOpOperands(), [&](OpOperand &result) {
    Operation *op = result.get().getDefiningOp();
    unsigned index = result.getOperandNumber();
    return isa_and_present<SelectOp, MaxOp, MinOp>(op) && isRanked(index) &&
           areArguments(op->getOperands().take_back(2), body, index);
  });
}

void startFromIdentities(Operation *op, ArrayRef<Operation *> combiners) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (auto [index, combiner] : llvm::enumerate(combiners)) {
    OpOperand &operand = op->getOpOperand(combiners.size() + index);
    Expr init(b, operand.get());
    if (isRepeatable(init, combiner))
      continue;
    b.setInsertionPoint(op);
    operand.set(ConstantOp::create(
        b, DenseElementsAttr::get(init.type(), getIdentity(combiner))));
    b.setInsertionPointAfter(op);
    Value result = op->getResult(index);
    Value spread = init.broadcast(shapeOf(result));
    Operation *total = b.clone(*combiner);
    total->setOperands({spread, result});
    total->getResult(0).setType(result.getType());
    result.replaceAllUsesExcept(total->getResult(0), total);
  }
}

/// Returns the op that replaces `op`, whose last input is the flags.
Operation *startFromNothing(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  unsigned count = op->getNumResults();
  SmallVector<Value> inits(op->getOperands().take_back(count));
  SmallVector<Value> operands(op->getOperands());
  auto asFlags = [&](Value like) { return typeOf(like).clone(b.getI1Type()); };
  operands.insert(operands.begin() + count,
                  Expr::full(b, asFlags(operands.front()), 1));
  operands.push_back(Expr::full(b, asFlags(inits.front()), 0));
  SmallVector<Type> types(op->getResultTypes());
  types.push_back(asFlags(op->getResult(0)));
  Operation *flagged = rebuild(op, operands, types);

  Region &body = flagged->getRegion(0);
  b.setInsertionPointAfter(flagged);
  ValueRange results = flagged->getResults().take_front(count);
  SmallVector<Value> starts = llvm::map_to_vector(inits, [&](Value init) {
    return Expr(b, init).broadcast(shapeOf(results.front())).get();
  });
  Expr hasAny(b, flagged->getResult(count));
  for (auto [old, total, start] : llvm::zip_equal(
           op->getResults(), applyToTensors(b, body, starts, results), starts))
    old.replaceAllUsesWith(select(hasAny, {b, total}, {b, start}));
  op->erase();

  Block &block = body.front();
  Type flag = operands.back().getType();
  Expr hasLeft(b, block.insertArgument(count, flag, b.getLoc()));
  Expr hasRight(b, block.addArgument(flag, b.getLoc()));
  Operation *terminator = block.getTerminator();
  b.setInsertionPoint(terminator);
  SmallVector<Value> combined;
  for (auto [index, both] : llvm::enumerate(terminator->getOperands())) {
    Expr left(b, block.getArgument(index));
    Expr right(b, block.getArgument(count + 1 + index));
    combined.push_back(
        select(hasRight, select(hasLeft, {b, both}, right), left));
  }
  combined.push_back(hasLeft | hasRight);
  terminator->setOperands(combined);
  return flagged;
}

} // namespace

LogicalResult countInitialValuesOnce(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<ReduceOp, ReduceWindowOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    Block &body = op->getRegion(0).front();
    if (auto combiners = getCombiners(body); !combiners.empty())
      startFromIdentities(op, combiners);
    else if (!op->removeAttr(kStartsFromIdentityAttr) && !picksAnExtreme(body))
      op = startFromNothing(op);
    if (auto window = dyn_cast<ReduceWindowOp>(op))
      normalizeReduceWindow(window);
  }
  return success();
}

} // namespace weir::simplifier
