//===- LayerOrder.h - A function's ops in the order of its layers ---------===//

#pragma once

#include "compiler/Analysis/Values.h"
#include "llvm/ADT/SetVector.h"

#include <vector>

namespace weir::placement {

/// Identifies a weight or a large constant, or a slice of one, across all
/// functions: its key or contents, the bounds of the slice if any, and its
/// bytes.
using Weight = std::tuple<Attribute, Attribute, int64_t>;
using Weights = llvm::SmallSetVector<Weight, 2>;

inline int64_t countBytes(const Weight &weight) { return std::get<2>(weight); }
int64_t countBytes(const Weights &weights);

/// Whether `op` reshapes an input, so that a regroup can unpack it.
bool flattensInput(Operation *op);
/// Whether each stage makes its own copy of `op`, from the op's first operand.
/// A broadcast has a smaller source, a mask must stay next to the op that
/// applies it, and an input is dense until it is unpacked. `op` may be null.
bool isRemade(Operation *op);
/// What a stage must be sent to have `value`.
Value getSentValue(Value value);

/// An op of the function's entry block that depends on an input, and that is
/// not remade.
struct OpInfo {
  Operation *op;
  /// The values that the op uses and that depend on an input.
  SmallVector<Value> inputs;
  /// The weights from which its other operands are computed.
  Weights weights;
  /// The bytes that are live just before the op, which a cut there must send.
  int64_t liveBytes = 0;
};

struct LayerOrder {
  func::FuncOp function;
  /// In a topological order that keeps each layer's ops together.
  std::vector<OpInfo> ops;
  Weights weights;
};

LayerOrder getLayerOrder(func::FuncOp function);

} // namespace weir::placement
