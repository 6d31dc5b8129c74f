//===- ControlFlow.h - Loops and branches, whatever their op --------------===//

#pragma once

#include "compiler/Import/WeirOps.h"

namespace weir {

/// A loop's operands, block arguments and results correspond one to one.
bool isLoop(Operation *op);

/// A loop or a branch.
bool isControlFlow(Operation *op);

/// Whether `region` yields a loop's test, not the values that it carries.
bool isCondition(Region &region);

/// The scalar that the host must read to run `op`, or null if there is none.
Value getTestedValue(Operation *op);

/// What a loop's body, or each branch, yields for `result`.
SmallVector<Value> getYieldedValues(OpResult result);

/// The operands of any op, and then the outside values that its regions use.
SmallVector<Value> getUsedValues(Operation *op);

} // namespace weir
