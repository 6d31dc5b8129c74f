//===- Builders.cpp - Builders that infer types, and window accessors -----===//

#include "mlir/IR/Builders.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"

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
