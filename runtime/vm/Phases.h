//===- Phases.h - A partition, as the submissions that run it -------------===//
// A submission waits only before it starts, so a partition is cut wherever a
// device must wait for another: before each round of a collective, and before a
// device may overwrite what others read in that round. No thread then blocks on
// another device in the middle of its work. A clique's collective is an
// ordinary step, and cuts nothing.

#pragma once

#include "runtime/hal/Submission.h"
#include "runtime/vm/Cliques.h"
#include "runtime/vm/Kernels.h"

namespace weir::vm {

struct Phase {
  struct Part {
    std::vector<hal::Step> steps;
    /// For each of `steps`, the index of the partition's step that it serves.
    std::vector<uint32_t> origins;
    /// The other replicas whose previous phase must have ended.
    std::vector<uint32_t> peers;
  };

  /// One part for each replica.
  std::vector<Part> parts;
  /// Whether the parts of this process's replicas need a `hal::Quorum`.
  bool usesCliques = false;
  /// Whether any step moves a number of bytes that varies. It then has the
  /// most.
  bool hasSizes = false;
};

struct Program;

/// Records the commands of every partition, and fills in `program.phases`.
/// `kernels` has an entry for each logical device.
Status addPhases(const Module &module, Program &program,
                 std::span<const Kernels> kernels, Cliques &cliques);

} // namespace weir::vm
