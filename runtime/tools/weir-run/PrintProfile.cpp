//===- PrintProfile.cpp - Says where a traced call's time went ------------===//

#include "runtime/tools/common/Text.h"
#include "runtime/tools/weir-run/Profile.h"

#include <algorithm>

namespace weir::run {
namespace {

/// All runs of the commands that have something in common.
struct Group {
  const Profile::Command *sample = nullptr;
  int64_t totalNs = 0, count = 0;
  double operations = 0, bytes = 0;
};

/// Groups the commands that have the same `getKey(command)`, costliest first.
template <typename GetKey>
std::vector<Group> groupCommands(const Profile &profile, GetKey getKey) {
  std::map<std::invoke_result_t<GetKey, const Profile::Command &>, Group> byKey;
  for (const Profile::Run &run : profile.runs)
    for (const Profile::Command &command : run.commands) {
      Group &group = byKey[getKey(command)];
      group.sample = &command;
      group.totalNs += command.endNs - command.beginNs;
      ++group.count;
      group.bytes += command.sizeBytes;
      if (command.kernel)
        group.operations += command.kernel->work()->operations();
    }
  std::vector<Group> groups;
  groups.reserve(byKey.size());
  for (const auto &[key, group] : byKey)
    groups.push_back(group);
  std::ranges::sort(groups, std::greater(), &Group::totalNs);
  return groups;
}

std::string formatMs(int64_t ns) { return formatFixed(ns / 1e6, 3); }

std::string formatShare(int64_t part, int64_t whole) {
  return formatFixed(whole ? 100.0 * part / whole : 0, 1) + "%";
}

/// Billions a second. Empty if either number is zero.
std::string formatRate(double amount, int64_t ns) {
  return amount > 0 && ns > 0 ? formatFixed(amount / ns, 2) : "";
}

std::string describeCostliest(const Profile &profile, int64_t totalNs) {
  constexpr size_t kMostRows = 25, kMostShapes = 6;
  std::vector<Group> groups = groupCommands(profile, [](auto &command) {
    return std::tuple(std::string_view(command.name), command.location,
                      command.layer);
  });
  std::vector<TableRow> rows = {{"  total ms", "share", "count", "each us",
                                 "GFLOP/s", "GB/s", "kind", "layer", "kernel",
                                 "source", "shapes"}};
  for (const Group &group :
       std::span(groups).first(std::min(groups.size(), kMostRows))) {
    const Profile::Command &command = *group.sample;
    int64_t ratedNs = profile.hasRate(command) ? group.totalNs : 0;
    rows.push_back(
        {formatMs(group.totalNs), formatShare(group.totalNs, totalNs),
         concat(group.count), formatFixed(group.totalNs / 1e3 / group.count, 1),
         formatRate(group.operations, ratedNs),
         formatRate(group.bytes, ratedNs), printable(profile.getKind(command)),
         printable(command.layer), printable(command.name),
         printable(command.location),
         command.kernel
             ? printable(profile.describeShapes(*command.kernel, kMostShapes))
             : ""});
  }
  return concat("Costliest dispatches (", rows.size() - 1, " of ",
                groups.size(), "):\n", formatTable(rows, "rrrrrrlllll"));
}

} // namespace

void Profile::print(std::FILE *stream) const {
  std::vector<Group> kinds =
      groupCommands(*this, [&](auto &command) { return getKind(command); });
  int64_t totalNs = 0;
  for (const Group &kind : kinds)
    totalNs += kind.totalNs;
  std::vector<std::string> shares;
  shares.reserve(kinds.size());
  for (const Group &kind : kinds)
    shares.push_back(concat(printable(getKind(*kind.sample)), " ",
                            formatShare(kind.totalNs, totalNs)));
  std::string text = describeCostliest(*this, totalNs);
  if (hasSizes)
    text += "The shapes are those of the largest sizes.\n";
  if (!shares.empty())
    text += concat("By kind: ", join(shares), "\n");

  std::vector<int64_t> busyNs(devices.size()), transferNs = busyNs;
  for (const Run &run : runs)
    (run.onTransferQueue ? transferNs : busyNs)[run.device] +=
        run.endNs - run.beginNs;
  for (size_t device = 0; device < devices.size(); ++device) {
    text +=
        concat(devices[device], ": busy ", formatShare(busyNs[device], endNs),
               " of ", formatMs(endNs), " ms");
    if (transferNs[device] > 0)
      text += concat(", and its transfer queue ",
                     formatShare(transferNs[device], endNs));
    text += "\n";
  }
  if (droppedRunCount > 0)
    text += concat("The trace is full, and leaves out the last ",
                   droppedRunCount, " runs of partitions.\n");
  std::fputs(text.c_str(), stream);
}

} // namespace weir::run
