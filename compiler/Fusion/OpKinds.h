//===- OpKinds.h - How core ops behave under fusion -----------------------===//

#pragma once

#include "compiler/Fusion/FusionOps.h"
#include "compiler/Fusion/Index.h"
#include "compiler/Import/ChloOps.h"
#include "compiler/Import/Combiners.h"
#include "compiler/Import/StablehloOps.h"

namespace weir::fusion {

inline int64_t countElements(Value tensor) {
  return typeOf(tensor).getNumElements();
}

inline bool isElementwise(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>();
}

/// Whether `op` is a core op that ends up in a dispatch, as control flow,
/// transfers and tensors that lie in memory from the start do not.
bool isComputation(Operation *op);

/// Whether each element of the result is one of the only operand's, at a place
/// known at compile time.
bool isView(Operation *op);

/// Where view `op` finds the element at `point` of its result.
Point getOperandPoint(Operation *op, ArrayRef<Index> point);

/// Whether `op` is a constant whose elements are all equal, or which has none.
bool isSplat(Operation *op);

/// The element of a splat constant, or null for any other value.
TypedAttr getSplatElement(Value value);

/// Whether computing `op` again costs less than reading its result from memory.
bool isFree(Operation *op);

/// Whether `op` is an elementwise op that takes dozens of instructions.
bool isTranscendental(Operation *op);

/// Whether `op` sets the loops of any dispatch that holds it.
bool isDominant(Operation *op);

/// The first dominant op of `dispatch`, or null if it is a plain loop.
Operation *getDominantOp(DispatchOp dispatch);

/// How many elements `op` folds into each of its results, if those are next to
/// each other in row-major order: a row. Otherwise zero.
int64_t getRowSize(stablehlo::ReduceOp op);

/// The operands that `op` updates in place, one for each result.
OperandRange getTiedOperands(Operation *op);

using weir::getIdentity;

} // namespace weir::fusion
