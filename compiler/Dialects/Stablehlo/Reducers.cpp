//===- Reducers.cpp - Rewriting the scalar body of a reduce or a window ---===//

#include "compiler/Dialects/Stablehlo/Reducers.h"

#include "compiler/Dialects/Stablehlo/Expr.h"
#include "mlir/IR/IRMapping.h"

namespace weir {
using namespace stablehlo;

SmallVector<Value> applyToTensors(ImplicitLocOpBuilder &b, Region &body,
                                  ValueRange left, ValueRange right) {
  ArrayRef<int64_t> shape = shapeOf(left.front());
  IRMapping tensors;
  tensors.map(body.getArguments().take_front(left.size()), left);
  tensors.map(body.getArguments().take_back(right.size()), right);
  for (Operation &scalar : body.front().without_terminator()) {
    Value whole = b.clone(scalar, tensors)->getResult(0);
    if (isa<ConstantOp>(scalar))
      whole = Expr(b, whole).broadcast(shape);
    whole.setType(typeOf(whole).clone(shape));
    tensors.map(scalar.getResult(0), whole);
  }
  return llvm::map_to_vector(body.front().back().getOperands(),
                             [&](Value part) { return tensors.lookup(part); });
}

/// A body that only selects has nothing to round, and one that converts or
/// bitcasts depends on its types.
static bool accumulatesNarrowFloats(Block &body) {
  auto isNarrowArithmetic = [](Operation &op) {
    return isa<AddOp, MulOp>(op) && isNarrowFloat(op.getResult(0));
  };
  return llvm::any_of(body, isNarrowArithmetic) &&
         llvm::none_of(body, llvm::IsaPred<ConvertOp, BitcastConvertOp>);
}

bool widenAccumulators(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  auto widen = [&](ValueRange values) {
    for (Value value : llvm::make_filter_range(values, isNarrowFloat))
      value.setType(typeOf(value).clone(b.getF32Type()));
  };
  if (isa<DotGeneralOp, ConvolutionOp>(op)) {
    bool isNarrow = isNarrowFloat(op->getResult(0));
    widen(op->getResults());
    return isNarrow;
  }
  if (!isa<ReduceOp, ReduceWindowOp>(op) ||
      !accumulatesNarrowFloats(op->getRegion(0).front()))
    return false;

  for (OpOperand &operand : op->getOpOperands())
    if (isNarrowFloat(operand.get()))
      operand.set(ConvertOp::create(b, operand.get(), b.getF32Type()));
  Block &body = op->getRegion(0).front();
  widen(body.getArguments());
  for (Operation &scalar : body) {
    auto constant = dyn_cast<ConstantOp>(scalar);
    if (constant && isNarrowFloat(constant)) {
      b.setInsertionPointAfter(constant);
      auto wide = ConvertOp::create(b, constant, b.getF32Type());
      constant.getResult().replaceAllUsesExcept(wide, wide);
    } else {
      widen(scalar.getResults());
    }
  }
  widen(op->getResults());
  return true;
}

} // namespace weir
