//===- ControlFlow.h - Loops and branches, whatever their op --------------===//

#pragma once

#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "llvm/ADT/APSInt.h"

namespace weir {

/// A while or a repeat, whose operands, block arguments and results correspond
/// one to one.
bool isLoop(Operation *op);

/// A loop or a branch.
bool isControlFlow(Operation *op);

/// Whether `region` is the condition of a while.
bool isCondition(Region &region);

/// The scalar that the host must read to run `op`, or null if there is none.
Value getTestedValue(Operation *op);

/// What a loop's body, or each branch, yields for `result`.
SmallVector<Value> getYieldedValues(OpResult result);

/// The operands of any op, and then the outside values that its regions use.
SmallVector<Value> getUsedValues(Operation *op);

/// The terminator that gives a loop's carried values for the next iteration.
inline Operation *getYield(Operation *loop) {
  return &loop->getRegions().back().front().back();
}

/// The value of an integer scalar that is a constant, perhaps converted.
std::optional<llvm::APSInt> getConstantInteger(Value value);

/// Replaces each case under `root` whose index is constant by its branch.
void foldConstantCases(Operation *root);

/// Creates a copy of `op` just before it, with other operands and result types,
/// and moves the regions of `op` into the copy.
Operation *rebuild(Operation *op, ValueRange operands, TypeRange resultTypes);

} // namespace weir
