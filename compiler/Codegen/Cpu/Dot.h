//===- Dot.h - A dot as a batch of matrix products ------------------------===//

#pragma once

#include "compiler/Codegen/Cpu/Product.h"

namespace weir::codegen::cpu {

class Dot : public Contraction {
public:
  /// If `isSwapped`, the op's second operand is the left matrix.
  Dot(stablehlo::DotGeneralOp op, const Machine &machine, bool isSwapped);

  virtual Point getLeftPoint(const Index &batch, const Index &row,
                             const Index &step) const {
    return leftSide.getPoint(batch, step, row);
  }
  Point getRightPoint(const Index &batch, const Index &step,
                      const Index &column) const override {
    return rightSide.getPoint(batch, step, column);
  }
  Point getResultPoint(const Index &batch, const Index &row,
                       const Index &column) const override;

  Left classifyLeft() const override;
  Matrix getLeft(Evaluator &evaluator, const Index &batch,
                 const Span &someRows) const override;

protected:
  DotOperand leftSide, rightSide;

private:
  bool isSwapped;
};

} // namespace weir::codegen::cpu
