//===- Builders.cpp - Building ops, and inferring their types -------------===//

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

} // namespace weir

namespace weir::stablehlo {

void AbsOp::build(OpBuilder &b, OperationState &state, Value operand) {
  build(b, state, getPartType(typeOf(operand)), operand);
}

void IsFiniteOp::build(OpBuilder &b, OperationState &state, Value operand) {
  build(b, state, typeOf(operand).clone(b.getI1Type()), operand);
}

void ConvertOp::build(OpBuilder &b, OperationState &state, Value operand,
                      Type elementType) {
  build(b, state, typeOf(operand).clone(elementType), operand);
}

void CompareOp::build(OpBuilder &b, OperationState &state, Value lhs, Value rhs,
                      ComparisonDirection direction) {
  build(b, state, typeOf(lhs).clone(b.getI1Type()), lhs, rhs, direction,
        ComparisonTypeAttr());
}

void TransposeOp::build(OpBuilder &b, OperationState &state, Value operand,
                        ArrayRef<int64_t> permutation) {
  Type type = typeOf(operand).clone(pickDims(shapeOf(operand), permutation));
  build(b, state, type, operand, permutation);
}

void SliceOp::build(OpBuilder &b, OperationState &state, Value operand,
                    ArrayRef<int64_t> starts, ArrayRef<int64_t> limits,
                    ArrayRef<int64_t> strides) {
  Type type = typeOf(operand).clone(getSlicedShape(starts, limits, strides));
  build(b, state, type, operand, starts, limits, strides);
}

void PadOp::build(OpBuilder &b, OperationState &state, Value operand,
                  Value paddingValue, ArrayRef<int64_t> low,
                  ArrayRef<int64_t> high, ArrayRef<int64_t> interior) {
  Type type = typeOf(operand).clone(
      getPaddedShape(shapeOf(operand), low, high, interior));
  build(b, state, type, operand, paddingValue, low, high, interior);
}

void ConcatenateOp::build(OpBuilder &b, OperationState &state,
                          ValueRange inputs, int64_t dimension) {
  Type type =
      typeOf(inputs.front()).clone(getConcatenatedShape(inputs, dimension));
  build(b, state, type, inputs, dimension);
}

void DynamicSliceOp::build(OpBuilder &b, OperationState &state, Value operand,
                           ValueRange starts, ArrayRef<int64_t> sizes) {
  build(b, state, typeOf(operand).clone(sizes), operand, starts, sizes);
}

void ReduceOp::build(OpBuilder &b, OperationState &state, ValueRange inputs,
                     ValueRange initValues, ArrayRef<int64_t> dimensions) {
  SmallVector<Type> types;
  for (Value input : inputs)
    types.push_back(typeOf(input).clone(dropDims(shapeOf(input), dimensions)));
  build(b, state, types, inputs, initValues, dimensions);
}

Shape ReduceWindowOp::getStrides() { return getWindow(*this).strides; }
Shape ReduceWindowOp::getDilations() { return getWindow(*this).dilations; }
Shape ReduceWindowOp::getLowPadding() { return getWindow(*this).low; }
Shape ReduceWindowOp::getHighPadding() { return getWindow(*this).high; }
Shape ReduceWindowOp::getInputDilations() {
  return getWindow(*this).inputDilations;
}

Shape ConvolutionOp::getStrides() { return getWindow(*this).strides; }
Shape ConvolutionOp::getDilations() { return getWindow(*this).dilations; }
Shape ConvolutionOp::getLowPadding() { return getWindow(*this).low; }
Shape ConvolutionOp::getHighPadding() { return getWindow(*this).high; }
Shape ConvolutionOp::getInputDilations() {
  return getWindow(*this).inputDilations;
}

} // namespace weir::stablehlo
