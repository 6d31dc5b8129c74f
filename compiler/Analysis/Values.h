//===- Values.h - Follow a value through views, loops and donations -------===//

#pragma once

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir {

/// Follows the first operand for as long as one of `Ops` defines `value`.
template <typename... Ops>
Value lookThrough(Value value) {
  while (isa_and_present<Ops...>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Maps a loop's block argument to the loop's result, which then stands for the
/// loop-carried value in all iterations. Returns any other value unchanged.
inline Value getLoopResult(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *owner = argument ? argument.getOwner()->getParentOp() : nullptr;
  return owner && isLoop(owner) ? owner->getResult(argument.getArgNumber())
                                : value;
}

/// If `value` is a donated input of a function: the operand of the `return`
/// that may take over its buffer. Otherwise null.
inline OpOperand *getDonatedResult(Value value) {
  auto input = dyn_cast<BlockArgument>(value);
  auto function = dyn_cast<func::FuncOp>(value.getParentBlock()->getParentOp());
  if (!input || !function)
    return nullptr;
  auto index = function.getArgAttrOfType<IntegerAttr>(input.getArgNumber(),
                                                      kDonatedAttr);
  return index ? &function.front().back().getOpOperand(index.getInt())
               : nullptr;
}

/// The yielded value that should take over the buffer of a block's argument.
inline Value getOverwriter(BlockArgument argument) {
  if (OpOperand *result = getDonatedResult(argument))
    return result->get();
  Block *block = argument.getOwner();
  bool isLoopBody =
      isLoop(block->getParentOp()) && !isCondition(*block->getParent());
  return isLoopBody ? block->back().getOperand(argument.getArgNumber())
                    : Value();
}

} // namespace weir
