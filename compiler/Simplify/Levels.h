//===- Levels.h - What the rewrites of `split-reductions` share -----------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Stablehlo/Shapes.h"
#include "mlir/IR/PatternMatch.h"

namespace weir::simplifier {

/// Elements `start` to `limit` of `input` along `dim`, with the scalar `filler`
/// where that range overhangs an end.
Value takeAlong(ImplicitLocOpBuilder &b, Value input, int64_t dim,
                int64_t start, int64_t limit, Value filler);

/// Pads dimension `dim` with `filler`, and cuts it into [blocks, `block`].
Value cutIntoBlocks(ImplicitLocOpBuilder &b, Value input, int64_t dim,
                    int64_t block, Value filler);

/// Replaces the reduce or window `op` by what `buildLevels` makes from it. By
/// then an op that sums narrow floats works in f32, and so its levels do.
void replaceByLevels(Operation *op, PatternRewriter &rewriter,
                     function_ref<SmallVector<Value>()> buildLevels);

LogicalResult splitWindow(stablehlo::ReduceWindowOp op,
                          PatternRewriter &rewriter);

} // namespace weir::simplifier
