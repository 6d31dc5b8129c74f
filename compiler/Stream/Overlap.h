//===- Overlap.h - Communication beside computation -----------------------===//

#pragma once

#include "compiler/Cost/Machine.h"
#include "compiler/Dialects/Stream/StreamOps.h"

namespace weir::stream {

/// A transfer or a collective of this size takes as long on a link as several
/// launches, and so can repay the partitions that overlapping it adds.
inline constexpr int64_t kLargeBytes = int64_t{2} << 20;

/// A partition whose ops have not been moved into it yet.
struct Draft {
  int64_t device;
  SmallVector<Operation *> ops;
  bool onTransferQueue = false;
  /// The latest transfer or collective of the Transfer queue that must have
  /// ended before this partition starts, or null.
  Operation *ends = nullptr;
};

/// A partition as P1 to P6 form it, or the pieces that it has been cut into.
using Pieces = SmallVector<Draft, 1>;

/// For an op that should overwrite a buffer: the buffer's earlier readers.
using EarlierReaders = DenseMap<Operation *, SmallVector<Operation *, 2>>;

/// Cuts `partitions`, which are all that one device runs between two loops or
/// branches, where their large transfers and collectives start and end. If
/// `endsCall`, the end of the call may be the end of the last ones.
void overlap(ArrayRef<Pieces *> partitions, const EarlierReaders &readers,
             bool endsCall, const Machine &machine);

} // namespace weir::stream
