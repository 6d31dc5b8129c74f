//===- Reducers.h - Rewriting the scalar body of a reduce or a window -----===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/IR/Builders.h"

namespace weir {

/// Whether `tensor` holds floats narrower than f32, which are computed in f32.
inline bool isNarrowFloat(Value tensor) {
  auto type = dyn_cast<FloatType>(typeOf(tensor).getElementType());
  return type && type.getWidth() < 32;
}

/// Applies the scalar `body` to each element of `left` and `right`, which are
/// tensors of one shape.
SmallVector<Value> applyToTensors(ImplicitLocOpBuilder &b, Region &body,
                                  ValueRange left, ValueRange right);

/// Kernels accumulate floats narrower than f32 in f32, so partial results that
/// go through memory must be f32 too. If the reduce, window, dot or convolution
/// `op` accumulates such floats, this makes it give f32 and returns true. The
/// caller converts the final results back.
bool widenAccumulators(Operation *op);

} // namespace weir
