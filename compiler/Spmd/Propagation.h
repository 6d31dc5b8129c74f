//===- Propagation.h - From a few shardings to one for every value --------===//

#pragma once

#include "compiler/Spmd/Cuts.h"

namespace weir::spmd {

/// The constraint that is the only use of `value`, if there is one.
ConstrainOp getOnlyConstraint(Value value);

/// Constrains the ports of each piece of state alike (ShardState.cpp).
void shardState(ModuleOp module, const Mesh &mesh);

/// The preferred sharding of each value of a function. For arguments, weights,
/// constraints and the values of loops and branches, it is binding.
class Propagation {
public:
  Propagation(func::FuncOp function, const Mesh &mesh, const CutAnalysis &cuts);

  Sharding get(Value value) const;
  /// Whether any shard of `value` is cheap to compute from scalars alone, as a
  /// mask is. Such a value has no sharding of its own, and propagates none.
  bool isGenerated(Value value) const { return generated.contains(value); }

private:
  struct State {
    Sharding sharding;
    /// For each dimension, whether propagation may add axes to it.
    SmallVector<bool, 4> isOpen;
  };
  /// The rule of one op, or a rule that makes values' shardings equal.
  struct Link {
    Rule rule;
    /// Whether every element passes through. Such links propagate first.
    bool isPassThrough = true;
  };

  State &getState(Value value);
  void seed(Value value, TilingAttr tiling);
  void addOps(Block &block);
  void addControlFlow(Operation *op);
  bool apply(const Rule &rule);
  bool addAxes(Value value, const Sharding &wanted);

  const Mesh &mesh;
  const CutAnalysis &cuts;
  DenseMap<Value, State> states;
  DenseSet<Value> generated;
  std::vector<Link> links;
};

} // namespace weir::spmd
