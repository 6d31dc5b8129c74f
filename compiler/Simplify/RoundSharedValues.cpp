//===- RoundSharedValues.cpp - Limit excess precision to one user ---------===//
// Kernels compute floats narrower than f32 in f32, and keep the excess
// precision from one fused op to the next. Stores and comparisons round it
// away. If only some users of a value saw it rounded, code that measures its
// own rounding error, as Kahan summation does, would get a wrong answer.
// Expects: core ops, with equal ones merged. Ensures: only a value with a
// single user has excess precision, and no such value reaches a fusion barrier.

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Simplify/Passes.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// Whether each element of the result is an operand's, but for its sign.
bool onlyMoves(Operation *op) {
  return isa<SelectOp, PadOp, ConcatenateOp, GatherOp, NegOp, AbsOp, MaxOp,
             MinOp>(op);
}

/// Whether the exact result of `op` may not be representable in its type.
bool isInexact(Operation *op) {
  if (isa<ConvertOp, BitcastConvertOp, ReducePrecisionOp, FloorOp, CeilOp,
          RoundOp, RoundNearestEvenOp, SignOp, RemOp>(op))
    return false;
  return isa<AttentionOp, DotGeneralOp, ConvolutionOp, ReduceOp,
             ReduceWindowOp>(op) ||
         (isElementwise(op) && !onlyMoves(op));
}

bool mustBeRounded(Value value) {
  return !llvm::all_equal(value.getUsers()) ||
         llvm::any_of(value.getUsers(), llvm::IsaPred<FusionBarrierOp>);
}

/// A conversion to a value's own type rounds it.
void round(Value value) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  auto rounded = ConvertOp::create(builder, value.getLoc(), value,
                                   typeOf(value).getElementType());
  value.replaceAllUsesExcept(rounded, rounded);
}

} // namespace

LogicalResult roundSharedValues(ModuleOp module) {
  // Maps each value with excess precision to the value to round: itself, or the
  // source of a view or of a widening conversion. Fusion copies those two kinds
  // of op into each dispatch that reads them, so they must not gain a rounding.
  DenseMap<Value, Value> origins;
  SmallVector<Value> shared;
  module.walk([&](Operation *op) {
    auto hasExcess = [&](Value value) { return origins.contains(value); };
    for (Value result : op->getResults()) {
      Value origin;
      if (isFree(op) && op->getNumOperands() > 0)
        origin = origins.lookup(op->getOperand(0));
      else if (isNarrowFloat(result) &&
               (isInexact(op) ||
                (onlyMoves(op) && llvm::any_of(op->getOperands(), hasExcess))))
        origin = result;
      if (origin && mustBeRounded(result))
        shared.push_back(origin);
      else if (origin)
        origins[result] = origin;
    }
  });
  llvm::for_each(shared, round);
  return success();
}

} // namespace weir::simplifier
