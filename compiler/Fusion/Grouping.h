//===- Grouping.h - Which ops share a dispatch ----------------------------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"

#include <deque>

namespace weir::fusion {

/// Whether kernels of this kind visit each element of their result once, so
/// that elementwise consumers can join them. A sort, for one, does not.
inline bool takesEpilogue(Kind kind) {
  return kind != Kind::Sort && kind != Kind::TopK && kind != Kind::Scatter &&
         kind != Kind::Update;
}

/// Ops that will be one kernel. It visits each of `elements` positions once, in
/// the row-major order of any of its values, and an op that uses another op of
/// the group uses only the element at the position visited.
struct Group {
  Kind kind;
  int64_t elements;
  int64_t rowSize = 1;
  /// A group depends only on what has a lower rank.
  unsigned rank;
  /// Empty once the group has become part of another.
  SmallVector<Operation *> ops;

  /// The operands of its concatenations. The kernel has a branch for each.
  int64_t branches = 0;
  /// The greatest depth of the ops that it had before others were merged in.
  int64_t depth = 0;
  /// Once it is merged into another: the depth of the ops that lie between it
  /// and the kernel's results, and how many copies of it the kernel holds.
  int64_t depthAbove = 0, copies = 1;
};

/// Divides the computations of a function or a global into those that are
/// inlined, and so repeated in each dispatch that uses them, and groups.
class Grouping {
public:
  /// `stored` are ops that must not be inlined, as their results are needed in
  /// memory.
  Grouping(Region &body, const DenseSet<Operation *> &stored);

  std::deque<Group> &getGroups() { return groups; }

  bool isInlined(Value value) const {
    return inlinedSizes.contains(value.getDefiningOp());
  }

private:
  void findInlinedOps(Block &block, const DenseSet<Operation *> &stored);
  void formGroups(Block &block);
  int64_t getDepth(Operation *op, const Group &group) const;
  bool canJoin(Operation *op, Group &group);
  bool isAligned(Value value, ArrayRef<Index> point, const Index &position,
                 int64_t elements, const Group &group);
  void mergeIntoConsumer(Group &producer);
  bool readsTiedOperand(const Group &producer, const Group &consumer);

  /// Whether `values`, looking through inlined ops, include a sought one.
  bool reads(ValueRange values, function_ref<bool(Value)> isSought) const;
  bool reads(ValueRange values, const Group &group) const;

  /// How many ops each inlined op brings along.
  DenseMap<Operation *, int64_t> inlinedSizes;
  /// `getDepth` of each op in the group that it first joined.
  DenseMap<Operation *, int64_t> depths;
  std::deque<Group> groups;
  DenseMap<Operation *, Group *> groupOf;
  /// Ops that have moved to their consumer's group, by the one that they left.
  DenseMap<Operation *, Group *> originOf;
};

} // namespace weir::fusion
