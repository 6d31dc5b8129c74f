//===- CountInitialValuesOnce.cpp - Start reductions from an identity -----===//
// Vector lanes, threads, blocks and devices each start their part of a
// reduction from its initial value, and windows are padded with that value. An
// initial value that is no identity is therefore taken out, and applied once:
//   reduce(x, 5, add)  =>  5 + reduce(x, -0, add)
// A body with no known identity is given one: a flag beside each partial result
// says whether that result holds any element yet.
// Expects: real tensors. Ensures: the initial values of a reduce or a
// reduce_window may be applied any number of times, and fill the padding of its
// inputs; and no reduce_window dilates or crops its input.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"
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
bool isIdempotent(Value init, Operation *combiner) {
  while (auto convert = init.getDefiningOp<ConvertOp>())
    init = convert.getOperand();
  if (isa<MulOp>(combiner))
    return matchPattern(init, m_OneFloat()) || matchPattern(init, m_One());
  return !isa<AddOp, XorOp>(combiner) || matchPattern(init, m_Zero()) ||
         matchPattern(init, m_AnyZeroFloat());
}

/// Whether `body` keeps the better of two candidates, and ranks them by every
/// input, as argmax does. A repeated candidate then changes nothing.
bool isArgMaxLike(Block &body) {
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
    if (isIdempotent(init, combiner))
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

/// Replaces `op` by an op with one more input, the flags, and returns that op.
Operation *addValidFlags(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  unsigned count = op->getNumResults();
  Values inits(op->getOperands().take_back(count));
  Values operands(op->getOperands());
  auto asFlags = [&](Value like) { return typeOf(like).clone(b.getI1Type()); };
  operands.insert(operands.begin() + count,
                  Expr::full(b, asFlags(operands.front()), 1));
  operands.push_back(Expr::full(b, asFlags(inits.front()), 0));
  SmallVector<Type> types(op->getResultTypes());
  types.push_back(asFlags(op->getResult(0)));
  Operation *flagged = rebuild(op, operands, types);

  Region &body = flagged->getRegion(0);
  b.setInsertionPointAfter(flagged);
  Values results = flagged->getResults().take_front(count);
  Values starts = llvm::map_to_vector(inits, [&](Value init) {
    return Expr(b, init).broadcast(shapeOf(results.front())).get();
  });
  Expr hasAny(b, flagged->getResult(count));
  Values totals = inlineBody(
      b, body, llvm::to_vector(llvm::concat<Value>(starts, results)));
  for (auto [old, total, start] :
       llvm::zip_equal(op->getResults(), totals, starts))
    old.replaceAllUsesWith(select(hasAny, {b, total}, {b, start}));
  op->erase();

  Block &block = body.front();
  Type flag = operands.back().getType();
  Expr hasLeft(b, block.insertArgument(count, flag, b.getLoc()));
  Expr hasRight(b, block.addArgument(flag, b.getLoc()));
  Operation *terminator = block.getTerminator();
  b.setInsertionPoint(terminator);
  Values combined;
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

void maskInputs(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Extents extents = getOperandExtents(op, 0);
  for (unsigned i = 0, count = op->getNumResults(); i < count; ++i)
    op->setOperand(
        i, mask(b, op->getOperand(i), extents, op->getOperand(count + i)));
  op->removeAttr(kOperandExtentsAttr);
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
    else if (!op->removeAttr(kStartsFromIdentityAttr) && !isArgMaxLike(body))
      op = addValidFlags(op);
    maskInputs(op);
    if (auto window = dyn_cast<ReduceWindowOp>(op))
      normalizeReduceWindow(window);
  }
  return success();
}

} // namespace weir::simplifier
