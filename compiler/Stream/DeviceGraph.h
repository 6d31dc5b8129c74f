//===- DeviceGraph.h - One device's work, with its times and tensors ------===//

#pragma once

#include "compiler/Stream/Overlap.h"

#include <vector>

namespace weir::stream {

/// Nodes are numbered in the written order: that of the uncut partitions.
struct DeviceGraph {
  /// An op, with the views, barriers and small transfers of its results.
  struct Node {
    enum Kind { Dispatch, Transfer, Collective };

    Kind kind;
    /// An index into the partitions that the graph was built from.
    unsigned partition;
    SmallVector<Operation *> ops;
    /// Whether the node should run on the Transfer queue.
    bool isAsync = false;
    /// Whether it fetches what another device computes in the same block.
    bool waitsForOtherDevice = false;
    /// The estimated run time, without launches; and the least that it may be.
    double seconds = 0, leastSeconds = 0;
    /// Ascending indices of nodes, and indices of tensors.
    SmallVector<unsigned> deps, users, reads, writes;
  };

  /// A buffer that takes room in the device's arena.
  struct Tensor {
    int64_t sizeBytes = 0;
    /// The live range in the written order, in nodes, both ends included.
    unsigned first = 0, last = 0;
    unsigned readerCount = 0;
    /// Whether work outside the graph makes it, and whether such work reads it.
    bool comesIn = true, goesOut = false;
  };

  std::vector<Node> nodes;
  std::vector<Tensor> tensors;
};

/// `asyncOps` are the transfers and collectives for the Transfer queue.
DeviceGraph buildDeviceGraph(ArrayRef<Pieces *> partitions,
                             const DenseSet<Operation *> &asyncOps,
                             const EarlierReaders &readers,
                             const Machine &machine);

} // namespace weir::stream
