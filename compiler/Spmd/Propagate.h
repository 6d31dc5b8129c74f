//===- Propagate.h - From a few shardings to one for every value ----------===//

#pragma once

#include "compiler/Spmd/Rule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::spmd {

/// The constraint that is the only use of `value`, if there is one.
ConstrainOp getOnlyConstraint(Value value);

/// Where each value of a function should lie. For arguments, weights,
/// constraints and the values of loops and branches, that is binding.
class Propagation {
public:
  Propagation(func::FuncOp function, const Mesh &mesh);

  Sharding get(Value value) const;
  /// Whether any tile of `value` is cheap to make from nothing but scalars, as
  /// a mask is. Such a value has no sharding of its own, and passes none on.
  bool isGenerated(Value value) const { return generated.contains(value); }

private:
  struct State {
    Sharding sharding;
    SmallVector<bool, 4> isOpen;
  };
  struct Link {
    Rule rule;
    SmallVector<Value, 3> values;
    /// Whether it keeps every element, and so should be heard first.
    bool passesThrough;
  };

  State &getState(Value value);
  void seed(Value value, TilingAttr tiling);
  void tie(ArrayRef<Value> values);
  void addOps(Block &block);
  void addControlFlow(Operation *op);
  bool apply(const Link &link);
  bool widen(Value value, const Sharding &wanted);

  const Mesh &mesh;
  DenseMap<Value, State> states;
  DenseSet<Value> generated;
  std::vector<Link> links;
};

} // namespace weir::spmd
