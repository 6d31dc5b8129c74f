// Strided copies, on every driver.

#include "runtime/hal/StridedCopy.h"
#include "runtime/hal/Random.h"
#include "tests/runtime/hal/HalTest.h"

namespace weir::hal {
namespace {

using Bytes = std::vector<uint8_t>;

/// Copies byte by byte, with the axes as they were given.
void copyByHand(const Bytes &source, int64_t from, Bytes &destination,
                int64_t to, int64_t runBytes,
                std::span<const StridedCopy::Axis> axes) {
  if (axes.empty()) {
    for (int64_t i = 0; i < runBytes; ++i)
      destination.at(to + i) = source.at(from + i);
    return;
  }
  auto [count, fromStride, toStride] = axes.back();
  for (int64_t i = 0; std::cmp_less(i, count); ++i)
    copyByHand(source, from + i * fromStride, destination, to + i * toStride,
               runBytes, axes.first(axes.size() - 1));
}

void check(const Bench &bench, const StridedCopy &first,
           const std::vector<StridedCopy::Axis> &axes) {
  StridedCopy copy = first;
  for (StridedCopy::Axis axis : axes)
    copy.addAxis(axis);
  Bytes source(copy.sourceEnd()), expected(copy.destinationEnd() + 3, 0xEE);
  for (size_t i = 0; i < source.size(); ++i)
    source[i] = i % 233;
  Bindings bindings = {upload(*bench.device, source),
                       upload(*bench.device, expected)};
  copyByHand(source, first.from, expected, first.to, first.runBytes, axes);
  bench.run(bench.record({copy.toCommand(0, 1)}), bindings);
  EXPECT_TRUE(download<uint8_t>(bindings[1]) == expected);
}

TEST_P(HalTest, CopiesStridedRunsOfAnySizeAndLeavesTheGaps) {
  Random random(1);
  for (int round = 0; round < 40; ++round) {
    SCOPED_TRACE(round);
    int64_t unit = 1 << round % 5;
    auto some = [&](int64_t limit) -> int64_t { return random.below(limit); };
    StridedCopy first{.runBytes = static_cast<uint64_t>(unit * (1 + some(3)))};
    first.from = unit * some(4);
    first.to = unit * some(4);
    std::vector<StridedCopy::Axis> axes;
    int64_t span = first.runBytes;
    for (int rank = 1 + round / 5 % 4; rank > 0; --rank) {
      int64_t count = 1 + some(6), from = unit * (some(40) - 10);
      span += unit * some(3);
      axes.push_back({static_cast<uint64_t>(count), from, span});
      first.from += (count - 1) * std::max<int64_t>(-from, 0);
      span *= count;
    }
    check(*this, first, axes);
  }
}

TEST_P(HalTest, CopiesStridedRunsOverManyWorkgroups) {
  check(*this, {1, 2, 7}, {{300, 11, 9}, {70, 4000, 2703}});
  check(*this, {16, 0, 100'000}, {{3, 100'016, 100'032}});
}

TEST_P(HalTest, RefusesAStridedCopyThatLeavesItsRanges) {
  Command command = StridedCopy{0, 0, 4, {{3, 8, 4}}}.toCommand(0, 1);
  --command.ranges[0].size;
  Command backwards = StridedCopy{8, 0, 4, {{3, -8, 4}}}.toCommand(0, 1);
  for (const Command &each : {command, backwards})
    EXPECT_THAT(device->record(nullptr, {&each, 1}),
                FailsWith(ErrorCode::InvalidArgument, "a strided copy"));
}

} // namespace
} // namespace weir::hal
