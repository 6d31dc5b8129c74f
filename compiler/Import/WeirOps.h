//===- WeirOps.h - What Weir adds to a StableHLO program ------------------===//

#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "compiler/Import/WeirDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/Import/WeirOps.h.inc"

namespace weir {
using namespace mlir;

/// On a function's argument or result: its name in the user's program.
inline constexpr StringLiteral kNameAttr = "weir.name";
/// On a function's argument: the index of the result that may take over its
/// buffer. The two have the same size in bytes, and no result is named twice.
inline constexpr StringLiteral kDonatedAttr = "weir.donated";

inline RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}
inline ArrayRef<int64_t> shapeOf(Value tensor) {
  return typeOf(tensor).getShape();
}

/// The bytes that one element takes in a buffer. Types under 8 bits take one.
int64_t getElementBytes(Type elementType);

} // namespace weir
