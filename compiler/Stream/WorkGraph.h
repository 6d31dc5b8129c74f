//===- WorkGraph.h - The work in one block, and what it waits for ---------===//

#pragma once

#include "compiler/Dialects/Stream/StreamOps.h"

#include <vector>

namespace weir::stream {

/// The device of a loop or a branch that involves more than one.
inline constexpr int64_t kSeveralDevices = -1;

/// Ops that no partition boundary ever separates.
struct Work {
  /// A collective counts as a dispatch: all devices reach it in the same order.
  enum Kind { Dispatch, IncomingTransfer, ControlFlow };
  struct Edge {
    unsigned work;
    /// Whether the two ends may not share a partition.
    bool apart;
  };

  Kind kind;
  int64_t device;
  /// The op that gives the kind, then the views and barriers of its results.
  /// A dispatch also has the transfers that send those, and their own views.
  SmallVector<Operation *> ops;
  /// Whether a transfer reads one of its results.
  bool isSent = false;
  /// The earlier work whose results it uses.
  SmallVector<Edge> needs;
  /// Earlier work that reads a buffer which this would like to overwrite.
  SmallVector<unsigned> follows;
};

/// In the order of the block, which is topological.
using WorkGraph = std::vector<Work>;

/// Expects `stream.async` transfers and barriers. Reorders the block, where it
/// can, so that a buffer's readers come before the op that overwrites it.
WorkGraph buildWorkGraph(Block &block);

/// Skips the views and barriers through which `value` names another.
Value getAliased(Value value);

} // namespace weir::stream
