//===- Phases.h - A partition, as the submissions that run it -------------===//
// A submission waits only before it starts, so a partition is cut wherever a
// device must wait for another: before, inside and after each collective. No
// thread then blocks on another device in the middle of its work.

#pragma once

#include "runtime/hal/Queue.h"
#include "runtime/vm/Cliques.h"
#include "runtime/vm/Kernels.h"

namespace weir::vm {

/// Steps of the module between collectives, or one round of a collective.
struct Phase {
  struct Part {
    std::vector<hal::Step> steps;
    /// The other replicas whose previous phase must have ended.
    std::vector<uint32_t> peers;
  };

  /// The index in the partition of the phase's first step, or of its
  /// collective.
  uint32_t step = 0;
  /// One part for each replica.
  std::vector<Part> parts;
};

struct Program;

/// Records the commands. `kernels` has an entry for each logical device.
Result<std::vector<Phase>> makePhases(const Module &module,
                                      const Program &program,
                                      const schema::Partition &partition,
                                      std::span<const Kernels> kernels,
                                      Cliques &cliques);

} // namespace weir::vm
