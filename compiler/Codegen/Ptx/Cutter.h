//===- Cutter.h - Moves a product's neighbours to other dispatches --------===//

#pragma once

#include "compiler/Codegen/Target.h"

namespace weir::codegen::ptx {

/// Cuts a dispatch into several, each of which computes some of its values.
class Cutter {
public:
  Cutter(fusion::DispatchOp dispatch, const Machine &machine);

  /// Moves the dot's operand to a dispatch that stores it as dense matrices.
  void copyOperand(unsigned number, bool isKMajor);
  /// Replaces the dispatch by one that ends at `value`, and a loop for the
  /// rest, and gives both.
  std::pair<fusion::DispatchOp, fusion::DispatchOp> cutAfter(Value value);

private:
  fusion::DispatchOp compute(fusion::Kind kind, ValueRange values);

  fusion::DispatchOp dispatch;
  const Machine &machine;
  Block &body;
  /// The tensors whose elements are read only just before a result's.
  SmallVector<Value> readInOrder;
};

/// Makes `loop` the prologue of its only reader, if that is a small loop or a
/// reduction of rows, which reads each element at its own position.
void sinkIntoReader(fusion::DispatchOp loop);

} // namespace weir::codegen::ptx
