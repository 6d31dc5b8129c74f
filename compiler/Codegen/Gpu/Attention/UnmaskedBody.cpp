//===- UnmaskedBody.cpp - Attention's body where its masks hide nothing ---===//

#include "compiler/Codegen/Gpu/Attention/UnmaskedBody.h"

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::gpu {

using namespace stablehlo;

/// NaN unless `value` is a constant float.
static double getNumber(Value value) {
  auto number = dyn_cast_or_null<FloatAttr>(getSplatElement(value));
  return number ? number.getValueAsDouble() : kNan;
}

/// If the result of `op` is its first operand times a moderate positive number:
/// that number. It is at most 1, or a mask's filler could become infinite.
static std::optional<double> getScale(Operation *op) {
  if (!isa_and_present<MulOp, DivOp, AddOp>(op))
    return std::nullopt;
  double number = getNumber(op->getOperand(1));
  if (isa<AddOp>(op))
    return number == 0 ? std::optional(1.0) : std::nullopt;
  double scale = isa<MulOp>(op) ? number : 1 / number;
  return scale >= 0x1p-16 && scale <= 1 ? std::optional(scale) : std::nullopt;
}

UnmaskedBody::UnmaskedBody(const Attention &attention) {
  Block &masked = attention.op.getBody().front(), &block = body.emplaceBlock();
  IRMapping clones;
  for (Value argument : masked.getArguments())
    clones.map(argument,
               block.addArgument(argument.getType(), argument.getLoc()));
  // An input with an element for each score costs as much to scan as to apply.
  DenseSet<Value> scores = {masked.getArgument(0)}, unknown = scores;
  for (auto [i, input] : llvm::enumerate(attention.op.getInputs()))
    if (variesByKey(input) && attention.variesByRow(input))
      unknown.insert(masked.getArgument(i + 1));
  auto isFiller = [&](Value side, Value other) {
    return getNumber(side) <= kHiddenScore ||
           (scores.contains(other) && !scores.contains(side));
  };

  OpBuilder b(attention.op.getContext());
  b.setInsertionPointToEnd(&block);
  for (Operation &op : masked) {
    for (DenseSet<Value> *set : {&scores, &unknown})
      if (llvm::any_of(op.getOperands(),
                       [&](Value operand) { return set->contains(operand); }))
        set->insert_range(op.getResults());
    if (isa<SelectOp>(op) && !unknown.contains(op.getOperand(0))) {
      Value onTrue = op.getOperand(1), onFalse = op.getOperand(2);
      if (bool sees = isFiller(onFalse, onTrue);
          sees || isFiller(onTrue, onFalse)) {
        conditions.push_back({op.getOperand(0), sees});
        clones.map(op.getResult(0), clones.lookup(sees ? onTrue : onFalse));
        continue;
      }
    }
    b.clone(op, clones);
  }

  // Linear weights have no exponent to take the scale.
  OpOperand &result = block.back().getOpOperand(0);
  while (std::optional<double> factor =
             getScale(result.get().getDefiningOp())) {
    if (attention.op.getLinear())
      break;
    scale *= *factor;
    scalings.push_back(result.get().getDefiningOp());
    result.set(scalings.back()->getOperand(0));
  }
}

Value UnmaskedBody::applyScale(KernelBuilder &b, Value score) const {
  for (Operation *op : llvm::reverse(scalings))
    score = emitElementwise(
        b, op, {score, emitConstant(b, getSplatElement(op->getOperand(1)))});
  return score;
}

} // namespace weir::codegen::gpu
