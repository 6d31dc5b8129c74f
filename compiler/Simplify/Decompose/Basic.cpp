//===- Basic.cpp - Ops and forms that are a short step from the core ------===//

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
using namespace stablehlo;

static Replacement lowerClamp(ImplicitLocOpBuilder &b, ClampOp op) {
  Expr x(b, op.getOperand());
  Expr raised = max(x, Expr(b, op.getMin()).broadcast(x.shape()));
  return min(raised, Expr(b, op.getMax()).broadcast(x.shape()));
}

static Replacement broadcastPredicate(ImplicitLocOpBuilder &b, SelectOp op) {
  op.getPredMutable().assign(
      Expr(b, op.getPred()).broadcast(op.getType().getShape()));
  return {};
}

static Replacement lowerIf(ImplicitLocOpBuilder &b, IfOp op) {
  Value index = Expr(b, op.getPred()).convert(b.getI32Type());
  auto lowered = CaseOp::create(b, op.getResultTypes(), index, 2);
  lowered.getBranches()[0].takeBody(op.getFalseBranch());
  lowered.getBranches()[1].takeBody(op.getTrueBranch());
  return lowered;
}

static bool isInScalarBody(Operation *op) {
  Operation *owner = op->getParentOp();
  while (isa<CaseOp, IfOp>(owner))
    owner = owner->getParentOp();
  return isa<MapOp, ReduceOp, ReduceWindowOp, ScatterOp, SelectAndScatterOp,
             SortOp>(owner);
}

/// A scalar body runs inside a kernel, which cannot branch. So a case there
/// computes all its branches, and selects a result.
static Replacement selectAmongBranches(ImplicitLocOpBuilder &b, CaseOp op) {
  if (!isInScalarBody(op) ||
      llvm::any_of(op.getResultTypes(), llvm::IsaPred<TupleType>))
    return {};
  Values results = inlineBody(b, op.getBranches().back(), {});
  for (auto [i, branch] : llvm::enumerate(op.getBranches().drop_back())) {
    Expr isTaken = Expr(b, op.getIndex()) == static_cast<double>(i);
    for (auto [result, value] :
         llvm::zip_equal(results, inlineBody(b, branch, {})))
      result = select(isTaken, {b, value}, {b, result});
  }
  return results;
}

/// Applies each op of the body to whole tensors.
static Replacement lowerMap(ImplicitLocOpBuilder &b, MapOp op) {
  if (!llvm::all_of(llvm::make_pointer_range(op.getComputation().front()),
                    isScalarOp))
    return {};
  return inlineBody(b, op.getComputation(), op.getInputs());
}

/// A bitcast between widths splits or joins elements by shifts, lowest bits
/// first.
static Replacement lowerBitcast(ImplicitLocOpBuilder &b, BitcastConvertOp op) {
  Expr x(b, op.getOperand());
  RankedTensorType type = op.getType();
  if (x.type() == type)
    return x;
  unsigned from = x.type().getElementTypeBitWidth();
  unsigned to = type.getElementTypeBitWidth();
  if (from == to)
    return {};

  unsigned narrow = std::min(from, to);
  Type wide = b.getIntegerType(std::max(from, to), /*isSigned=*/false);
  RankedTensorType pieces = (from < to ? x.type() : type).clone(wide);
  int64_t last = pieces.getRank() - 1;
  Expr shifts = Expr::iota(b, pieces, last) * narrow;
  Expr bits = (from == 1 ? x : x.bits()).convert(wide);
  if (from < to)
    return (bits << shifts).sum(last).bitcast(type.getElementType());
  bits = bits.broadcast(pieces.getShape(), llvm::to_vector(llvm::seq(last))) >>
         shifts;
  if (to == 1)
    return (bits & 1) != 0;
  return bits.convert(b.getIntegerType(to, /*isSigned=*/false))
      .bitcast(type.getElementType());
}

/// Exporters reshape and broadcast scalars to scalars, even in scalar bodies.
static Replacement dropIfScalar(ImplicitLocOpBuilder &b, Operation *op) {
  if (rankOf(op->getOperand(0)) > 0 || rankOf(op->getResult(0)) > 0)
    return {};
  return Expr(b, op->getOperand(0));
}

static void convertOperand(ImplicitLocOpBuilder &b, OpOperand &operand,
                           Type elementType) {
  operand.set(Expr(b, operand.get()).convert(elementType));
}

/// Converts each input, and its initial value or update, to its result's type.
static Replacement promoteInputs(ImplicitLocOpBuilder &b, Operation *op) {
  MutableArrayRef<OpOperand> operands = op->getOpOperands();
  MutableArrayRef<OpOperand> partners = operands.take_back(op->getNumResults());
  for (auto [i, result] : llvm::enumerate(op->getResults())) {
    convertOperand(b, operands[i], elementTypeOf(result));
    convertOperand(b, partners[i], elementTypeOf(result));
  }
  return {};
}

/// Gives a contraction operands of one type, which is of the same kind as the
/// result's: integer, float or complex.
static Replacement unifyOperandTypes(ImplicitLocOpBuilder &b, Operation *op) {
  Type lhs = elementTypeOf(op->getOperand(0));
  RankedTensorType type = typeOf(op->getResult(0));
  Type result = type.getElementType();
  bool isMixed = lhs != elementTypeOf(op->getOperand(1)) ||
                 lhs.isFloat() != result.isFloat() ||
                 lhs.isInteger() != result.isInteger() || lhs.isInteger(1);
  if (isMixed || result.isInteger(1) || isa<ComplexType>(result))
    for (OpOperand &operand : op->getOpOperands())
      convertOperand(b, operand, result);
  if (!result.isInteger(1))
    return {};

  // A sum of booleans is true if it has any true term.
  for (OpOperand &operand : op->getOpOperands())
    convertOperand(b, operand, b.getF32Type());
  Value count = b.clone(*op)->getResult(0);
  count.setType(type.clone(b.getF32Type()));
  return Expr(b, count) != 0;
}

static Value addFusionBarrier(ImplicitLocOpBuilder &b, Value value,
                              Attribute siblings) {
  auto tuple = dyn_cast<TupleType>(value.getType());
  if (!tuple) {
    auto barrier = FusionBarrierOp::create(b, value);
    barrier->setAttr(kSiblingsAttr, siblings);
    return barrier;
  }
  Values elements;
  for (auto [i, type] : llvm::enumerate(tuple.getTypes()))
    elements.push_back(addFusionBarrier(
        b, GetTupleElementOp::create(b, type, value, i), siblings));
  return TupleOp::create(b, tuple, elements);
}

/// A barrier forces its operands through memory. A scalar body stores nothing,
/// so there a barrier only rounds away excess precision.
static Replacement lowerOptimizationBarrier(ImplicitLocOpBuilder &b,
                                            OptimizationBarrierOp op) {
  auto siblings = DistinctAttr::create(b.getUnitAttr());
  Values results;
  for (Value input : op.getInputs())
    if (!isInScalarBody(op))
      results.push_back(addFusionBarrier(b, input, siblings));
    else if (isa<RankedTensorType>(input.getType()))
      results.push_back(ConvertOp::create(b, input, elementTypeOf(input)));
    else
      results.push_back(input);
  return results;
}

void addBasicRewrites(Rewrites &rewrites) {
  rewrites.add<ClampOp>(lowerClamp);
  rewrites.add<SelectOp>(broadcastPredicate);
  rewrites.add<IfOp>(lowerIf);
  rewrites.add<CaseOp>(selectAmongBranches);
  rewrites.add<MapOp>(lowerMap);
  rewrites.add<BitcastConvertOp>(lowerBitcast);
  rewrites.add<BroadcastInDimOp, ReshapeOp, TransposeOp>(dropIfScalar);
  rewrites.add<ReduceOp, ReduceWindowOp, ScatterOp>(promoteInputs);
  rewrites.add<DotGeneralOp, ConvolutionOp>(unifyOperandTypes);
  rewrites.add<OptimizationBarrierOp>(lowerOptimizationBarrier);
  rewrites.add<ReplicaIdOp>(
      [](auto &b, auto op) { return Expr::full(b, op.getType(), 0); });
  rewrites.add<GetDimensionSizeOp>([](auto &b, auto op) {
    int64_t size = shapeOf(op.getOperand())[op.getDimension()];
    return Expr::full(b, op.getType(), static_cast<double>(size));
  });
  rewrites.add<SortOp>([](auto &, SortOp op) {
    int64_t dimension = op.getDimension();
    op.setDimension(dimension + (dimension < 0 ? rankOf(op.getOperand(0)) : 0));
    return Replacement();
  });
}

} // namespace weir::simplifier
