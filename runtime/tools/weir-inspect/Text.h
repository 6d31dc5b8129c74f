//===- Text.h - Phrases that the views share ------------------------------===//

#pragma once

#include "runtime/tools/common/Text.h"
#include "runtime/tools/common/Units.h"
#include "runtime/tools/weir-inspect/Plan.h"

namespace weir::inspect {

/// As in `3 dispatches, 1 copy`.
std::string describeWork(const PartitionPlan &partition);

/// The first `limit` source lines, and then how many more there are.
std::vector<std::string> listLocations(const PartitionPlan &partition,
                                       size_t limit);

} // namespace weir::inspect
