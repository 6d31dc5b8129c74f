#include "runtime/collectives/Reshard.h"

#include <algorithm>

namespace weir::collectives {
namespace {

constexpr uint32_t kNone = UINT32_MAX;

class Planner {
public:
  Planner(const io::TensorType &type, const Sharding &from,
          std::span<hal::Device *const> sources, const Sharding &to,
          uint32_t firstTarget, std::span<hal::Device *const> devices);

  Result<Reshard> run();

  bool isReplayed = true;

private:
  struct Target {
    /// The copies that read their sources in place.
    std::vector<hal::Command> gathers;
    /// The scratch that each box passes through in turn.
    uint32_t scratchSlot = kNone;
  };
  /// What the source that is being planned sends.
  struct Pack {
    uint32_t source;
    /// The source's index among `devices`, if it has one.
    uint32_t device;
    uint32_t scratchSlot = kNone;
    std::vector<hal::Command> commands;
    uint64_t sizeBytes = 0;
  };

  uint32_t findDevice(uint32_t source) const;
  uint32_t chooseSource(uint32_t tile, uint32_t target) const;
  void growScratch(uint32_t &slot, uint32_t device, uint64_t sizeBytes);
  Status planSource(uint32_t source);
  Status planBox(Pack &pack, uint32_t target, hal::StridedCopy box);
  Status record(Reshard::Work &work, std::span<const hal::Command> commands);

  const io::TensorType &type;
  const Sharding &from, &to;
  std::span<hal::Device *const> sources, devices;
  uint32_t firstTarget;

  /// For each source tile, the sources that have it, in rising order.
  std::vector<std::vector<uint32_t>> holders;
  std::vector<uint32_t> allTargets, localTargets;
  std::vector<Target> targets;
  /// For each target tile, the source that last packed for it, and where.
  std::vector<std::pair<uint32_t, uint64_t>> packed;
  Reshard result;
};

Planner::Planner(const io::TensorType &type, const Sharding &from,
                 std::span<hal::Device *const> sources, const Sharding &to,
                 uint32_t firstTarget, std::span<hal::Device *const> devices)
    : type(type), from(from), to(to), sources(sources), devices(devices),
      firstTarget(firstTarget), holders(sources.size()),
      targets(to.tileOf.size()), packed(targets.size(), {kNone, 0}) {
  for (uint32_t source = 0; source < sources.size(); ++source)
    holders[from.tileOf[source]].push_back(source);
  for (uint32_t target = 0; target < targets.size(); ++target) {
    result.fills.push_back({firstTarget + target});
    allTargets.push_back(target);
    if (!devices[firstTarget + target]->isRemote())
      localTargets.push_back(target);
  }
}

uint32_t Planner::findDevice(uint32_t source) const {
  if (sources.size() == 1)
    source = std::ranges::find(devices, sources[0]) - devices.begin();
  return source < devices.size() &&
                 devices[source] == sources[sources.size() == 1 ? 0 : source]
             ? source
             : kNone;
}

/// The holder on the target's own device or the next one after it, unless only
/// the one before is in the target's process. All processes choose alike.
uint32_t Planner::chooseSource(uint32_t tile, uint32_t target) const {
  const std::vector<uint32_t> &list = holders[tile];
  uint32_t device = firstTarget + target;
  size_t place = std::ranges::lower_bound(list, device) - list.begin();
  uint32_t next = list[place % list.size()];
  uint32_t previous = list[(place + list.size() - 1) % list.size()];
  auto isNear = [&](uint32_t source) {
    return sources[source]->info().remoteProcess ==
           devices[device]->info().remoteProcess;
  };
  return !isNear(next) && isNear(previous) ? previous : next;
}

void Planner::growScratch(uint32_t &slot, uint32_t device, uint64_t sizeBytes) {
  uint32_t firstSlot = sources.size() + targets.size();
  if (slot == kNone) {
    slot = firstSlot + result.scratch.size();
    result.scratch.push_back({device, 0});
  }
  uint64_t &size = result.scratch[slot - firstSlot].sizeBytes;
  size = std::max(size, sizeBytes);
}

Status Planner::record(Reshard::Work &work,
                       std::span<const hal::Command> commands) {
  size_t count = isReplayed ? commands.size() : 1;
  for (; !commands.empty(); commands = commands.subspan(count)) {
    WEIR_ASSIGN(auto recorded,
                devices[work.device]->record(nullptr, commands.first(count)));
    work.steps.emplace_back(std::move(recorded));
  }
  return {};
}

Status Planner::planBox(Pack &pack, uint32_t target, hal::StridedCopy box) {
  Reshard::Work &fill = result.fills[target];
  hal::Device &reader = *devices[fill.device], &holder = *sources[pack.source];
  uint32_t sourceSlot = pack.source, targetSlot = sources.size() + target;
  if (!box.axes.empty() && (&reader == &holder || reader.canRead(holder))) {
    targets[target].gathers.push_back(box.toCommand(sourceSlot, targetSlot));
    targets[target].gathers.back().readsPeers = true;
    return {};
  }

  if (pack.device != kNone && !box.packTo(0).axes.empty()) {
    // Targets with the same tile share what was packed for the first of them.
    auto &[packer, offset] = packed[to.tileOf[target]];
    if (std::exchange(packer, pack.source) != pack.source) {
      constexpr uint64_t kAlignment = Reshard::kAlignment;
      offset = (pack.sizeBytes + kAlignment - 1) / kAlignment * kAlignment;
      pack.sizeBytes = offset + box.sizeBytes();
      growScratch(pack.scratchSlot, pack.device, pack.sizeBytes);
      pack.commands.push_back(
          box.packTo(offset).toCommand(sourceSlot, pack.scratchSlot));
    }
    fill.waits.push_back(result.packs.size());
    sourceSlot = pack.scratchSlot;
    box = box.unpackFrom(offset);
  }

  hal::Range sent{sourceSlot, box.from, box.sourceEnd() - box.from};
  if (box.axes.empty()) {
    fill.steps.emplace_back(
        hal::Transfer{sent, {targetSlot, box.to, sent.size}});
    return {};
  }
  uint32_t &scratchSlot = targets[target].scratchSlot;
  growScratch(scratchSlot, fill.device, sent.size);
  fill.steps.emplace_back(hal::Transfer{sent, {scratchSlot, 0, sent.size}});
  if (reader.isRemote())
    return {};
  box.from = 0;
  hal::Command unpack = box.toCommand(scratchSlot, targetSlot);
  return record(fill, {&unpack, 1});
}

Status Planner::planSource(uint32_t source) {
  Pack pack{source, findDevice(source)};
  uint32_t tile = from.tileOf[source];
  for (uint32_t target :
       sources[source]->isRemote() ? localTargets : allTargets) {
    if (chooseSource(tile, target) != source)
      continue;
    hal::StridedCopy box =
        findOverlap(type, {from, tile}, {to, to.tileOf[target]});
    if (box.runBytes > 0)
      WEIR_TRY(planBox(pack, target, std::move(box)));
  }
  if (pack.commands.empty())
    return {};
  result.packs.push_back({pack.device});
  if (sources[source]->isRemote())
    return {};
  return record(result.packs.back(), pack.commands);
}

Result<Reshard> Planner::run() {
  // Both ends of a target's transfers have them in the order of their sources.
  for (uint32_t source = 0; source < sources.size(); ++source)
    WEIR_TRY(planSource(source));
  for (uint32_t target : localTargets)
    if (!targets[target].gathers.empty())
      WEIR_TRY(record(result.fills[target], targets[target].gathers));
  return std::move(result);
}

} // namespace

Result<Reshard> Reshard::plan(const io::TensorType &type, const Sharding &from,
                              std::span<hal::Device *const> sources,
                              const Sharding &to, uint32_t firstTarget,
                              std::span<hal::Device *const> devices,
                              bool isReplayed) {
  Planner planner(type, from, sources, to, firstTarget, devices);
  planner.isReplayed = isReplayed;
  return planner.run();
}

} // namespace weir::collectives
