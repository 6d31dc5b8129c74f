// Submissions, their order and their failure, on every driver.

#include "tests/runtime/hal/HalTest.h"

namespace weir::hal {
namespace {

using enum ErrorCode;

TEST_P(HalTest, StartsOnlyWhenEveryWaitIsMet) {
  Ref<Buffer> count = upload({0});
  TimePoint first = newPoint(), second = newPoint();
  TimePoint done =
      submit(*queue, {recordIncrement(1)}, {count}, {first, {}, second});
  reach(first);
  EXPECT_THAT(done.wait(std::chrono::milliseconds(5)),
              FailsWith(Timeout, "timed out"));
  EXPECT_THAT(download(count), ElementsAre(0));
  reach(second);
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(count), ElementsAre(1));
}

TEST_P(HalTest, ReadySubmissionDoesNotPassAWaitingOne) {
  Ref<Buffer> count = upload({0}), seen = upload({0});
  TimePoint gate = newPoint();
  submit(*queue, {recordIncrement(1)}, {count}, {gate});
  TimePoint done =
      submit(*queue, {Transfer{words(0, 1), words(1, 1)}}, {count, seen});
  reach(gate);
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(seen), ElementsAre(1));
}

TEST_P(HalTest, ReplaysCommandsForSeveralSubmissionsInFlight) {
  Ref<const CommandBuffer> commands = recordIncrement(100);
  TimePoint gate = newPoint(), done;
  Bindings buffers;
  for (int32_t i = 0; i < 8; ++i) {
    buffers.push_back(upload(Integers(100, i)));
    done = submit(*queue, {commands, commands}, {buffers.back()}, {gate});
  }
  reach(gate);
  must(done.wait(kTestTimeout));
  for (int32_t i = 0; i < 8; ++i)
    EXPECT_THAT(download(buffers[i]), Each(i + 2));
  EXPECT_EQ(queue->progress(), 16U);
}

TEST_P(HalTest, WarmSubmissionAllocatesNoDeviceMemory) {
  Ref<const CommandBuffer> commands = recordIncrement(1000);
  Ref<Buffer> counts = upload(Integers(1000));
  run(commands, {counts});
  uint64_t before = device->memoryUse().allocationCount;
  run(commands, {counts});
  EXPECT_EQ(device->memoryUse().allocationCount, before);
}

TEST_P(HalTest, HoldsBuffersUntilTheSignalAndNoLonger) {
  Ref<Buffer> target = upload({0, 0});
  TimePoint gate = newPoint();
  TimePoint done = submit(*queue, {record({copy(words(0, 2), words(1, 2))})},
                          {upload({1, 2}), target}, {gate});
  EXPECT_EQ(device->memoryUse().currentBytes, 16U);
  reach(gate);
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(target), ElementsAre(1, 2));
  EXPECT_EQ(device->memoryUse().currentBytes, 8U);
}

TEST_P(HalTest, FinishesPendingWorkAfterTheQueueIsDropped) {
  Ref<Buffer> count = upload({0});
  TimePoint gate = newPoint();
  TimePoint done = submit(*queue, {recordIncrement(1)}, {count}, {gate});
  queue.reset();
  reach(gate);
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(count), ElementsAre(1));
}

TEST_P(HalTest, CallbackMayDropTheLastReferenceToTheQueue) {
  TimePoint gate = newPoint(), dropped = newPoint();
  TimePoint done = submit(*queue, {}, {}, {gate});
  done.timeline->whenSettled(done.value, [this, dropped](const Status &) {
    queue.reset();
    reach(dropped);
  });
  reach(gate);
  EXPECT_TRUE(dropped.wait(kTestTimeout).ok());
}

TEST_P(HalTest, CallbacksMayChainSubmissionsWithoutRecursing) {
  constexpr uint64_t kLinks = 50'000;
  auto timeline = std::make_shared<Timeline>();
  for (uint64_t value = kLinks - 1; value > 0; --value)
    timeline->whenSettled(value, [&, value](const Status &) {
      must(queue->submit({.signal = {timeline, value + 1}}));
    });
  must(queue->submit({.signal = {timeline, 1}}));
  EXPECT_TRUE(timeline->wait(kLinks, kTestTimeout).ok());
}

TEST_P(HalTest, TakesSubmissionsFromManyThreads) {
  Ref<const CommandBuffer> commands = recordIncrement(50);
  Ref<Buffer> counts = upload(Integers(50));
  std::vector<std::thread> threads(4);
  for (std::thread &thread : threads)
    thread = std::thread([&] {
      for (int i = 0; i < 100; ++i)
        run(commands, {counts});
    });
  for (std::thread &thread : threads)
    thread.join();
  EXPECT_THAT(download(counts), Each(400));
}

TEST_P(HalTest, PassesDataBackAndForthBetweenDevices) {
  constexpr uint32_t kCount = 500;
  Bench other(GetParam());
  Ref<Buffer> here = upload(Integers(kCount));
  Ref<Buffer> there = other.upload(Integers(kCount));
  Transfer send{words(0, kCount), words(1, kCount)};
  std::vector<Step> ping = {recordIncrement(kCount), send};
  std::vector<Step> pong = {other.recordIncrement(kCount), send};
  TimePoint last;
  for (int round = 0; round < 100; ++round) {
    last = submit(*queue, ping, {here, there}, {last});
    last = submit(*other.queue, pong, {there, here}, {last});
  }
  must(last.wait(kTestTimeout));
  EXPECT_THAT(download(here), Each(200));
}

TEST_P(HalTest, TransferDoesNotWaitForItsDestinationsQueue) {
  Bench other(GetParam());
  Ref<Buffer> there = other.upload({0});
  Submission send = makeSubmission({Transfer{words(0, 1), words(1, 1)}},
                                   {upload({6}), there});
  TimePoint done =
      submit(*other.queue, {other.recordIncrement(1)}, {there}, {send.signal});
  must(queue->submit(send));
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(there), ElementsAre(7));
}

TEST_P(HalTest, FailureReachesAllThatWaitsWithItsFirstCause) {
  Bench other(GetParam());
  Ref<Buffer> count = other.upload({0});
  TimePoint gate = newPoint(), never = newPoint();
  TimePoint middle = submit(*queue, {}, {}, {never, gate});
  TimePoint last =
      submit(*other.queue, {other.recordIncrement(1)}, {count}, {middle});
  gate.timeline->fail(makeError(System, "first cause"));
  gate.timeline->fail(makeError(Internal, "second cause"));
  EXPECT_THAT(last.wait(kTestTimeout), FailsWith(System, "first cause"));
  EXPECT_THAT(download(count), ElementsAre(0));
}

TEST_P(HalTest, CancelledSubmissionMakesWayForTheNext) {
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Ref<Buffer> count = upload({0});
  TimePoint stuck = submit(*queue, {commands}, {count}, {newPoint()});
  TimePoint next = submit(*queue, {commands}, {count});
  stuck.timeline->fail(makeError(Cancelled, "no longer wanted"));
  must(next.wait(kTestTimeout));
  EXPECT_THAT(download(count), ElementsAre(1));
}

TEST_P(HalTest, RefusesBadBindingsAndSignalsNothing) {
  Ref<const CommandBuffer> commands = recordIncrement(2);
  auto expectRefusal = [&](Bindings bindings, const char *message) {
    Submission submission = makeSubmission({commands}, std::move(bindings));
    EXPECT_THAT(queue->submit(submission), FailsWith(InvalidArgument, message));
    EXPECT_FALSE(submission.signal.poll());
  };
  expectRefusal({}, "no buffer is bound to slot 0");
  expectRefusal({nullptr}, "no buffer is bound to slot 0");
  expectRefusal({upload({0})}, "8 bytes at offset 0 do not fit");
  expectRefusal({Bench(GetParam()).upload({0, 0})}, "another device");
}

TEST_P(HalTest, RefusesAnotherDevicesCommands) {
  Bench other(GetParam());
  EXPECT_THAT(
      queue->submit(
          makeSubmission({other.recordIncrement(1)}, {other.upload({0})})),
      FailsWith(InvalidArgument, "not recorded on this queue's device"));
}

TEST_P(HalTest, RefusesTransferOutsideItsBuffers) {
  EXPECT_THAT(queue->submit(makeSubmission({Transfer{words(0, 2), words(1, 2)}},
                                           {upload({0, 0}), upload({0})})),
              FailsWith(InvalidArgument, "step 0: slot 1: 8 bytes"));
}

TEST_P(HalTest, TimesEachDispatchCopyAndTransfer) {
  Submission submission = makeSubmission(
      {Transfer{words(0, 1), words(1, 1)},
       record({dispatch(0, {words(0, 1)}), dispatch(0, {words(1, 1)}),
               barrier(), copy(words(1, 1), words(2, 1))},
              {{"increment", {1, 1, 1}, 1}})},
      {upload({3}), upload({0}), upload({0})});
  submission.timings = std::make_shared<std::vector<Timing>>();
  int64_t startNs = nowNs();
  must(queue->submit(submission));
  must(submission.signal.wait(kTestTimeout));

  std::vector<std::pair<uint32_t, uint32_t>> timed;
  for (const Timing &timing : *submission.timings) {
    timed.emplace_back(timing.step, timing.command);
    EXPECT_TRUE(startNs <= timing.beginNs && timing.beginNs <= timing.endNs &&
                timing.endNs <= nowNs());
  }
  std::ranges::sort(timed);
  EXPECT_EQ(timed, decltype(timed)({{0, 0}, {1, 0}, {1, 1}, {1, 3}}));
  EXPECT_THAT(download(submission.bindings->at(2)), ElementsAre(4));
}

} // namespace
} // namespace weir::hal
