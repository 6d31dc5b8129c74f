//===- VerifyAlgorithms.cpp - Rules of norms, solvers, FFT and generators -===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Rule.h"

namespace weir::stablehlo {

template <typename Op>
static LogicalResult verifyBatchNorm(Op op, ValueRange likeOperand,
                                     ValueRange perFeature) {
  Rule v1(op, 1), v2(op, 2);
  ArrayRef<int64_t> shape = shapeOf(op.getOperand());
  auto allHaveShape = [&](ValueRange values, ArrayRef<int64_t> expected) {
    return llvm::all_of(values, [&](Value value) {
      return v2.equal("a shape", shapeOf(value), expected);
    });
  };
  return success(
      v1.dimensions("feature_index", op.getFeatureIndex(), std::ssize(shape)) &&
      allHaveShape(likeOperand, shape) &&
      allHaveShape(perFeature, shape[op.getFeatureIndex()]));
}

LogicalResult BatchNormInferenceOp::verify() {
  return verifyBatchNorm(*this, getResult(), getOperands().drop_front());
}

LogicalResult BatchNormTrainingOp::verify() {
  return verifyBatchNorm(
      *this, getOutput(),
      {getScale(), getOffset(), getBatchMean(), getBatchVar()});
}

LogicalResult BatchNormGradOp::verify() {
  return verifyBatchNorm(
      *this, {getGradOutput(), getGradOperand()},
      {getScale(), getMean(), getVariance(), getGradScale(), getGradOffset()});
}

static bool hasSquareMatrices(Operation *op, ArrayRef<int64_t> shape) {
  Rule v1(op, 1);
  return v1.within("the rank", std::ssize(shape), 2, kMaxRank) &&
         v1.equal("the number of columns", shape.back(), shape.end()[-2]);
}

LogicalResult CholeskyOp::verify() {
  return success(hasSquareMatrices(*this, shapeOf(getA())));
}

LogicalResult TriangularSolveOp::verify() {
  Rule v2(*this, 2);
  int64_t rank = rankOf(getA());
  int64_t free = getLeftSide() ? rank - 1 : rank - 2;
  return success(hasSquareMatrices(*this, shapeOf(getA())) &&
                 v2.equal("the rank of b", rankOf(getB()), rank) &&
                 v2.equal("the batch and order of b",
                          dropDims(shapeOf(getB()), free),
                          shapeOf(getA()).drop_back()));
}

LogicalResult FftOp::verify() {
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3);
  Value signal = getOperand(), spectrum = getResult();
  if (getFftType() == FftType::IFFT || getFftType() == FftType::IRFFT)
    std::swap(signal, spectrum);
  bool isReal = getFftType() == FftType::RFFT || getFftType() == FftType::IRFFT;
  ArrayRef<int64_t> lengths = getFftLength();
  Shape shape(shapeOf(signal));
  Type part = getPartType(typeOf(signal)).getElementType();
  Type complex = ComplexType::get(part);
  if (!v1.within("the number of lengths", std::ssize(lengths), 1,
                 std::min<int64_t>(3, rankOf(signal))) ||
      !v2.tensor("the signal", signal,
                 joinDims(ArrayRef(shape).drop_back(lengths.size()), lengths),
                 isReal ? part : complex))
    return failure();
  if (isReal && shape.back() > 0)
    shape.back() = shape.back() / 2 + 1;
  return success(v3.tensor("the spectrum", spectrum, shape, complex));
}

LogicalResult RngBitGeneratorOp::verify() {
  int64_t most = getRngAlgorithm() == RngAlgorithm::THREE_FRY ? 2 : 3;
  return success(Rule(*this, 1).within("the state's shape",
                                       shapeOf(getInitialState()), 2, most));
}

LogicalResult RngOp::verify() {
  return success(
      Rule(*this, 1).holds(getRngDistribution() == RngDistribution::UNIFORM ||
                               getType().getElementType().isFloat(),
                           "the distribution is 'NORMAL', expected UNIFORM"));
}

} // namespace weir::stablehlo
