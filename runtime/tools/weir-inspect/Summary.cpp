#include "runtime/tools/weir-inspect/Text.h"
#include "runtime/tools/weir-inspect/Views.h"

#include <algorithm>

namespace weir::inspect {
namespace {

/// As in `512`, `1.5 k` or `124.4 M`.
std::string formatCount(uint64_t count) {
  constexpr std::string_view kPrefixes = " kMGTPE";
  auto scaled = static_cast<double>(count);
  size_t index = 0;
  for (; scaled >= 999.95; ++index)
    scaled /= 1000;
  return index == 0
             ? concat(count)
             : concat(formatFixed(scaled, 1), " ", kPrefixes.substr(index, 1));
}

/// The memory that each device needs for a call of any function.
std::string describeMemoryNeeded(const Plan &plan) {
  std::vector<std::string> parts;
  for (uint32_t device = 0; device < (plan.isSharded ? 1 : plan.deviceCount);
       ++device) {
    uint64_t peak = plan.weightBytes[device];
    for (const FunctionPlan &function : plan.functions)
      peak = std::max(peak, function.peakBytes[device]);
    parts.push_back(
        concat(formatBytes(peak), " on ",
               plan.isSharded ? "each device" : concat("device ", device)));
  }
  return join(parts);
}

std::string describeModule(const Plan &plan) {
  std::vector<std::string> names, kernels;
  for (const TargetPlan &target : plan.targets) {
    names.push_back(printable(target.name));
    kernels.push_back(concat(target.kernelCount, " for ", names.back(), " (",
                             formatBytes(target.imageBytes), ")"));
  }
  std::string weights = "none";
  if (plan.weightCount > 0)
    weights = concat(countOf(plan.weightCount, "tensor", "tensors"), ", ",
                     formatCount(plan.parameterCount), " parameters, ",
                     formatBytes(plan.checkpointBytes));
  return concat("module for ", countOf(plan.deviceCount, "device", "devices"),
                ", with kernels for ", join(names), "\n") +
         formatTable(
             {{"  file", concat(formatBytes(plan.fileBytes),
                                ", format version ", plan.formatVersion)},
              {"  kernels", join(kernels)},
              {"  weights", weights},
              {"  memory", describeMemoryNeeded(plan)}},
             "ll");
}

/// A table of the work in one call of each function.
std::string describeCalls(const Plan &plan) {
  std::vector<TableRow> rows = {{"  one call of", "dispatches", "operations",
                                 "bytes", "transfers", "collectives", ""}};
  for (const FunctionPlan &function : plan.functions) {
    const CallTotals &totals = function.totals;
    std::vector<std::string> notes;
    if (!function.dimensions.empty())
      notes.emplace_back("at the largest sizes");
    if (totals.dependsOnData)
      notes.emplace_back(
          "counting each branch and each loop of unknown length once");
    rows.push_back({"  " + printable(function.name), concat(totals.dispatches),
                    totals.operations ? formatCount(*totals.operations) : "",
                    totals.bytes ? formatBytes(*totals.bytes) : "",
                    totals.transfers > 0 ? concat(totals.transfers) : "",
                    totals.collectives > 0 ? concat(totals.collectives) : "",
                    join(notes)});
  }
  return formatTable(rows, "lrrrrrl");
}

std::string describePorts(std::span<const Port> ports, std::string_view kind,
                          std::string_view sharing) {
  std::string text;
  for (size_t index = 0; index < ports.size(); ++index) {
    const Port &port = ports[index];
    text += concat("  ", kind, " ", index, port.name.empty() ? "" : " ",
                   printable(port.name), ": ", printable(port.typeName),
                   port.sharding
                       ? concat(" in [", join(port.sharding->tiles), "] tiles")
                       : concat(" on device ", port.device));
    if (port.sharedWith)
      text += concat(", ", sharing, " ", *port.sharedWith);
    if (!port.state.empty())
      text += concat(", state ", printable(port.state));
    for (const schema::Extent *extent : port.extents)
      text +=
          concat(extent == port.extents[0] ? "; " : ", ", "axis ",
                 extent->axis(), " is ", extent->min(), "..", extent->max());
    text += "\n";
  }
  return text;
}

std::string describeDimensions(const FunctionPlan &function) {
  std::string text;
  for (const schema::Dimension *dimension : function.dimensions)
    text += concat("  dimension ", printable(dimension->name()->string_view()),
                   ": ", vm::describeRange(*dimension), "\n");
  for (const std::string &constraint : function.constraints)
    text += concat("  constraint ", printable(constraint), "\n");
  return text;
}

std::string describeMemory(const Plan &plan, const FunctionPlan &function) {
  std::vector<TableRow> rows = {{"  device", "weights", "temporaries", "peak"}};
  for (uint32_t device = 0; device < (plan.isSharded ? 1 : plan.deviceCount);
       ++device)
    rows.push_back({plan.isSharded ? "each" : concat(device),
                    formatBytes(plan.weightBytes[device]),
                    formatBytes(function.temporaryBytes[device]),
                    formatBytes(function.peakBytes[device])});
  return formatTable(rows, "rrrr");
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
  std::string text = describeModule(plan) + "\n" + describeCalls(plan);
  for (const FunctionPlan &function : plan.functions) {
    text +=
        concat("\nfunction ", printable(function.name), "\n",
               describeDimensions(function),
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
