//===- Text.h - Phrases that the views share ------------------------------===//

#pragma once

#include "runtime/tools/common/Units.h"
#include "runtime/tools/weir-inspect/Plan.h"

namespace weir::inspect {

/// A name from a model, with control characters spelt out as in `\x0a`, so
/// that it can neither break a line nor command the terminal.
std::string printable(std::string_view text);

/// As in `1 copy` or `2 copies`.
std::string countOf(uint64_t count, std::string_view one,
                    std::string_view many);

/// The items, separated by commas.
template <typename Range>
std::string join(const Range &items) {
  std::string text;
  for (const auto &item : items)
    text += concat(text.empty() ? "" : ", ", item);
  return text;
}

/// As in `3 dispatches, 1 copy`.
std::string describeWork(const PartitionPlan &partition);

/// The first `limit` source lines, and then how many more there are.
std::vector<std::string> listLocations(const PartitionPlan &partition,
                                       size_t limit);

} // namespace weir::inspect
