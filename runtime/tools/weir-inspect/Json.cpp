#include "runtime/tools/weir-inspect/Views.h"

#include <nlohmann/json.hpp>

namespace weir::inspect {
namespace {

using Json = nlohmann::ordered_json;

template <typename T, typename Function>
Json mapToArray(const std::vector<T> &items, Function convert) {
  Json array = Json::array();
  for (const T &item : items)
    array.push_back(convert(item));
  return array;
}

Json fromExtent(const schema::Extent *extent) {
  return {{"axis", extent->axis()},
          {"formula", extent->formula()->str()},
          {"min", extent->min()},
          {"max", extent->max()}};
}

Json fromDimension(const schema::Dimension *dimension) {
  Json json = {{"name", dimension->name()->str()},
               {"min", dimension->min()},
               {"max", dimension->max()}};
  for (uint32_t i = 0; i < vm::countOf(dimension->choices()); ++i)
    json["choices"].push_back(dimension->choices()->Get(i));
  return json;
}

Json fromPort(const Port &port) {
  Json json = {{"name", port.name},
               {"type", port.typeName},
               {"element", io::elementName(port.type.element)},
               {"shape", port.type.shape},
               {"device", port.device}};
  if (!port.state.empty())
    json["state"] = port.state;
  if (!port.extents.empty())
    json["extents"] = mapToArray(port.extents, fromExtent);
  if (port.sharding)
    json["sharding"] = {{"tiles", port.sharding->tiles},
                        {"tile_of_device", port.sharding->tileOf}};
  return json;
}

Json fromInput(const Port &port) {
  Json json = fromPort(port);
  json["donated"] = port.sharedWith.has_value();
  return json;
}

Json fromOutput(const Port &port) {
  Json json = fromPort(port);
  json["donor"] = port.sharedWith ? Json(*port.sharedWith) : Json(nullptr);
  return json;
}

Json fromTransfer(const TransferPlan &transfer) {
  return {
      {"from", transfer.from}, {"to", transfer.to}, {"bytes", transfer.bytes}};
}

Json fromCollective(const CollectivePlan &collective) {
  return {{"kind", collective.kind},
          {"bytes", collective.bytes},
          {"group_size", collective.groupSize},
          {"location", collective.location},
          {"reason", collective.reason}};
}

Json fromPartition(const PartitionPlan &partition) {
  return {{"id", partition.id},
          {"device", partition.device},
          {"queue", partition.onTransferQueue ? "transfer" : "compute"},
          {"waits", partition.waits},
          {"extra_waits", partition.extraWaits},
          {"in_loop", partition.isInLoop},
          {"dispatches", partition.dispatches},
          {"copies", partition.copies},
          {"transfers", mapToArray(partition.transfers, fromTransfer)},
          {"collectives", mapToArray(partition.collectives, fromCollective)},
          {"locations", partition.locations}};
}

Json fromTotals(const CallTotals &totals) {
  auto orNull = [](std::optional<uint64_t> count) {
    return count ? Json(*count) : Json(nullptr);
  };
  return {{"dispatches", totals.dispatches},
          {"operations", orNull(totals.operations)},
          {"bytes", orNull(totals.bytes)},
          {"transfers", totals.transfers},
          {"collectives", totals.collectives},
          {"depends_on_data", totals.dependsOnData}};
}

Json fromFunction(const FunctionPlan &function) {
  return {{"name", function.name},
          {"totals", fromTotals(function.totals)},
          {"dimensions", mapToArray(function.dimensions, fromDimension)},
          {"constraints", function.constraints},
          {"inputs", mapToArray(function.inputs, fromInput)},
          {"outputs", mapToArray(function.outputs, fromOutput)},
          {"temporary_bytes", function.temporaryBytes},
          {"peak_bytes", function.peakBytes},
          {"partitions", mapToArray(function.partitions, fromPartition)}};
}

} // namespace

std::string toJson(const Plan &plan) {
  Json json = {
      {"format_version", plan.formatVersion},
      {"devices", plan.deviceCount},
      {"sharded", plan.isSharded},
      {"file_bytes", plan.fileBytes},
      {"targets",
       mapToArray(plan.targets, [](auto &target) { return target.name; })},
      {"parameters", plan.parameterCount},
      {"weight_bytes", plan.weightBytes},
      {"functions", mapToArray(plan.functions, fromFunction)}};
  // A name need not be valid UTF-8, but JSON must be.
  return json.dump(2, ' ', /*ensure_ascii=*/false,
                   Json::error_handler_t::replace) +
         "\n";
}

} // namespace weir::inspect
