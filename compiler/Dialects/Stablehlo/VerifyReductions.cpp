//===- VerifyReductions.cpp - Rules of reductions, sorts and contractions -===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Rule.h"

namespace weir::stablehlo {

static Type getBooleanType(Operation *op) {
  return getScalarType(IntegerType::get(op->getContext(), 1));
}

/// Rules V1 and V2 of reduce and reduce_window.
template <typename Op>
static bool hasInputsAndBody(Op op) {
  Rule v1(op, 1), v2(op, 2);
  if (!v1.holds(op.getNumOperands() % 2 == 0,
                "expected an initial value for each input") ||
      !v1.oneShape("input", op.getInputs()))
    return false;
  for (auto [input, init] : llvm::zip_equal(op.getInputs(), op.getInitValues()))
    if (!v1.tensor("an initial value", init, {}, elementTypeOf(input)))
      return false;
  return v2.combiner(op.getBody(), op.getInputs(), op.getResults());
}

static bool allResultsHaveShape(Operation *op, ArrayRef<int64_t> shape) {
  return llvm::all_of(op->getResults(), [&](Value result) {
    return Rule(op, 4).equal("the shape of a result", shapeOf(result), shape);
  });
}

LogicalResult ReduceOp::verifyRegions() {
  if (!hasInputsAndBody(*this))
    return failure();
  ArrayRef<int64_t> shape = shapeOf(getOperand(0));
  return success(Rule(*this, 3).dimensions("dimensions", getDimensions(),
                                           std::ssize(shape)) &&
                 allResultsHaveShape(*this, dropDims(shape, getDimensions())));
}

LogicalResult ReduceWindowOp::verifyRegions() {
  if (!hasInputsAndBody(*this))
    return failure();
  Rule v3(*this, 3);
  ArrayRef<int64_t> shape = shapeOf(getOperand(0));
  int64_t rank = std::ssize(shape);
  return success(
      v3.list("window_dimensions", getWindowDimensions(), rank, 1) &&
      v3.window(rank, getPaddingAttr()) &&
      allResultsHaveShape(*this, getWindow(*this).getPositions(shape)));
}

LogicalResult SelectAndScatterOp::verifyRegions() {
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3), v4(*this, 4);
  Type scalar = getInitValue().getType();
  int64_t rank = rankOf(getOperand());
  return success(
      v1.region("select", getSelect(), {scalar, scalar},
                getBooleanType(*this)) &&
      v2.combiner(getScatter(), getSource(), getResult()) &&
      v3.list("window_dimensions", getWindowDimensions(), rank, 1) &&
      v3.window(rank, getPaddingAttr()) &&
      v4.equal("the shape of the source", shapeOf(getSource()),
               getWindow(*this).getPositions(shapeOf(getOperand()))));
}

LogicalResult SortOp::verifyRegions() {
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3);
  if (!v1.oneShape("input", getInputs()) ||
      !v1.holds(llvm::equal(getResultTypes(), getOperandTypes()),
                "the results must have the inputs' types"))
    return failure();
  SmallVector<Type> scalars;
  for (Value input : getInputs())
    scalars.append(2, getScalarType(elementTypeOf(input)));
  int64_t rank = rankOf(getOperand(0));
  return success(v2.within("dimension", getDimension(), -rank, rank - 1) &&
                 v3.region("the comparator", getComparator(), scalars,
                           getBooleanType(*this)));
}

LogicalResult DotGeneralOp::verify() {
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3);
  DotDimensionNumbersAttr dims = getDotDimensionNumbers();
  ArrayRef<int64_t> lhs = shapeOf(getLhs()), rhs = shapeOf(getRhs());
  Shape lhsUsed = joinDims(dims.getLhsBatchingDimensions(),
                           dims.getLhsContractingDimensions());
  Shape rhsUsed = joinDims(dims.getRhsBatchingDimensions(),
                           dims.getRhsContractingDimensions());
  if (!v1.dimensions("the dimensions of lhs", lhsUsed, std::ssize(lhs)) ||
      !v1.dimensions("the dimensions of rhs", rhsUsed, std::ssize(rhs)))
    return failure();
  Shape batch = pick(lhs, dims.getLhsBatchingDimensions());
  return success(v2.equal("the batch of rhs",
                          pick(rhs, dims.getRhsBatchingDimensions()), batch) &&
                 v2.equal("the contracted shape of rhs",
                          pick(rhs, dims.getRhsContractingDimensions()),
                          pick(lhs, dims.getLhsContractingDimensions())) &&
                 v3.equal("the shape of the result", getType().getShape(),
                          joinDims(batch, joinDims(dropDims(lhs, lhsUsed),
                                                   dropDims(rhs, rhsUsed)))));
}

/// Rule V2, given the sizes of the dimensions that are not spatial.
static bool hasWholeGroups(ConvolutionOp op, int64_t batch, int64_t features,
                           int64_t kernelInputs, int64_t kernelOutputs) {
  Rule v2(op, 2);
  int64_t featureGroups = op.getFeatureGroupCount();
  int64_t batchGroups = op.getBatchGroupCount();
  auto divides = [&](StringRef what, int64_t size, int64_t groups) {
    return v2.holds(size % groups == 0, "cannot split " + Twine(size) + " " +
                                            what + " into " + Twine(groups) +
                                            " groups");
  };
  return v2.within("the group counts", {featureGroups, batchGroups}, 1) &&
         v2.holds(featureGroups == 1 || batchGroups == 1,
                  "cannot group both features and the batch") &&
         divides("examples", batch, batchGroups) &&
         divides("input features", features, featureGroups) &&
         divides("output features", kernelOutputs,
                 featureGroups * batchGroups) &&
         v2.equal("the kernel's input feature count", kernelInputs,
                  features / featureGroups);
}

LogicalResult ConvolutionOp::verify() {
  Rule v1(*this, 1), v3(*this, 3), v4(*this, 4);
  ConvDimensionNumbersAttr dims = getDimensionNumbers();
  Shape inputOrder =
      joinDims({dims.getInputBatchDimension(), dims.getInputFeatureDimension()},
               dims.getInputSpatialDimensions());
  Shape kernelOrder = joinDims({dims.getKernelInputFeatureDimension(),
                                dims.getKernelOutputFeatureDimension()},
                               dims.getKernelSpatialDimensions());
  Shape outputOrder = joinDims(
      {dims.getOutputBatchDimension(), dims.getOutputFeatureDimension()},
      dims.getOutputSpatialDimensions());
  int64_t rank = std::ssize(inputOrder);
  auto names = [&](StringRef what, Value tensor, ArrayRef<int64_t> order) {
    return v1.equal("the rank of " + what, rankOf(tensor), rank) &&
           v1.list("the layout of " + what, order, rank, 0) &&
           v1.dimensions("the layout of " + what, order, rank);
  };
  if (!names("the input", getLhs(), inputOrder) ||
      !names("the kernel", getRhs(), kernelOrder) ||
      !names("the result", getResult(), outputOrder))
    return failure();

  Shape input = pick(shapeOf(getLhs()), inputOrder);
  Shape kernel = pick(shapeOf(getRhs()), kernelOrder);
  DenseBoolArrayAttr reversal = getWindowReversalAttr();
  if (!hasWholeGroups(*this, input[0], input[1], kernel[0], kernel[1]) ||
      !v3.window(rank - 2, getPaddingAttr()) ||
      (reversal &&
       !v3.equal("the length of window_reversal", reversal.size(), rank - 2)))
    return failure();
  Shape positions =
      getWindow(*this).getPositions(ArrayRef(input).drop_front(2));
  return success(v4.equal(
      "the result's batch, features and positions",
      pick(getType().getShape(), outputOrder),
      joinDims({input[0] / getBatchGroupCount(), kernel[1]}, positions)));
}

} // namespace weir::stablehlo

namespace weir::chlo {

LogicalResult TopKOp::verify() {
  Rule v1(*this, 1), v2(*this, 2);
  Shape shape(shapeOf(getOperand()));
  if (!v1.holds(!shape.empty(), "the operand must not be a scalar") ||
      !v1.within("k", getK(), 0, shape.back()))
    return failure();
  shape.back() = getK();
  return success(v2.tensor("the values", getValues(), shape,
                           elementTypeOf(getOperand())) &&
                 v2.tensor("the indices", getIndices(), shape,
                           IntegerType::get(getContext(), 32)));
}

} // namespace weir::chlo
