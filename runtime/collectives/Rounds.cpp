#include "runtime/collectives/Rounds.h"

#include <algorithm>
#include <array>

namespace weir::collectives {
namespace {

using schema::CollectiveKind;
using schema::Range;
using Members = std::span<const int16_t>;

/// In a larger group, a message from every member to every other costs more
/// than a second round.
constexpr size_t kMaxOneRoundMembers = 16;

class Planner {
public:
  Planner(const schema::Collective &collective, const Mesh &mesh)
      : rounds(RoundCount), collective(collective), mesh(mesh),
        scatters(collective.kind() == CollectiveKind::ReduceScatter),
        pieceBytes(getPieceBytes(collective)) {}

  bool isLocal(uint32_t device) const {
    return mesh.processOfDevice[device] == mesh.process;
  }
  void permute(Members sources);
  void exchange(Members group);
  void combineAll(Members group);
  void reduce(Members group);
  void staggerTotals();

  std::vector<Round> rounds;

private:
  /// The rounds, in order. Only a reduction uses more than the first.
  enum : uint8_t { InProcess, ToOwner, FromOwner, FromLeader, RoundCount };

  /// The members of a group that are in one process.
  using Team = std::vector<uint32_t>;

  Range getPiece(const Range *range, uint64_t index) const {
    return {range->space(), range->index(),
            range->offset() + index * pieceBytes, pieceBytes};
  }
  void add(int round, Action action) {
    if (isLocal(action.device) ||
        std::ranges::any_of(action.operands, [&](const Operand &operand) {
          return isLocal(operand.device);
        }))
      rounds[round].push_back(std::move(action));
  }
  void copy(int round, uint32_t from, Range source, uint32_t to,
            Range destination) {
    add(round, {to, destination, {{from, source}}});
  }
  void reducePiece(std::span<const Team> teams, uint32_t owner, uint64_t piece);

  const schema::Collective &collective;
  const Mesh &mesh;
  bool scatters;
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
  std::vector<uint32_t> all, local;
  for (uint32_t member = 0; member < group.size(); ++member) {
    all.push_back(member);
    if (isLocal(group[member]))
      local.push_back(member);
  }
  for (uint32_t to : all)
    // Each receiver starts with a different peer, so that no peer serves all at
    // once.
    for (bool isAfter : {true, false})
      for (uint32_t from : isLocal(group[to]) ? all : local)
        if ((from > to) == isAfter)
          copy(InProcess, group[from],
               getPiece(collective.source(), gathers ? 0 : to), group[to],
               getPiece(collective.destination(), from));
}

void Planner::combineAll(Members group) {
  bool isOneRound =
      scatters || (mesh.isUniform && group.size() <= kMaxOneRoundMembers);
  const Range &total = *collective.destination();
  for (size_t to = 0; to < group.size(); ++to) {
    if (to > 0 && !isOneRound) {
      copy(FromOwner, group[0], total, group[to], total);
      continue;
    }
    Action sum{static_cast<uint32_t>(group[to]), total};
    for (size_t from = 0; from < group.size(); ++from)
      sum.operands.push_back({static_cast<uint32_t>(group[from]),
                              getPiece(collective.source(), scatters ? to : 0),
                              getPiece(collective.scratch(), from)});
    add(InProcess, std::move(sum));
  }
}

/// A hierarchical reduction of one piece. In each process a leader, which is
/// the piece's owner if that is there, sums the process's parts. The owner sums
/// the leaders' sums, and the total goes back the same way.
void Planner::reducePiece(std::span<const Team> teams, uint32_t owner,
                          uint64_t piece) {
  Range part = getPiece(collective.source(), piece);
  Range total = getPiece(collective.destination(), scatters ? 0 : piece);
  Range inbox = getPiece(collective.scratch(), 0);
  /// A device's running sum. `current` starts as the device's own part, and is
  /// `accumulator` after the first addition.
  struct Sum {
    uint32_t device;
    Range current, accumulator;
  };
  auto addTerm = [&](int round, Sum &sum, uint32_t from, Range term) {
    add(round, {sum.device,
                sum.accumulator,
                {{sum.device, sum.current}, {from, term, inbox}}});
    sum.current = sum.accumulator;
  };

  Sum own{owner, part, total};
  std::vector<Sum> others;
  for (const Team &team : teams) {
    size_t leader = std::ranges::find(team, owner) - team.begin();
    bool hasOwner = leader < team.size();
    if (!hasOwner) {
      leader = piece % team.size();
      others.push_back(
          {team[leader], part,
           scatters ? getPiece(collective.scratch(), 1 + piece) : total});
    }
    for (size_t step = 1; step < team.size(); ++step) {
      uint32_t member = team[(leader + step) % team.size()];
      addTerm(InProcess, hasOwner ? own : others.back(), member, part);
      if (!scatters)
        copy(hasOwner ? FromOwner : FromLeader, team[leader], total, member,
             total);
    }
  }
  for (const Sum &other : others) {
    addTerm(ToOwner, own, other.device, other.current);
    if (!scatters)
      copy(FromOwner, owner, total, other.device, total);
  }
  if (collective.group_size() == 1)
    copy(InProcess, owner, part, owner, total);
}

void Planner::reduce(Members group) {
  // Processes are numbered in the order of their devices.
  std::vector<Team> teams(mesh.processOfDevice.back() + 1);
  for (uint32_t device : group)
    teams[mesh.processOfDevice[device]].push_back(device);
  Team own = teams[mesh.process];
  std::erase(teams, Team());
  for (uint32_t piece = 0; piece < collective.pieces(); ++piece)
    reducePiece(isLocal(group[piece]) ? std::span(teams) : std::span(&own, 1),
                group[piece], piece);
}

/// As in `exchange`, each receiver starts with a different owner's total.
void Planner::staggerTotals() {
  Round staggered;
  for (bool isAfter : {true, false})
    for (const Action &action : rounds[FromOwner])
      if ((action.operands[0].device > action.device) == isAfter)
        staggered.push_back(action);
  rounds[FromOwner] = std::move(staggered);
}

} // namespace

std::string_view getName(CollectiveKind kind) {
  constexpr std::array kNames = {"all_reduce", "reduce_scatter", "all_gather",
                                 "all_to_all", "permute"};
  static_assert(kNames.size() == static_cast<size_t>(CollectiveKind::MAX) + 1);
  return kNames[static_cast<size_t>(kind)];
}

uint64_t getPieceBytes(const schema::Collective &collective) {
  bool permutes = collective.kind() == CollectiveKind::Permute;
  return std::max(collective.source()->size(),
                  collective.destination()->size()) /
         (permutes ? 1 : collective.pieces());
}

std::vector<Round> planRounds(const schema::Collective &collective,
                              std::span<const int16_t> devices,
                              const Mesh &mesh) {
  Planner planner(collective, mesh);
  if (collective.kind() == CollectiveKind::Permute) {
    planner.permute(devices);
    return std::move(planner.rounds);
  }
  for (size_t size = collective.group_size(); !devices.empty();
       devices = devices.subspan(size)) {
    Members group = devices.first(size);
    if (std::ranges::none_of(
            group, [&](uint32_t device) { return planner.isLocal(device); }))
      continue;
    if (collective.reduction() == schema::Reduction::None)
      planner.exchange(group);
    else if (collective.combines_all())
      planner.combineAll(group);
    else
      planner.reduce(group);
  }
  planner.staggerTotals();
  return std::move(planner.rounds);
}

} // namespace weir::collectives
