//===- BatchNorm.cpp - Batch normalization and its gradient ---------------===//

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
using namespace stablehlo;
namespace {

/// The operand `x` of a batch-norm op, and arithmetic on per-feature values.
struct Batch {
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

  Expr broadcast(Expr perFeature) const {
    return perFeature.broadcast(x.shape(), feature);
  }
  Expr sum(Expr values) const {
    return values.sum(getOtherDims(x.rank(), feature));
  }
  Expr average(Expr sums) const {
    return sums / static_cast<double>(product(dropDims(x.shape(), feature)));
  }
  Expr getInverseDeviation(Expr variance) const {
    return x.make<RsqrtOp>((variance + epsilon).get());
  }

  template <typename Op>
  Value normalize(Op op, Expr mean, Expr variance) const {
    Expr factor = widen(op.getScale()) * getInverseDeviation(variance);
    return narrow((x - broadcast(mean)) * broadcast(factor) +
                  broadcast(widen(op.getOffset())));
  }

  ImplicitLocOpBuilder &b;
  Type element;
  int64_t feature;
  double epsilon;
  Expr x;
};

Replacement lowerInference(ImplicitLocOpBuilder &b, BatchNormInferenceOp op) {
  Batch batch(b, op);
  return batch.normalize(op, batch.widen(op.getMean()),
                         batch.widen(op.getVariance()));
}

Replacement lowerTraining(ImplicitLocOpBuilder &b, BatchNormTrainingOp op) {
  Batch batch(b, op);
  Expr mean = batch.average(batch.sum(batch.x));
  Expr centered = batch.x - batch.broadcast(mean);
  Expr variance = batch.average(batch.sum(centered * centered));
  return Values{batch.normalize(op, mean, variance), batch.narrow(mean),
                batch.narrow(variance)};
}

Replacement lowerGradient(ImplicitLocOpBuilder &b, BatchNormGradOp op) {
  Batch batch(b, op);
  Expr inverse = batch.getInverseDeviation(batch.widen(op.getVariance()));
  Expr normal = (batch.x - batch.broadcast(batch.widen(op.getMean()))) *
                batch.broadcast(inverse);
  Expr output = batch.widen(op.getGradOutput());
  Expr offset = batch.sum(output), scale = batch.sum(output * normal);
  Expr operand = (output - batch.broadcast(batch.average(offset)) -
                  normal * batch.broadcast(batch.average(scale))) *
                 batch.broadcast(batch.widen(op.getScale()) * inverse);
  return Values{batch.narrow(operand), batch.narrow(scale),
                batch.narrow(offset)};
}

} // namespace

void addBatchNormRewrites(Rewrites &rewrites) {
  rewrites.add<BatchNormInferenceOp>(lowerInference);
  rewrites.add<BatchNormTrainingOp>(lowerTraining);
  rewrites.add<BatchNormGradOp>(lowerGradient);
}

} // namespace weir::simplifier
