// Plans are carried out here on plain arrays, with one byte for each element.

#include "runtime/collectives/Rounds.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

namespace weir::collectives {
namespace {

using schema::CollectiveKind;
using schema::Range;
using schema::Space;
using Bytes = std::vector<uint8_t>;

constexpr uint64_t kPieceBytes = 3;

class Simulation {
public:
  /// One group of all devices, in reverse order.
  Simulation(CollectiveKind kind, const std::vector<uint32_t> &processes)
      : count(processes.size()), size(count * kPieceBytes),
        memory(count, Bytes(4 * size, 0xFF)), sent(count) {
    schema::CollectiveT collective;
    collective.kind = kind;
    collective.reduction = schema::Reduction::Add;
    collective.group_size = collective.pieces = count;
    collective.reason = "test";
    auto range = [](uint64_t offset, uint64_t bytes) {
      return std::make_unique<Range>(Space::Arena, 0, offset, bytes);
    };
    collective.source = range(0, size);
    collective.destination =
        range(size, kind == CollectiveKind::AllReduce ? size : kPieceBytes);
    collective.scratch = range(2 * size, size + kPieceBytes);
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(schema::Collective::Pack(builder, &collective));

    std::vector<int16_t> group(count);
    std::iota(group.rbegin(), group.rend(), 0);
    total.resize(size);
    for (size_t device = 0; device < count; ++device)
      for (size_t i = 0; i < size; ++i)
        total[i] += memory[device][i] = device * device + 7 * i;
    for (const Round &round :
         planRounds(*flatbuffers::GetRoot<schema::Collective>(
                        builder.GetBufferPointer()),
                    group, processes))
      run(round, processes);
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

private:
  void run(const Round &round, const std::vector<uint32_t> &processes) {
    std::vector<Bytes> before = memory;
    for (size_t device = 0; device < count; ++device)
      for (const Action &action : round[device]) {
        const Bytes &source =
            (action.device == device ? memory : before)[action.device];
        for (uint64_t i = 0; i < kPieceBytes; ++i)
          memory[device][action.destination.offset() + i] =
              source[action.source.offset() + i] +
              (action.operand ? source[action.operand->offset() + i] : 0);
        sent[action.device] += action.device == device ? 0 : kPieceBytes;
        if (processes[action.device] != processes[device])
          sentBetweenProcesses += kPieceBytes;
      }
    for (size_t device = 0; device < count; ++device)
      for (const Action &action : round[device])
        if (uint64_t at = action.source.offset(); action.device != device)
          EXPECT_EQ(memory[action.device][at], before[action.device][at])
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

} // namespace
} // namespace weir::collectives
