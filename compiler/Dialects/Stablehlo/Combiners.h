//===- Combiners.h - What the body of a reduction does --------------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/StablehloOps.h"

namespace weir {

/// The op that a scalar body applies to its two arguments. Null if the body
/// does anything else.
Operation *getCombiner(Region &body);

/// The identity element of the binary `op`, or of `body`. Null if none is
/// known.
TypedAttr getIdentity(Operation *op);
TypedAttr getIdentity(Region &body);

/// For a row reduction, which folds elements that are contiguous in row-major
/// order, how many elements make each result. Zero for any other reduction.
int64_t getRowSize(stablehlo::ReduceOp op);

/// Whether `tensor` holds floats narrower than f32, which are computed in f32.
inline bool isNarrowFloat(Value tensor) {
  auto type = dyn_cast<FloatType>(typeOf(tensor).getElementType());
  return type && type.getWidth() < 32;
}

/// Kernels accumulate floats narrower than f32 in f32, so partial results that
/// go through memory must be f32 too. If the reduce, window, dot or convolution
/// `op` accumulates such floats, this makes `op` give f32 and returns true. The
/// caller converts the final results back.
bool widenAccumulators(Operation *op);

} // namespace weir
