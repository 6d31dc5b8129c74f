//===- Grouping.h - Which ops share a dispatch ----------------------------===//

#pragma once

#include "compiler/Analysis/OpKinds.h"

namespace weir::fusion {

/// Whether kernels of this kind visit each element of their result once, so
/// that elementwise consumers can join them. A sort, for one, does not.
inline bool takesEpilogue(Kind kind) {
  return kind != Kind::Sort && kind != Kind::TopK && kind != Kind::Scatter &&
         kind != Kind::Update;
}

/// Ops that will be one kernel. The kernel visits each of `elements` positions
/// once, in row-major order. An op that uses another op of the group reads only
/// the element at the position visited, or in a `rows` group that row's result.
struct Group {
  Kind kind;
  int64_t elements;
  int64_t rowSize = 1;
  /// A topological order: a group depends only on groups of lower rank.
  unsigned rank;
  /// Empty once the group has been merged into its consumer.
  SmallVector<Operation *> ops;

  /// How many operands its concatenations have. The kernel branches for each.
  int64_t branches = 0;
  /// The longest chain of its own ops, before any producer was merged in.
  int64_t depth = 0;
  /// Once it is merged into its consumer: the longest chain from there to the
  /// kernel's results, and how many copies of its ops the kernel holds.
  int64_t depthAbove = 0, copies = 1;

  /// For `--explain`: the latest group that it reads but did not join, and why.
  Group *unfusedProducer = nullptr;
  StringRef whyNotJoined;
  /// For a loop: why it was not merged into its consumer.
  StringRef whyNotMerged;
};

/// Divides the computations of a function or a global into groups, and cheap
/// ops that are inlined: repeated in each dispatch that uses them.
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
  /// These two give the reason if they cannot fuse, and otherwise nothing.
  StringRef checkJoin(Operation *op, Group &group);
  StringRef mergeIntoConsumer(Group &producer);
  bool isAligned(Value value, ArrayRef<Index> point, const Index &position,
                 int64_t elements, const Group &group);
  bool readsTiedOperand(const Group &producer, const Group &consumer);

  /// Whether any of `values`, seen through inlined ops, passes `isSought`.
  bool reads(ValueRange values, function_ref<bool(Value)> isSought) const;
  bool reads(ValueRange values, const Group &group) const;

  /// For each inlined op: how many inlined ops it takes to compute it.
  DenseMap<Operation *, int64_t> inlinedSizes;
  /// `getDepth` of each op in the group that it first joined.
  DenseMap<Operation *, int64_t> depths;
  std::deque<Group> groups;
  DenseMap<Operation *, Group *> groupOf;
  /// For each op that was merged into its consumer's group: its first group.
  DenseMap<Operation *, Group *> originOf;
};

} // namespace weir::fusion
