//===- Rounds.h - A collective, as copies and calls of one kernel ---------===//
// Every driver can copy and dispatch, so these rounds work on any mix of
// devices, and across processes. Each element is reduced in a fixed order, on
// one device or on several of one kind: all members get the same bits, on every
// run.

#pragma once

#include "runtime/schema/Module_generated.h"

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weir::collectives {

/// As in `all_reduce`.
std::string_view getName(schema::CollectiveKind kind);

/// The size of one piece. A `Permute` has only one.
uint64_t getPieceBytes(const schema::Collective &collective);

/// Bytes of one device.
struct Operand {
  uint32_t device = 0;
  schema::Range range;
  /// For a combiner's operand on another device: where it is copied to, unless
  /// the kernel can read it in place.
  schema::Range inbox;
};

/// Copies one operand, or combines several, into a range of `device`.
struct Action {
  uint32_t device = 0;
  schema::Range destination;
  std::vector<Operand> operands;
};

/// Each device runs its actions in order. A device reads from another only
/// bytes that were written before the round and stay unchanged until the next.
using Round = std::vector<Action>;

/// Where the devices are, and what they are.
struct Mesh {
  /// Members that share an entry reduce among themselves first.
  std::span<const uint32_t> processOfDevice;
  uint32_t process = 0;
  /// Whether all devices round alike, so that each may work out a sum itself.
  bool isUniform = false;
};

/// The actions that involve a device of `mesh.process`, and so take time in
/// proportion to the mesh for each of its devices. All processes get the same
/// number of rounds, some of them empty. `devices` is the collective's list.
std::vector<Round> planRounds(const schema::Collective &collective,
                              std::span<const int16_t> devices,
                              const Mesh &mesh);

} // namespace weir::collectives
