//===- Cuts.h - Where the shards of varying dimensions start --------------===//

#pragma once

#include "compiler/Spmd/Rule.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir::spmd {

/// The preferred cuts of each value of a function. For arguments, weights,
/// constraints and the values of loops and branches, they are binding.
class CutAnalysis {
public:
  CutAnalysis(func::FuncOp function, const Mesh &mesh);

  Cuts get(Value value) const;
  /// Whether `value` is an argument or a weight, whose size along `dim` is
  /// fixed.
  bool isFixed(Value value, unsigned dim) const {
    return cuts.contains({value, dim}) && !cuts.at({value, dim}).varies();
  }
  /// The part of `value` that any result depends on, or more.
  Extents getNeeded(Value value) const;
  /// `Rule::of(op)`, with the cuts that `op` runs on. A factor is kept whole if
  /// `op` cannot run on shards whose starts vary.
  Rule getRule(Operation *op) const;

private:
  /// A dimension, with `scale` positions for each position of its factor.
  struct Member {
    Value value;
    unsigned tensor, dim;
    Size scale = 1;
  };
  using Members = SmallVector<Member, 3>;
  using Dim = std::pair<Value, unsigned>;

  static Members getMembers(const Rule &rule, unsigned factor);
  static bool canCutAlike(Operation *op, const Rule &rule, unsigned factor,
                          Members &members);
  bool cutAlike(Operation *op, Rule &rule, unsigned factor,
                Members &members) const;
  bool cutStencil(Operation *op, Rule &rule, unsigned factor,
                  const Members &members) const;

  void findNeeded(Block &block, ArrayRef<Extents> yielded);
  void link(Operation *op, const Rule &rule);
  void seed(Value value, ArrayRef<Size> extents, bool isBinding);
  void flood();

  const Mesh &mesh;
  DenseMap<Value, Extents> needed;
  DenseMap<Dim, Cut> cuts;
  /// Sets of dimensions that are best cut alike, and those that each is in.
  std::vector<Members> groups;
  DenseMap<Dim, SmallVector<size_t>> groupsOf;
  std::vector<Dim> pending;
};

/// The value of an integer scalar, unless it depends on data.
std::optional<Size> matchSize(Value scalar);

} // namespace weir::spmd
