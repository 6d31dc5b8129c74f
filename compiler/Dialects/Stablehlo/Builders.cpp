//===- Builders.cpp - Building ops that have bodies or windows ------------===//

#include "compiler/Dialects/Stablehlo/Builders.h"

#include "mlir/IR/IRMapping.h"

namespace weir {
using namespace stablehlo;

void buildBody(ImplicitLocOpBuilder &b, Region &region, TypeRange types,
               BodyBuilder build) {
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&region, {}, types,
                              SmallVector<Location>(types.size(), b.getLoc()));
  ReturnOp::create(b, build(body->getArguments()));
}

Values inlineBody(ImplicitLocOpBuilder &b, Region &body, ValueRange arguments) {
  Shape shape(arguments.empty() ? ArrayRef<int64_t>() : shapeOf(arguments[0]));
  IRMapping copies;
  copies.map(body.getArguments(), arguments);
  auto getOperands = [&](Operation &op) -> Values {
    return llvm::map_to_vector(op.getOperands(), [&](Value operand) {
      Value copy = copies.lookupOrDefault(operand);
      return shape.empty() ? copy : Expr(b, copy).broadcast(shape).get();
    });
  };
  for (Operation &op : body.front().without_terminator()) {
    Values operands = getOperands(op);
    Operation *copy = b.clone(op, copies);
    copy->setOperands(operands);
    if (!shape.empty() && !isa<ConstantOp>(op))
      copy->getResult(0).setType(typeOf(op.getResult(0)).clone(shape));
  }
  return getOperands(body.front().back());
}

Values sortAndSlice(ImplicitLocOpBuilder &b, ValueRange inputs, int64_t dim,
                    ArrayRef<int64_t> shape, BodyBuilder comparator) {
  auto sort =
      SortOp::create(b, inputs.getTypes(), inputs, dim, /*is_stable=*/true);
  SmallVector<Type> scalars;
  for (Value input : inputs)
    scalars.append(2, getScalarType(elementTypeOf(input)));
  buildBody(b, sort.getComparator(), scalars, comparator);
  Shape zeros(shape.size(), 0), ones(shape.size(), 1);
  return llvm::map_to_vector(sort.getResults(), [&](Value sorted) -> Value {
    return SliceOp::create(b, sorted, zeros, shape, ones);
  });
}

Window getUnitWindow(int64_t rank) {
  Shape ones(rank, 1), zeros(rank, 0);
  return {ones, ones, ones, ones, zeros, zeros};
}

Window getScanWindow(ArrayRef<int64_t> shape, int64_t dim, bool isReverse) {
  Window window = getUnitWindow(std::ssize(shape));
  window.sizes[dim] = shape[dim];
  (isReverse ? window.high : window.low)[dim] = shape[dim] - 1;
  return window;
}

DenseIntElementsAttr getPaddingAttr(MLIRContext *context, ArrayRef<int64_t> low,
                                    ArrayRef<int64_t> high) {
  Shape values;
  for (auto [before, after] : llvm::zip_equal(low, high))
    values.append({before, after});
  auto type = RankedTensorType::get({std::ssize(low), 2},
                                    IntegerType::get(context, 64));
  return DenseIntElementsAttr::get(type, values);
}

ReduceWindowOp createReduceWindow(ImplicitLocOpBuilder &b, ValueRange inputs,
                                  ValueRange inits, const Window &window) {
  SmallVector<Type> types;
  for (Value input : inputs)
    types.push_back(typeOf(input).clone(window.getPositions(shapeOf(input))));
  return ReduceWindowOp::create(
      b, types, inputs, inits, b.getDenseI64ArrayAttr(window.sizes),
      b.getDenseI64ArrayAttr(window.strides),
      b.getDenseI64ArrayAttr(window.inputDilations),
      b.getDenseI64ArrayAttr(window.dilations),
      getPaddingAttr(b.getContext(), window.low, window.high));
}

Expr createRunningSum(Expr x, int64_t dim) {
  ImplicitLocOpBuilder &b = x.builder();
  RankedTensorType scalar = getScalarType(x.element());
  ReduceWindowOp sums =
      createReduceWindow(b, x.get(), Expr::full(b, scalar, 0).get(),
                         getScanWindow(x.shape(), dim, /*isReverse=*/false));
  buildBody(b, sums.getBody(), {scalar, scalar}, [&](ValueRange pair) {
    return Values{Expr(b, pair[0]) + Expr(b, pair[1])};
  });
  return {b, sums.getResult(0)};
}

} // namespace weir
