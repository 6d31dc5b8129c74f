#include "runtime/tools/weir-inspect/Text.h"
#include "runtime/tools/weir-inspect/Views.h"

#include <algorithm>

namespace weir::inspect {
namespace {

std::string describePorts(std::span<const Port> ports, std::string_view kind,
                          std::string_view sharing) {
  std::string text;
  for (size_t index = 0; index < ports.size(); ++index) {
    const Port &port = ports[index];
    text += concat("  ", kind, " ", index, port.name.empty() ? "" : " ",
                   printable(port.name), ": ", port.type.str(),
                   port.sharding
                       ? concat(" in [", join(port.sharding->tiles), "] tiles")
                       : concat(" on device ", port.device));
    if (port.sharedWith)
      text += concat(", ", sharing, " ", *port.sharedWith);
    text += "\n";
  }
  return text;
}

std::string tableRow(std::initializer_list<std::string> cells) {
  constexpr size_t kColumnWidth = 13;
  std::string row;
  for (const std::string &cell : cells)
    row += std::string(std::max(kColumnWidth, cell.size() + 1) - cell.size(),
                       ' ') +
           cell;
  return row + "\n";
}

std::string describeMemory(const Plan &plan, const FunctionPlan &function) {
  std::string text = tableRow({"device", "weights", "temporaries", "peak"});
  for (uint32_t device = 0; device < (plan.isSharded ? 1 : plan.deviceCount);
       ++device)
    text += tableRow({plan.isSharded ? "each" : concat(device),
                      formatBytes(plan.weightBytes[device]),
                      formatBytes(function.temporaryBytes[device]),
                      formatBytes(function.peakBytes[device])});
  return text;
}

std::string describePartition(const PartitionPlan &partition, bool isSharded) {
  constexpr size_t kMostLocations = 4;
  std::string text = concat("  partition ", partition.id,
                            isSharded ? " on every device"
                                      : concat(" on device ", partition.device),
                            ": ", describeWork(partition), "\n");
  if (!partition.waits.empty())
    text += concat("    waits for ", join(partition.waits), "\n");
  if (!partition.extraWaits.empty())
    text += concat("    waits for ", join(partition.extraWaits),
                   " to reuse memory, or from the last iteration\n");
  if (!partition.locations.empty())
    text += concat("    from ", join(listLocations(partition, kMostLocations)),
                   "\n");
  for (const TransferPlan &transfer : partition.transfers)
    text += concat("    transfers ", formatBytes(transfer.bytes),
                   " from device ", transfer.from, " to device ", transfer.to,
                   transfer.location.empty() ? "" : ", at ",
                   printable(transfer.location), "\n");
  for (const CollectivePlan &collective : partition.collectives)
    text +=
        concat("    ", collective.kind, " to ", formatBytes(collective.bytes),
               " among ", collective.groupSize,
               collective.location.empty() ? "" : ", at ",
               printable(collective.location), ": ",
               printable(collective.reason), "\n");
  return text;
}

} // namespace

std::string toSummary(const Plan &plan) {
  std::string text =
      concat("module for ", countOf(plan.deviceCount, "device", "devices"),
             ", with kernels for ", printable(join(plan.targets)), "\n");
  for (const FunctionPlan &function : plan.functions) {
    text +=
        concat("\nfunction ", printable(function.name), "\n",
               describePorts(function.inputs, "input", "donated to output"),
               describePorts(function.outputs, "output", "in place of input"),
               "\n", describeMemory(plan, function), "\n");
    for (const PartitionPlan &partition : function.partitions)
      if (!plan.isSharded || partition.device == 0)
        text += describePartition(partition, plan.isSharded);
  }
  return text;
}

} // namespace weir::inspect
