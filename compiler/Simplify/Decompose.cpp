//===- Decompose.cpp - Rewrite rare ops into the core ---------------------===//
// Every op in the core costs code in fusion and in each target. Any other is
// written once here, by the rewrites in Decompose/, and then works everywhere.
// Expects: no calls. Ensures: ops are in their core forms. Tuples and complex
// tensors are only put together, taken apart, or carried by ops with regions.

#include "compiler/Simplify/Decompose/Rewrites.h"
#include "compiler/Simplify/Passes.h"

namespace weir::simplifier {

static void decomposeRegions(Operation *parent, const Rewrites &rewrites);

static void decomposeBlock(Block &block, const Rewrites &rewrites) {
  // All ops up to `done` are in the core. New ones appear right after it.
  Operation *done = nullptr;
  while (done != &block.back()) {
    Operation *op = done ? done->getNextNode() : &block.front();
    decomposeRegions(op, rewrites);
    Replacement replacement = rewrites.apply(op);
    if (replacement.values) {
      op->replaceAllUsesWith(*replacement.values);
      op->erase();
    } else if (op->getPrevNode() == done) {
      done = op;
    }
  }
}

static void decomposeRegions(Operation *parent, const Rewrites &rewrites) {
  for (Region &region : parent->getRegions())
    for (Block &block : region)
      if (!block.empty())
        decomposeBlock(block, rewrites);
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
  decomposeRegions(module, rewrites);
  return success();
}

} // namespace weir::simplifier
