//===- BatchNorm.cpp - Batch normalization and its gradient ---------------===//

#include "compiler/Simplify/Decompose/Rewrites.h"

namespace weir::simplifier {
using namespace stablehlo;
namespace {

/// The operand of a batch-norm op, and what is done for each of its features.
class Batch {
public:
  template <typename Op>
  Batch(ImplicitLocOpBuilder &b, Op op)
      : b(b), element(elementTypeOf(op.getOperand())),
        feature(op.getFeatureIndex()),
        epsilon(op.getEpsilon().convertToFloat()), x(widen(op.getOperand())) {}

  /// Sums over a batch need at least f32.
  Expr widen(Value value) const {
    return Expr(b, value).convert(element.isF64() ? element : b.getF32Type());
  }
  Value narrow(Expr value) const { return value.convert(element); }

  Expr spread(Expr perFeature) const {
    return perFeature.broadcast(x.shape(), feature);
  }
  Expr sum(Expr values) const {
    return values.sum(dropDims(llvm::to_vector(llvm::seq(x.rank())), feature));
  }
  Expr average(Expr sums) const {
    return sums /
           static_cast<double>(llvm::product_of(dropDims(x.shape(), feature)));
  }
  Expr getInverseDeviation(Expr variance) const {
    return x.make<RsqrtOp>((variance + epsilon).get());
  }
  Expr getOperand() const { return x; }

  template <typename Op>
  Value normalize(Op op, Expr mean, Expr variance) const {
    Expr factor = widen(op.getScale()) * getInverseDeviation(variance);
    return narrow((x - spread(mean)) * spread(factor) +
                  spread(widen(op.getOffset())));
  }

private:
  ImplicitLocOpBuilder &b;
  Type element;
  int64_t feature;
  double epsilon;
  Expr x;
};

Replacement lowerInference(ImplicitLocOpBuilder &b, BatchNormInferenceOp op) {
  Batch batch(b, op);
  return Expr(b, batch.normalize(op, batch.widen(op.getMean()),
                                 batch.widen(op.getVariance())));
}

Replacement lowerTraining(ImplicitLocOpBuilder &b, BatchNormTrainingOp op) {
  Batch batch(b, op);
  Expr mean = batch.average(batch.sum(batch.getOperand()));
  Expr centered = batch.getOperand() - batch.spread(mean);
  Expr variance = batch.average(batch.sum(centered * centered));
  return ValueRange{batch.normalize(op, mean, variance), batch.narrow(mean),
                    batch.narrow(variance)};
}

Replacement lowerGradient(ImplicitLocOpBuilder &b, BatchNormGradOp op) {
  Batch batch(b, op);
  Expr inverse = batch.getInverseDeviation(batch.widen(op.getVariance()));
  Expr normal = (batch.getOperand() - batch.spread(batch.widen(op.getMean()))) *
                batch.spread(inverse);
  Expr output = batch.widen(op.getGradOutput());
  Expr offset = batch.sum(output), scale = batch.sum(output * normal);
  Expr operand = (output - batch.spread(batch.average(offset)) -
                  normal * batch.spread(batch.average(scale))) *
                 batch.spread(batch.widen(op.getScale()) * inverse);
  return ValueRange{batch.narrow(operand), batch.narrow(scale),
                    batch.narrow(offset)};
}

} // namespace

void addBatchNormRewrites(Rewrites &rewrites) {
  rewrites.add<BatchNormInferenceOp>(lowerInference);
  rewrites.add<BatchNormTrainingOp>(lowerTraining);
  rewrites.add<BatchNormGradOp>(lowerGradient);
}

} // namespace weir::simplifier
