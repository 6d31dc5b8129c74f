//===- VerifyElementwise.cpp - The rules of elementwise ops ---------------===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Rule.h"

namespace weir::stablehlo {

static LogicalResult verifyIsPartOf(Operation *op, Value part, Value whole) {
  return success(Rule(op, 1).equal("the type of the real part", part.getType(),
                                   getPartType(typeOf(whole))));
}

LogicalResult AbsOp::verify() {
  return verifyIsPartOf(*this, getResult(), getOperand());
}
LogicalResult RealOp::verify() {
  return verifyIsPartOf(*this, getResult(), getOperand());
}
LogicalResult ImagOp::verify() {
  return verifyIsPartOf(*this, getResult(), getOperand());
}
LogicalResult ComplexOp::verify() {
  return verifyIsPartOf(*this, getLhs(), getResult());
}

LogicalResult BitcastConvertOp::verify() {
  Rule v1(*this, 1);
  Value narrow = getOperand(), wide = getResult();
  if (!elementTypeOf(narrow).isIntOrFloat() ||
      !elementTypeOf(wide).isIntOrFloat())
    return success(v1.equal("the result's type", getType(), narrow.getType()));
  auto bitsOf = [](Value v) { return typeOf(v).getElementTypeBitWidth(); };
  if (bitsOf(narrow) > bitsOf(wide))
    std::swap(narrow, wide);
  Shape expected(shapeOf(wide));
  if (bitsOf(narrow) != bitsOf(wide))
    expected.push_back(bitsOf(wide) / std::max(bitsOf(narrow), 1U));
  return success(v1.equal("the shape", shapeOf(narrow), expected));
}

LogicalResult CompareOp::verify() {
  using enum ComparisonType;
  Type type = elementTypeOf(getLhs());
  ComparisonType found = getCompareType().value_or(NOTYPE), expected = FLOAT;
  if (type.isInteger())
    expected =
        type.isUnsignedInteger() || type.isInteger(1) ? UNSIGNED : SIGNED;
  return success(Rule(*this, 1).holds(
      found == NOTYPE || found == expected ||
          (found == TOTALORDER && isa<FloatType>(type)),
      "the comparison is " + stringifyComparisonType(found) + ", expected " +
          stringifyComparisonType(expected)));
}

static bool isScalarOrLikeResult(Operation *op, StringRef what, Value value) {
  return rankOf(value) == 0 ||
         Rule(op, 1).equal("the shape of " + what, shapeOf(value),
                           shapeOf(op->getResult(0)));
}

LogicalResult SelectOp::verify() {
  return success(isScalarOrLikeResult(*this, "the predicate", getPred()));
}

LogicalResult ClampOp::verify() {
  return success(isScalarOrLikeResult(*this, "the minimum", getMin()) &&
                 isScalarOrLikeResult(*this, "the maximum", getMax()));
}

LogicalResult MapOp::verifyRegions() {
  SmallVector<Type> scalars;
  for (Value input : getInputs())
    scalars.push_back(getScalarType(elementTypeOf(input)));
  Type result = getScalarType(getType().getElementType());
  return success(
      Rule(*this, 1).region("the body", getComputation(), scalars, result));
}

} // namespace weir::stablehlo
