//===- Reshard.h - Moves an array to other devices or another sharding ----===//
// A target takes one box from each source tile that its own tile overlaps. If
// its kernels can read the source, one strided copy does that. Otherwise the
// source packs the box, one transfer moves it, and the target unpacks it; a box
// that is contiguous at either end needs no copy there.

#pragma once

#include "runtime/collectives/Sharding.h"
#include "runtime/hal/Queue.h"

namespace weir::collectives {

/// Steps that use these slots: the source's shards, then the target's, and then
/// `scratch`. Every process plans only what its own devices take part in.
struct Reshard {
  /// Each box that a source packs starts at a multiple of this.
  static constexpr uint64_t kAlignment = 64;

  /// One submission, to the compute queue of `device`.
  struct Work {
    uint32_t device;
    std::vector<hal::Step> steps;
    /// The entries of `packs` that must end first.
    std::vector<uint32_t> waits;
  };
  struct Scratch {
    uint32_t device;
    uint64_t sizeBytes;
  };

  /// `sources` has the device of each shard of `from`. Shard `i` of `to` goes
  /// to `devices[firstTarget + i]`. A source that is not among `devices` cannot
  /// be given work, so it sends all bytes from a box's first to its last.
  /// Unless the plan `isReplayed`, each strided copy is a step of its own,
  /// which CUDA launches without building a graph.
  static Result<Reshard> plan(const io::TensorType &type, const Sharding &from,
                              std::span<hal::Device *const> sources,
                              const Sharding &to, uint32_t firstTarget,
                              std::span<hal::Device *const> devices,
                              bool isReplayed = true);

  std::vector<Work> packs;
  /// One for each shard of the target.
  std::vector<Work> fills;
  std::vector<Scratch> scratch;
};

} // namespace weir::collectives
