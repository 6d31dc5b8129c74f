//===- WorkGraph.h - The dependency graph of a block ----------------------===//

#pragma once

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "llvm/ADT/IntEqClasses.h"

#include <vector>

namespace weir::stream {

/// The device of a loop or a branch that involves more than one.
inline constexpr int64_t kSeveralDevices = -1;

/// A node of the graph: ops that always stay in one partition.
struct Work {
  /// A collective counts as a dispatch: all devices reach it in the same order.
  enum Kind { Dispatch, IncomingTransfer, ControlFlow };
  struct Edge {
    unsigned work;
    /// Whether the two ends must be in different partitions.
    bool isCut;
  };

  Kind kind;
  int64_t device;
  /// The op that gives the kind, then the views and barriers of its results.
  /// A dispatch also has the transfers that send those, and their own views.
  SmallVector<Operation *> ops;
  /// Whether a transfer reads one of the results.
  bool isSent = false;
  /// The earlier work whose results this work uses.
  SmallVector<Edge> deps;
  /// Earlier work that reads a buffer which this work should overwrite.
  SmallVector<unsigned, 4> softDeps;
  /// The estimated run time, which `getRunOrder` needs.
  double seconds = 0;
};

/// In the order of the block, which is topological.
using WorkGraph = std::vector<Work>;

/// Expects `stream.async` transfers and barriers. Reorders the block, where it
/// can, so that a buffer's readers come before the op that overwrites it.
WorkGraph buildWorkGraph(Block &block);

/// The value whose bytes `value` aliases through views and barriers.
inline Value getUnderlyingValue(Value value) {
  return lookThrough<fusion::ViewOp, BarrierOp>(value);
}

/// These two merge the work that shares a partition, as far as P1 to P5 allow.
void joinDispatches(const WorkGraph &graph, llvm::IntEqClasses &classes);
void joinIncomingTransfers(const WorkGraph &graph, llvm::IntEqClasses &classes);

/// A partition, or one loop or branch: ascending indices into a graph.
using Group = SmallVector<unsigned>;

/// The classes, in the order in which the host should submit them.
std::vector<Group> getRunOrder(const WorkGraph &graph,
                               llvm::IntEqClasses classes);

} // namespace weir::stream
