//===- Exchange.h - Combines all processes' topologies --------------------===//

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/topology/Topology.h"

namespace weir::topology {

/// Blocks until all processes have called it, and gives each the same result.
Result<Topology> exchange(hal::Communicator &communicator, Process own);

/// Blocks until all processes have called it, and fails in all of them unless
/// `own` is the same in each. The error gives `what`, and the two values that
/// differ.
Status checkAgreement(hal::Communicator &communicator, std::string_view what,
                      std::string_view own);

} // namespace weir::topology
