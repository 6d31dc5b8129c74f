// Buffers, executables and command buffers, on every driver.

#include "tests/runtime/hal/HalTest.h"

#include <algorithm>

namespace weir::hal {
namespace {

using Bytes = std::vector<uint8_t>;
using enum ErrorCode;

/// Calls `copyBytes(from, to, size)` with sizes 0 to 17 at offsets 0 to 7, and
/// checks that exactly those bytes go from `source` to `target`.
template <typename Function>
void checkSmallCopies(const Ref<Buffer> &source, const Ref<Buffer> &target,
                      Function copyBytes) {
  const Bytes original = download<uint8_t>(source);
  const Bytes blank(target->sizeBytes());
  for (uint64_t size = 0; size <= 17; ++size) {
    for (uint64_t from = 0; from <= 7; ++from) {
      for (uint64_t to = 0; to <= 7; ++to) {
        must(target->upload(0, std::as_bytes(std::span(blank))));
        copyBytes(from, to, size);
        Bytes expected = blank;
        std::copy_n(&original[from], size, &expected[to]);
        ASSERT_EQ(download<uint8_t>(target), expected)
            << size << " bytes from " << from << " to " << to;
      }
    }
  }
}

Ref<Buffer> smallSource(Device &device) {
  return upload(device, countingFrom<uint8_t>(1, 32));
}

TEST_P(HalTest, UploadsAndDownloadsSmallUnalignedRanges) {
  Ref<Buffer> source = smallSource(*device),
              target = must(device->allocate(32));
  checkSmallCopies(source, target, [&](uint64_t from, uint64_t to, uint64_t n) {
    std::vector<std::byte> host(n);
    must(source->download(from, host));
    must(target->upload(to, host));
  });
}

TEST_P(HalTest, CopiesSmallUnalignedRanges) {
  Ref<Buffer> source = smallSource(*device),
              target = must(device->allocate(32));
  checkSmallCopies(source, target, [&](uint64_t from, uint64_t to, uint64_t n) {
    run(record({copy({0, from, n}, {1, to, n})}), {source, target});
  });
}

TEST_P(HalTest, TransfersSmallUnalignedRanges) {
  Ref<Buffer> source = smallSource(*device);
  Ref<Buffer> target = must(open(GetParam().deviceName)->allocate(32));
  checkSmallCopies(source, target, [&](uint64_t from, uint64_t to, uint64_t n) {
    must(transfer(*source, from, *target, to, n));
  });
}

TEST_P(HalTest, CopiesLargeRangeWithRaggedEnd) {
  constexpr size_t kCount = 1'500'001;
  Integers values = countingFrom(1, kCount);
  Ref<Buffer> target = upload(Integers(kCount + 2));
  run(record({copy(words(0, kCount), words(1, kCount, 1))}),
      {upload(values), target});
  values.insert(values.begin(), 0);
  values.push_back(0);
  EXPECT_TRUE(download(target) == values);
}

TEST_P(HalTest, AllowsEmptyBuffers) {
  Ref<Buffer> empty = must(device->allocate(0));
  run(record({copy({0, 0, 0}, {1, 0, 0})}), {empty, upload({1})});
  EXPECT_TRUE(download(empty).empty());
}

TEST_P(HalTest, RefusesHostAccessOutsideTheBuffer) {
  Ref<Buffer> buffer = must(device->allocate(8));
  std::vector<std::byte> host(4);
  EXPECT_THAT(buffer->upload(5, host),
              FailsWith(InvalidArgument,
                        "4 bytes at offset 5 do not fit in a buffer of 8"));
  EXPECT_THAT(buffer->download(UINT64_MAX - 1, host),
              FailsWith(InvalidArgument, "do not fit"));
}

TEST_P(HalTest, RefusesTransferOntoItself) {
  Ref<Buffer> buffer = must(device->allocate(8));
  EXPECT_THAT(transfer(*buffer, 0, *buffer, 3, 4),
              FailsWith(InvalidArgument, "overlap"));
}

TEST_P(HalTest, CountsCurrentAndPeakMemory) {
  Ref<Buffer> kept = must(device->allocate(100));
  must(device->allocate(1000));
  EXPECT_EQ(device->memoryUse().currentBytes, 100U);
  EXPECT_EQ(device->memoryUse().peakBytes, 1100U);
}

TEST_P(HalTest, RefusesToAllocatePastTheLimit) {
  Ref<Device> capped = open(concat(GetParam().deviceName, ":memory=1K"));
  Ref<Buffer> first = must(capped->allocate(1000));
  EXPECT_THAT(capped->allocate(25),
              FailsWith(OutOfMemory,
                        "25 bytes: 1000 are in use, and its limit is 1024"));
  first.reset();
  EXPECT_TRUE(capped->allocate(1024).ok());
}

TEST_P(HalTest, RefusesAbsurdAllocation) {
  EXPECT_THAT(device->allocate(UINT64_MAX), FailsWith(OutOfMemory, "limit"));
  EXPECT_EQ(device->memoryUse().peakBytes, 0U);
}

TEST_P(HalTest, BufferOutlivesOtherReferencesToItsDevice) {
  Ref<Buffer> buffer = upload({4, 5});
  queue.reset();
  device.reset();
  EXPECT_THAT(download(buffer), ElementsAre(4, 5));
}

TEST_P(HalTest, RefusesDamagedImage) {
  EXPECT_THAT(device->load(io::asBytes("not code"), {}, {{"add"}}),
              FailsWith(Damaged, "cannot load"));
}

TEST_P(HalTest, RefusesMissingKernel) {
  EXPECT_THAT(tryToLoad({{"subtract"}}),
              FailsWith(Damaged, "no kernel 'subtract'"));
}

TEST_P(HalTest, RefusesHugeGrid) {
  EXPECT_THAT(device->load(image->bytes(), {}, {{"add", {65536, 65536, 2}}}),
              FailsWith(InvalidArgument, "65536x65536x2 workgroups"));
}

TEST_P(HalTest, RefusesMalformedCommands) {
  Ref<const Executable> executable = load({{"add", {1, 1, 1}, 3}});
  auto recordOne = [&](const Command &command) {
    return device->record(executable, std::array{barrier(), command});
  };
  EXPECT_THAT(recordOne(dispatch(1, {})),
              FailsWith(InvalidArgument, "command 1: found kernel 1"));
  EXPECT_THAT(recordOne(dispatch(0, {words(0, 1)})),
              FailsWith(InvalidArgument, "found 1 ranges, expected 3"));
  EXPECT_THAT(recordOne(copy(words(0, 1), words(1, 2))),
              FailsWith(InvalidArgument, "4 bytes and a destination of 8"));
  EXPECT_THAT(recordOne(copy(words(0, 2), words(0, 2, 1))),
              FailsWith(InvalidArgument, "overlap"));
  EXPECT_THAT(recordOne(copy({0, UINT64_MAX, 2}, {1, 0, 2})),
              FailsWith(InvalidArgument, "fit no buffer"));
}

TEST_P(HalTest, RefusesAnotherDevicesExecutable) {
  EXPECT_THAT(open(GetParam().deviceName)->record(load({}), {}),
              FailsWith(InvalidArgument, "another device's executable"));
}

TEST_P(HalTest, BindsRangesAtTheirOffsets) {
  Ref<Buffer> all = upload({1, 2, 10, 20, 0, 0, 0});
  run(record({dispatch(0, {words(0, 2), words(0, 2, 2), words(0, 2, 4)})},
             {{"add", {2, 1, 1}, 3}}),
      {all});
  EXPECT_THAT(download(all), ElementsAre(1, 2, 10, 20, 11, 22, 0));
}

TEST_P(HalTest, RunsEachWorkgroupExactlyOnce) {
  for (uint32_t count : {0, 1, 2, 3, 7, 33, 64, 1000, 100'003}) {
    Ref<Buffer> counts = upload(Integers(count));
    run(recordIncrement(count), {counts});
    EXPECT_TRUE(download(counts) == Integers(count, 1)) << count;
  }
}

TEST_P(HalTest, RunsEveryCommandBetweenTwoBarriers) {
  std::vector<Kernel> kernels;
  std::vector<Command> commands;
  uint32_t total = 0;
  for (uint32_t count : {5, 0, 1, 300, 1, 1, 64}) {
    commands.push_back(dispatch(kernels.size(), {words(0, count, total)}));
    kernels.push_back({"increment", {count, 1, 1}, 1});
    total += count;
  }
  Ref<Buffer> counts = upload(Integers(total));
  run(record(commands, kernels), {counts});
  EXPECT_THAT(download(counts), Each(1));
}

TEST_P(HalTest, BarrierShowsEachWaveToTheNext) {
  // Rotating by half makes every workgroup read what a distant one wrote.
  constexpr uint32_t kCount = 128, kHalf = kCount / 2, kRounds = 500;
  std::vector<Command> commands;
  for (uint32_t round = 0; round < kRounds; ++round) {
    uint32_t from = round % 2, to = 1 - from;
    for (uint32_t first : {0U, kHalf})
      commands.push_back(
          dispatch(0, {words(from, kHalf, first), words(2, kHalf),
                       words(to, kHalf, kHalf - first)}));
    commands.push_back(barrier());
  }
  Ref<Buffer> values = upload(countingFrom(0, kCount));
  run(record(commands, {{"add", {kHalf, 1, 1}, 3}}),
      {values, upload(Integers(kCount)), upload(Integers(kHalf, 1))});
  EXPECT_EQ(download(values), countingFrom<int32_t>(kRounds, kCount));
}

TEST_P(HalTest, GivesEachRunningWorkgroupItsOwnScratch) {
  constexpr uint32_t kCount = 4000;
  Ref<Buffer> sums = upload(Integers(kCount));
  run(record({dispatch(0, {words(0, kCount)})},
             {{"sumInScratch", {kCount, 1, 1}, 1, 1024}}),
      {sums});
  Integers expected = countingFrom(0, kCount);
  for (int32_t &value : expected)
    value *= 256;
  EXPECT_TRUE(download(sums) == expected);
}

Command guard(uint32_t slot, uint64_t offset) {
  return {Command::Kind::Guard, 0, {{slot, offset, 1}}};
}

TEST_P(HalTest, GuardSkipsCommandsUpToTheNextGuard) {
  if (!device->hasGuards())
    GTEST_SKIP() << "the device has no guards";
  auto increment = [](uint64_t at) { return dispatch(0, {words(0, 1, at)}); };
  auto commands =
      record({increment(0), increment(4), guard(1, 1), increment(1), barrier(),
              increment(1), copy(words(0, 1), words(0, 1, 3)), guard(1, 0),
              guard(1, 2), increment(2), guard(1, 3)},
             {{"increment", {1, 1, 1}, 1}});
  // Each run has other buffers, which live to the end.
  Bindings kept;
  auto runWith = [&](int32_t flags) {
    kept.insert(kept.begin(), {upload({0, 0, 0, 0, 0}), upload({flags})});
    run(commands, {kept[0], kept[1]});
    return download(kept[0]);
  };
  EXPECT_THAT(runWith(0x00008000), ElementsAre(1, 2, 0, 1, 1));
  EXPECT_THAT(runWith(0x7F0000FF), ElementsAre(1, 0, 0, 0, 1));
  EXPECT_THAT(runWith(0x00010000), ElementsAre(1, 0, 1, 0, 1));
  EXPECT_THAT(runWith(0x00020100), ElementsAre(1, 2, 1, 1, 1));
}

TEST_P(HalTest, GuardReadsItsByteOnceAndAfterAllEarlierCommands) {
  if (!device->hasGuards())
    GTEST_SKIP() << "the device has no guards";
  // The counter's low byte is zero after the third step.
  std::vector<Command> commands;
  for (int step = 0; step < 6; ++step)
    commands.insert(commands.end(), {guard(0, 0), dispatch(0, {words(0, 1)}),
                                     barrier(), dispatch(0, {words(0, 1, 1)})});
  Ref<Buffer> counters = upload({253, 0});
  run(record(commands, {{"increment", {1, 1, 1}, 1}}), {counters});
  EXPECT_THAT(download(counters), ElementsAre(256, 3));
}

TEST_P(HalTest, RefusesAGuardThatIsNotOneByte) {
  if (!device->hasGuards())
    GTEST_SKIP() << "the device has no guards";
  Command wide{Command::Kind::Guard, 0, {words(0, 1)}};
  EXPECT_THAT(device->record(nullptr, {&wide, 1}),
              FailsWith(ErrorCode::InvalidArgument, "has 4 bytes, expected 1"));
}

} // namespace
} // namespace weir::hal
