//===- Decompose.cpp - Rewrite rare ops into the core ---------------------===//
// The core is the set of ops that have kernels, and every core op costs code in
// fusion and in each target. Any other op is written once in terms of core ops,
// by a rewrite in Decompose/, and then works everywhere.
// Expects: no calls. Ensures: ops are in their core forms. Tuples and complex
// tensors are only put together, taken apart, or carried by ops with regions.

#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {

static void decomposeBlock(Block &block, const Rewrites &rewrites) {
  // All ops up to `done` are in the core. New ops appear right after `done`.
  Operation *done = nullptr;
  while (!block.empty() && done != &block.back()) {
    Operation *op = done ? done->getNextNode() : &block.front();
    for (Region &region : op->getRegions())
      for (Block &inner : region)
        decomposeBlock(inner, rewrites);
    ImplicitLocOpBuilder b(op->getLoc(), op);
    if (std::optional<Values> values = rewrites.apply(b, op).values)
      IRRewriter(b).replaceOp(op, *values);
    else if (op->getPrevNode() == done)
      done = op;
  }
}

LogicalResult decompose(ModuleOp module) {
  Rewrites rewrites;
  addBasicRewrites(rewrites);
  addWindowRewrites(rewrites);
  addComplexRewrites(rewrites);
  addComplexFunctionRewrites(rewrites);
  addRealFunctionRewrites(rewrites);
  addSpecialFunctionRewrites(rewrites);
  addBatchNormRewrites(rewrites);
  addSolverRewrites(rewrites);
  addFftRewrites(rewrites);
  addRandomBitRewrites(rewrites);
  decomposeBlock(*module.getBody(), rewrites);
  return success();
}

} // namespace weir::simplifier
