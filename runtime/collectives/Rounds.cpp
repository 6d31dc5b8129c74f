#include "runtime/collectives/Rounds.h"

#include <algorithm>
#include <array>

namespace weir::collectives {
namespace {

using schema::CollectiveKind;
using schema::Range;
using Members = std::span<const int16_t>;

class Planner {
public:
  Planner(const schema::Collective &collective,
          std::span<const uint32_t> processOfDevice)
      : collective(collective), processOfDevice(processOfDevice),
        rounds(RoundCount, Round(processOfDevice.size())),
        pieceBytes(std::max(collective.source()->size(),
                            collective.destination()->size()) /
                   collective.pieces()) {}

  void permute(Members sources);
  void exchange(Members group);
  void reduce(Members group);
  std::vector<Round> finish() &&;

private:
  /// The rounds, in order. Only a reduction uses more than the first.
  enum : uint8_t { InProcess, ToOwner, FromOwner, FromLeader, RoundCount };

  /// The members of a group that are in one process.
  using LocalGroup = std::vector<uint32_t>;

  Range getPiece(const Range *range, uint64_t index) const {
    return {range->space(), range->index(),
            range->offset() + index * pieceBytes, pieceBytes};
  }
  void copy(int round, uint32_t from, Range source, uint32_t to,
            Range destination) {
    rounds[round][to].push_back({from, source, destination});
  }
  std::vector<LocalGroup> groupByProcess(Members group) const;
  void reducePiece(std::span<const LocalGroup> localGroups, uint32_t owner,
                   uint64_t piece);

  const schema::Collective &collective;
  std::span<const uint32_t> processOfDevice;
  std::vector<Round> rounds;
  uint64_t pieceBytes;
};

void Planner::permute(Members sources) {
  for (uint32_t device = 0; device < sources.size(); ++device)
    if (sources[device] >= 0)
      copy(InProcess, sources[device], *collective.source(), device,
           *collective.destination());
}

void Planner::exchange(Members group) {
  bool gathers = collective.kind() == CollectiveKind::AllGather;
  for (size_t to = 0; to < group.size(); ++to)
    // Each receiver starts with a different peer, so that no peer serves all at
    // once.
    for (size_t step = 1; step <= group.size(); ++step) {
      size_t from = (to + step) % group.size();
      copy(InProcess, group[from],
           getPiece(collective.source(), gathers ? 0 : to), group[to],
           getPiece(collective.destination(), from));
    }
}

std::vector<Planner::LocalGroup> Planner::groupByProcess(Members group) const {
  std::vector<LocalGroup> localGroups;
  for (uint32_t device : group) {
    auto local = std::ranges::find(
        localGroups, processOfDevice[device],
        [&](const LocalGroup &each) { return processOfDevice[each.front()]; });
    (local == localGroups.end() ? localGroups.emplace_back() : *local)
        .push_back(device);
  }
  return localGroups;
}

/// A hierarchical reduction of one piece. In each process a leader, which is
/// the piece's owner if that is there, sums the process's parts. The owner sums
/// the leaders' sums, and the total goes back the same way.
void Planner::reducePiece(std::span<const LocalGroup> localGroups,
                          uint32_t owner, uint64_t piece) {
  bool scatters = collective.kind() == CollectiveKind::ReduceScatter;
  Range part = getPiece(collective.source(), piece);
  Range total = getPiece(collective.destination(), scatters ? 0 : piece);
  Range inbox = getPiece(collective.scratch(), 0);
  /// A device's running sum. `current` starts as the device's own part, and is
  /// `accumulator` after the first addition.
  struct Sum {
    uint32_t device;
    Range current, accumulator;
  };
  auto add = [&](int round, Sum &sum, uint32_t from, Range term) {
    copy(round, from, term, sum.device, inbox);
    rounds[round][sum.device].push_back(
        {sum.device, inbox, sum.accumulator, sum.current});
    sum.current = sum.accumulator;
  };

  Sum own{owner, part, total};
  std::vector<Sum> others;
  for (const LocalGroup &local : localGroups) {
    size_t leader = std::ranges::find(local, owner) - local.begin();
    bool hasOwner = leader < local.size();
    if (!hasOwner) {
      leader = piece % local.size();
      others.push_back(
          {local[leader], part,
           scatters ? getPiece(collective.scratch(), 1 + piece) : total});
    }
    for (size_t step = 1; step < local.size(); ++step) {
      uint32_t member = local[(leader + step) % local.size()];
      add(InProcess, hasOwner ? own : others.back(), member, part);
      if (!scatters)
        copy(hasOwner ? FromOwner : FromLeader, local[leader], total, member,
             total);
    }
  }
  for (const Sum &other : others) {
    add(ToOwner, own, other.device, other.current);
    if (!scatters)
      copy(FromOwner, owner, total, other.device, total);
  }
  if (localGroups.size() == 1 && localGroups[0].size() == 1)
    copy(InProcess, owner, part, owner, total);
}

void Planner::reduce(Members group) {
  std::vector<LocalGroup> localGroups = groupByProcess(group);
  for (uint32_t piece = 0; piece < collective.pieces(); ++piece)
    reducePiece(localGroups, group[piece], piece);
}

std::vector<Round> Planner::finish() && {
  std::erase_if(rounds, [](const Round &round) {
    return std::ranges::all_of(round, &std::vector<Action>::empty);
  });
  return std::move(rounds);
}

} // namespace

std::string_view getName(CollectiveKind kind) {
  constexpr std::array kNames = {"all_reduce", "reduce_scatter", "all_gather",
                                 "all_to_all", "permute"};
  static_assert(kNames.size() == static_cast<size_t>(CollectiveKind::MAX) + 1);
  return kNames[static_cast<size_t>(kind)];
}

std::vector<Round> planRounds(const schema::Collective &collective,
                              std::span<const int16_t> devices,
                              std::span<const uint32_t> processOfDevice) {
  Planner planner(collective, processOfDevice);
  size_t size = collective.group_size();
  if (collective.kind() == CollectiveKind::Permute)
    planner.permute(devices);
  else
    for (; !devices.empty(); devices = devices.subspan(size)) {
      if (collective.reduction() == schema::Reduction::None)
        planner.exchange(devices.first(size));
      else
        planner.reduce(devices.first(size));
    }
  return std::move(planner).finish();
}

} // namespace weir::collectives
