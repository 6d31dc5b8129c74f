//===- Rounds.h - A collective, as copies and calls of one kernel ---------===//
// Every driver can copy and dispatch, so this works on any mix of devices, and
// across processes. Each element is reduced on one device only, in a fixed
// order, and then copied: all members get the same bits, on every run.

#pragma once

#include "runtime/schema/Module_generated.h"

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weir::collectives {

/// As in `all_reduce`.
std::string_view getName(schema::CollectiveKind kind);

/// Writes `destination` on the device that does it.
struct Action {
  /// It copies `source` from this device, unless there is an `operand`. Then it
  /// combines that with `source`, and all three are its own.
  uint32_t device = 0;
  schema::Range source;
  schema::Range destination;
  std::optional<schema::Range> operand;
};

/// For each device, what it does, in order. It reads from others only what they
/// wrote before the round, and what they leave alone until the next.
using Round = std::vector<std::vector<Action>>;

/// `devices` is the collective's list. Members that share an entry of
/// `processOfDevice` reduce among themselves first.
std::vector<Round> planRounds(const schema::Collective &collective,
                              std::span<const int16_t> devices,
                              std::span<const uint32_t> processOfDevice);

} // namespace weir::collectives
