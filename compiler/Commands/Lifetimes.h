//===- Lifetimes.h - When each buffer's bytes are taken -------------------===//

#pragma once

#include "compiler/Commands/Plan.h"
#include "llvm/ADT/AddressRanges.h"

namespace weir::commands {

/// A half-open interval, and a sorted set of them, of times or of offsets.
using Interval = llvm::AddressRange;
using Intervals = llvm::AddressRanges;

/// A transfer touches a buffer of another device at a time that this device
/// does not control. The buffer is therefore also live while the device runs
/// any partition that is not ordered with the transfer's. This says how far to
/// look for those.
enum class Horizon : uint8_t { Block, Call };

/// Time runs through the whole plan as written, once for each target. A wave
/// that starts at time `t`, which is even, reads until `t + 1` and writes until
/// `t + 2`.
struct Lifetimes {
  /// For each buffer.
  std::vector<Intervals> live;
  /// For each even time, halved: the command that starts a wave then, if any.
  std::vector<const Command *> commandAt;
};

/// Expects waits.
Lifetimes findLifetimes(const Plan &plan, Horizon horizon);

} // namespace weir::commands
