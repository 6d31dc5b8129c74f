//===- OpKinds.h - How core ops behave under fusion -----------------------===//

#pragma once

#include "compiler/Analysis/Index.h"
#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"

namespace weir {

inline int64_t countElements(Value tensor) {
  return typeOf(tensor).getNumElements();
}

inline bool isElementwise(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>();
}

/// Whether the result of `op` depends on the sizes of a call.
inline bool usesSize(Operation *op) {
  return isa<SizeOp, MaskOp, ShiftOp, RegroupOp>(op);
}

/// Whether `op` is a core op that ends up in a dispatch. Control flow,
/// transfers, weights and constants that are not splats do not.
bool isComputation(Operation *op);

/// Whether each element of the result is one of the only operand's, at a place
/// known at compile time.
bool isView(Operation *op);

/// Where view `op` finds the element at `point` of its result.
Point getOperandPoint(Operation *op, ArrayRef<Index> point);

/// The tensor from which a chain of views makes `value`, and if `value` is one
/// range of that tensor's bytes, the offset of the range.
std::pair<Value, std::optional<int64_t>> traceViews(Value value);

/// Whether `op` is a constant whose elements are all equal, or which has none.
bool isSplat(Operation *op);

/// The element of a splat constant, or null for any other value.
TypedAttr getSplatElement(Value value);

/// Whether computing `op` again costs less than reading its result from memory.
bool isFree(Operation *op);

/// Whether `op` is an elementwise op that takes dozens of instructions.
bool isTranscendental(Operation *op);

/// Whether `op` sets the loops of any dispatch that holds it.
inline bool isDominant(Operation *op) {
  return fusion::getKind(op) != fusion::Kind::Loop;
}

/// The operands that `op` updates in place, one for each result.
OperandRange getTiedOperands(Operation *op);

} // namespace weir
