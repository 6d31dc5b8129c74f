//===- SplitLine.h - A function as a line that can be cut into stages -----===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

#include <vector>

namespace weir::placement {

/// A weight or a large constant, or a slice of one, named alike in all
/// functions: its key or contents, the slice's bounds if any, and its bytes.
using Weight = std::tuple<Attribute, Attribute, int64_t>;
using Weights = llvm::SmallSetVector<Weight, 2>;

inline int64_t countBytes(const Weight &weight) { return std::get<2>(weight); }
int64_t countBytes(const Weights &weights);

/// An op of the function's own block that depends on an input.
struct Station {
  Operation *op;
  /// What it uses that depends on an input.
  SmallVector<Value> inputs;
  /// What the rest of what it uses is made from.
  Weights weights;
  /// The bytes that a cut just before it would have to send.
  int64_t crossingBytes = 0;
};

struct Line {
  func::FuncOp function;
  /// In a topological order that keeps each layer's ops together.
  std::vector<Station> stations;
  Weights weights;
};

Line makeLine(func::FuncOp function);

/// A broadcast is no station, because each stage makes its own from the
/// smaller value that this returns.
Value skipBroadcasts(Value value);

bool isDonatedInput(Value value);

} // namespace weir::placement
