#include "runtime/tools/weir-inspect/Text.h"

namespace weir::inspect {

std::string describeWork(const PartitionPlan &partition) {
  std::string text =
      partition.onTransferQueue
          ? "on the transfer queue"
          : countOf(partition.dispatches, "dispatch", "dispatches");
  if (partition.copies > 0)
    text += ", " + countOf(partition.copies, "copy", "copies");
  return partition.isInLoop ? text + ", in a loop" : text;
}

std::vector<std::string> listLocations(const PartitionPlan &partition,
                                       size_t limit) {
  std::vector<std::string> lines;
  for (const std::string &location : partition.locations) {
    if (lines.size() == limit) {
      lines.push_back(
          concat("and ", partition.locations.size() - limit, " more"));
      break;
    }
    lines.push_back(printable(location));
  }
  return lines;
}

} // namespace weir::inspect
