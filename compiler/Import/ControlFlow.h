//===- ControlFlow.h - Helpers for rewriting loops and branches -----------===//

#pragma once

#include "compiler/Import/StablehloOps.h"
#include "llvm/ADT/APSInt.h"

namespace weir::importer {

inline bool isLoop(Operation *op) {
  return isa<stablehlo::WhileOp, RepeatOp>(op);
}

/// The terminator that gives a loop's carried values for the next trip.
inline Operation *getYield(Operation *loop) {
  return &loop->getRegions().back().front().back();
}

/// The value of an integer scalar that is a constant, perhaps converted.
std::optional<llvm::APSInt> getConstantInteger(Value value);

/// Replaces each case under `root` whose index is constant by its branch.
void foldConstantCases(Operation *root);

/// Creates an op like `op` just before it, which takes over its regions.
Operation *rebuild(Operation *op, ValueRange operands, TypeRange resultTypes);

} // namespace weir::importer
