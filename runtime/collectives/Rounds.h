//===- Rounds.h - A collective, as copies and calls of one kernel ---------===//
// Every driver can copy and dispatch, so these rounds work on any mix of
// devices, and across processes. Each element is reduced on one device only, in
// a fixed order, and then copied: all members get the same bits, on every run.

#pragma once

#include "runtime/schema/Module_generated.h"

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weir::collectives {

/// As in `all_reduce`.
std::string_view getName(schema::CollectiveKind kind);

/// A copy or a reduction step, which writes `destination` on the device that
/// runs it.
struct Action {
  /// Without an `operand`, the action copies `source` from this device. With
  /// one, it combines `operand` and `source`, and all three ranges are on the
  /// device that runs it.
  uint32_t device = 0;
  schema::Range source;
  schema::Range destination;
  std::optional<schema::Range> operand;
};

/// The actions of each device, in order. A device reads from another only bytes
/// that were written before the round and stay unchanged until the next.
using Round = std::vector<std::vector<Action>>;

/// `devices` is the collective's list. Members that share an entry of
/// `processOfDevice` reduce among themselves first.
std::vector<Round> planRounds(const schema::Collective &collective,
                              std::span<const int16_t> devices,
                              std::span<const uint32_t> processOfDevice);

} // namespace weir::collectives
