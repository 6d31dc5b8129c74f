// Plans are carried out here on plain arrays, with one byte for each element.

#include "runtime/collectives/Rounds.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace weir::collectives {
namespace {

using schema::CollectiveKind;
using schema::Range;
using schema::Space;
using Bytes = std::vector<uint8_t>;

constexpr uint64_t kPieceBytes = 3;

enum class Small : uint8_t { No, OnLikeDevices, OnUnlikeDevices };

class Simulation {
public:
  /// One group of all devices, in reverse order.
  Simulation(CollectiveKind kind, const std::vector<uint32_t> &processes,
             Small small = Small::No)
      : count(processes.size()), size(count * kPieceBytes),
        memory(count, Bytes(4 * size, 0xFF)), sent(count) {
    schema::CollectiveT collective;
    collective.kind = kind;
    if (kind <= CollectiveKind::ReduceScatter)
      collective.reduction = schema::Reduction::Add;
    collective.group_size = collective.pieces = count;
    collective.combines_all = small != Small::No;
    if (collective.combines_all && kind == CollectiveKind::AllReduce)
      collective.pieces = 1;
    collective.reason = "test";
    auto range = [](uint64_t offset, uint64_t bytes) {
      return std::make_unique<Range>(Space::Arena, 0, offset, bytes);
    };
    collective.source = range(0, size);
    collective.destination =
        range(size, kind == CollectiveKind::ReduceScatter ? kPieceBytes : size);
    collective.scratch = range(2 * size, size + kPieceBytes);
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(schema::Collective::Pack(builder, &collective));

    std::vector<int16_t> group(count);
    std::iota(group.rbegin(), group.rend(), 0);
    total.resize(size);
    for (size_t device = 0; device < count; ++device)
      for (size_t i = 0; i < size; ++i)
        total[i] += memory[device][i] = device * device + 7 * i;
    std::vector<std::vector<Round>> plans;
    for (uint32_t process = 0; process <= processes.back(); ++process)
      plans.push_back(planRounds(
          *flatbuffers::GetRoot<schema::Collective>(builder.GetBufferPointer()),
          group, {processes, process, small == Small::OnLikeDevices}));
    for (size_t round = 0; round < plans[0].size(); ++round) {
      actionsOfFirstProcess += plans[0][round].size();
      run(merge(plans, round, processes), processes);
    }
  }

  Bytes result(size_t device, uint64_t bytes) const {
    auto found = std::span(memory[device]).subspan(size, bytes);
    return {found.begin(), found.end()};
  }

  size_t count, size;
  std::vector<Bytes> memory;
  Bytes total;
  std::vector<uint64_t> sent;
  uint64_t sentBetweenProcesses = 0;
  size_t roundCount = 0, kernelCount = 0, actionsOfFirstProcess = 0;

private:
  /// Each device's actions, from its own process's plan. The other end of each
  /// message must find it in its plan, and in the same order.
  static Round merge(const std::vector<std::vector<Round>> &plans, size_t round,
                     const std::vector<uint32_t> &processes) {
    using Messages =
        std::map<std::pair<uint32_t, uint32_t>, std::vector<uint64_t>>;
    Round merged;
    Messages sent, received;
    for (uint32_t process = 0; process < plans.size(); ++process)
      for (const Action &action : plans[process][round]) {
        bool isOwn = processes[action.device] == process;
        if (isOwn)
          merged.push_back(action);
        for (const Operand &operand : action.operands)
          if (uint32_t from = processes[operand.device];
              isOwn != (from == process))
            (isOwn ? received : sent)[{from, action.device}].push_back(
                operand.device << 16U | operand.range.offset());
      }
    EXPECT_EQ(sent, received);
    return merged;
  }

  void run(const Round &round, const std::vector<uint32_t> &processes) {
    roundCount += !round.empty();
    std::vector<Bytes> before = memory;
    for (const auto &[device, destination, operands] : round) {
      kernelCount += operands.size() > 1;
      Bytes sum(destination.size());
      for (const auto &[from, range, inbox] : operands) {
        for (uint64_t i = 0; i < sum.size(); ++i)
          sum[i] +=
              (from == device ? memory : before)[from][range.offset() + i];
        sent[from] += from == device ? 0 : range.size();
        if (processes[from] != processes[device])
          sentBetweenProcesses += range.size();
      }
      std::ranges::copy(sum, &memory[device][destination.offset()]);
    }
    for (const Action &action : round)
      for (const auto &[from, range, inbox] : action.operands)
        if (from != action.device)
          EXPECT_EQ(memory[from][range.offset()], before[from][range.offset()])
              << "a device wrote what another was reading";
  }
};

using RoundsTest = testing::TestWithParam<std::vector<uint32_t>>;

TEST_P(RoundsTest, AllReduceGivesEveryDeviceTheSum) {
  Simulation done(CollectiveKind::AllReduce, GetParam());
  for (size_t device = 0; device < done.count; ++device)
    EXPECT_EQ(done.result(device, done.size), done.total);
}

TEST_P(RoundsTest, ReduceScatterGivesEachMemberItsPieceOfTheSum) {
  Simulation done(CollectiveKind::ReduceScatter, GetParam());
  for (size_t member = 0; member < done.count; ++member)
    EXPECT_THAT(done.result(done.count - 1 - member, kPieceBytes),
                testing::ElementsAreArray(&done.total[member * kPieceBytes],
                                          kPieceBytes));
}

TEST_P(RoundsTest, OnlyOneSumOfEachProcessLeavesItAndComesBack) {
  Simulation done(CollectiveKind::AllReduce, GetParam());
  EXPECT_EQ(done.sentBetweenProcesses,
            2 * done.size * std::ranges::max(GetParam()));
}

TEST_P(RoundsTest, AllToAllGivesEachMemberItsPieceOfEveryOther) {
  Simulation done(CollectiveKind::AllToAll, GetParam());
  for (size_t to = 0; to < done.count; ++to)
    for (size_t from = 0; from < done.count; ++from)
      EXPECT_EQ(done.result(done.count - 1 - to, done.size)[from * kPieceBytes],
                done.memory[done.count - 1 - from][to * kPieceBytes]);
}

TEST_P(RoundsTest, SmallAllReduceIsOneRoundWithOneKernelOnEachDevice) {
  if (GetParam().size() == 1)
    return;
  Simulation done(CollectiveKind::AllReduce, GetParam(), Small::OnLikeDevices);
  for (size_t device = 0; device < done.count; ++device)
    EXPECT_EQ(done.result(device, done.size), done.total);
  EXPECT_EQ(done.roundCount, 1U);
  EXPECT_EQ(done.kernelCount, done.count);
}

TEST_P(RoundsTest, UnlikeDevicesCopyTheSumThatOneOfThemMakes) {
  Simulation done(CollectiveKind::AllReduce, GetParam(),
                  Small::OnUnlikeDevices);
  for (size_t device = 0; device < done.count; ++device)
    EXPECT_EQ(done.result(device, done.size), done.total);
  EXPECT_LE(done.kernelCount, 1U);
}

TEST_P(RoundsTest, SmallReduceScatterIsOneRound) {
  Simulation done(CollectiveKind::ReduceScatter, GetParam(),
                  Small::OnUnlikeDevices);
  for (size_t member = 0; member < done.count; ++member)
    EXPECT_THAT(done.result(done.count - 1 - member, kPieceBytes),
                testing::ElementsAreArray(&done.total[member * kPieceBytes],
                                          kPieceBytes));
  EXPECT_EQ(done.roundCount, 1U);
}

INSTANTIATE_TEST_SUITE_P(Processes, RoundsTest,
                         testing::ValuesIn(std::vector<std::vector<uint32_t>>{
                             {0},
                             {0, 0},
                             {0, 1},
                             {0, 0, 0, 0, 0},
                             {0, 0, 0, 1, 1, 1},
                             {0, 1, 1, 1, 2, 2}}));

TEST(AllReduceTest, EachDeviceSendsUnderTwiceItsDataHoweverManyThereAre) {
  for (size_t count : {2, 8, 64}) {
    Simulation done(CollectiveKind::AllReduce, std::vector<uint32_t>(count));
    EXPECT_THAT(done.sent, testing::Each(2 * (done.size - kPieceBytes)));
  }
}

TEST(ScaleTest, ProcessPlansOnlyItsOwnShare) {
  std::vector<uint32_t> processes(128);
  std::iota(processes.begin(), processes.end(), 0);
  EXPECT_EQ(
      Simulation(CollectiveKind::AllReduce, processes).actionsOfFirstProcess,
      4 * 127U);
  EXPECT_EQ(
      Simulation(CollectiveKind::AllToAll, processes).actionsOfFirstProcess,
      2 * 127U + 1);
}

} // namespace
} // namespace weir::collectives
