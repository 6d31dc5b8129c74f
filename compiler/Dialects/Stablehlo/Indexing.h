//===- Indexing.h - What gather and scatter have in common ----------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/Shapes.h"

namespace weir {

/// Each index vector in `indices` picks a window of `operand`. The windows lie
/// side by side in `packed`: a gather's result, or a scatter's updates.
struct Indexing {
  /// `op` is a gather or a scatter, and need not have been verified.
  explicit Indexing(Operation *op);

  /// What one dimension of `packed` runs along: a dimension of the window in
  /// `operand`, or else one of `indices`.
  struct Source {
    bool isWindow;
    int64_t dim;
  };
  SmallVector<Source> getSources() const;

  /// The dimensions of `operand` that windows leave out.
  Shape getDroppedDims() const {
    return joinDims(collapsedDims, operandBatchDims);
  }

  Value operand, indices, packed;
  int64_t indexVectorDim;
  /// The dimension of `operand` for each element of an index vector.
  ArrayRef<int64_t> startDims;
  ArrayRef<int64_t> collapsedDims, operandBatchDims, indexBatchDims;
  /// The window's dimensions in `packed`, and in `operand`.
  ArrayRef<int64_t> packedWindowDims;
  Shape operandWindowDims;
  /// The window's size along every dimension of `operand`.
  Shape windowShape;
};

} // namespace weir
