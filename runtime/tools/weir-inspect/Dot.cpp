// Each function is a box that holds a box for each device, with its partitions
// inside. A solid arrow is a wait for work, and a dashed one is an extra wait.
// A partition of the Transfer queue is orange.

#include "runtime/tools/weir-inspect/Text.h"
#include "runtime/tools/weir-inspect/Views.h"

#include <array>

namespace weir::inspect {
namespace {

/// An attribute that shows the lines just as they are.
std::string label(const std::vector<std::string> &lines) {
  std::string text;
  for (const std::string &line : lines) {
    if (!text.empty())
      text += "\\n";
    for (char c : printable(line)) {
      if (c == '"' || c == '\\')
        text += '\\';
      text += c;
      if (c == '&') // Graphviz expands entities even in a quoted label.
        text += "amp;";
    }
  }
  return concat("label=\"", text, "\"");
}

std::string nodeName(size_t function, uint32_t partition) {
  return concat("f", function, "p", partition);
}

std::string drawPartition(size_t function, const PartitionPlan &partition) {
  constexpr size_t kMostLocations = 3;
  std::vector<std::string> lines = {concat("partition ", partition.id),
                                    describeWork(partition)};
  for (std::string &location : listLocations(partition, kMostLocations))
    lines.push_back(std::move(location));
  for (const TransferPlan &transfer : partition.transfers)
    lines.push_back(concat(formatBytes(transfer.bytes), " from device ",
                           transfer.from, " to ", transfer.to));
  for (const CollectivePlan &collective : partition.collectives)
    lines.push_back(
        concat(collective.kind, " to ", formatBytes(collective.bytes)));
  return concat("      ", nodeName(function, partition.id), " [", label(lines),
                partition.onTransferQueue ? ", fillcolor=\"#fdae6b\"" : "",
                "];\n");
}

std::string drawDevice(size_t index, const FunctionPlan &function,
                       uint32_t device) {
  constexpr std::array kColors = {"#dbe9f6", "#fde6ce", "#dcefd8", "#eadff2"};
  std::string text =
      concat("    subgraph cluster_f", index, "d", device, " {\n      ",
             label({concat("device ", device, ", peak ",
                           formatBytes(function.peakBytes[device]))}),
             "; bgcolor=\"", kColors[device % kColors.size()], "\";\n");
  for (const PartitionPlan &partition : function.partitions)
    if (partition.device == device)
      text += drawPartition(index, partition);
  return text + "    }\n";
}

std::string drawWaits(size_t function, const PartitionPlan &partition) {
  std::string text, node = nodeName(function, partition.id);
  for (uint32_t wait : partition.waits)
    text += concat("    ", nodeName(function, wait), " -> ", node, ";\n");
  for (uint32_t wait : partition.extraWaits)
    text += concat("    ", nodeName(function, wait), " -> ", node,
                   " [style=dashed, constraint=false];\n");
  return text;
}

} // namespace

std::string toDot(const Plan &plan) {
  std::string text = "digraph schedule {\n"
                     "  newrank=true; fontname=Helvetica;\n"
                     "  node [shape=box, style=\"rounded,filled\", "
                     "fillcolor=white, fontname=Helvetica];\n";
  for (size_t index = 0; index < plan.functions.size(); ++index) {
    const FunctionPlan &function = plan.functions[index];
    text += concat("  subgraph cluster_f", index, " {\n    ",
                   label({function.name}), ";\n");
    for (uint32_t device = 0; device < plan.deviceCount; ++device)
      text += drawDevice(index, function, device);
    for (const PartitionPlan &partition : function.partitions)
      text += drawWaits(index, partition);
    text += "  }\n";
  }
  return text + "}\n";
}

} // namespace weir::inspect
