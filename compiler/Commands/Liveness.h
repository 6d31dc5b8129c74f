//===- Liveness.h - The live ranges of buffers ----------------------------===//

#pragma once

#include "compiler/Commands/Plan.h"
#include "llvm/ADT/AddressRanges.h"

namespace weir::commands {

/// A half-open interval, and a sorted set of them, of times or of offsets.
using Interval = llvm::AddressRange;
using Intervals = llvm::AddressRanges;

/// A transfer touches another device's buffer at a time that the other device
/// does not control. So the buffer is also live while that device runs any
/// partition that is not ordered with the transfer. The same goes for all that
/// the device's own Transfer queue touches. The scope says where to look for
/// such partitions: in the transfer's block, or in the whole call.
enum class Scope : uint8_t { Block, Call };

/// Time runs through the whole plan as written, once for each target. A wave
/// that starts at time `t`, which is even, reads until `t + 1` and writes until
/// `t + 2`.
struct Liveness {
  /// The live ranges of each buffer.
  std::vector<Intervals> live;
  /// At index `t / 2`: the first command of the wave that starts at `t`, or
  /// null.
  std::vector<const Command *> commandAt;
};

/// Expects waits.
Liveness computeLiveness(const Plan &plan, Scope scope);

} // namespace weir::commands
