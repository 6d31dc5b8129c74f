//===- WeirOps.h - What Weir adds to a StableHLO program ------------------===//

#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "compiler/Dialects/Weir/WeirDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Weir/WeirOps.h.inc"

namespace weir {
using namespace mlir;

/// On a function's argument or result: its name in the user's program.
inline constexpr StringLiteral kNameAttr = "weir.name";
/// On a function's argument: the index of the result that may take over its
/// buffer. Both have the same size in bytes, and a result has at most one
/// donor.
inline constexpr StringLiteral kDonatedAttr = "weir.donated";
/// On a fusion barrier: an id shared by the barriers that were made from one
/// `stablehlo.optimization_barrier`.
inline constexpr StringLiteral kSiblingsAttr = "weir.siblings";

inline RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}
inline ArrayRef<int64_t> shapeOf(Value tensor) {
  return typeOf(tensor).getShape();
}

/// The bytes that one element takes in a buffer. Types under 8 bits take one.
int64_t getElementBytes(Type elementType);

} // namespace weir
