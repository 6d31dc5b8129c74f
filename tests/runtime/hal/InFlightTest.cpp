// Running ahead of a device: gates, staged copies, and collectives that start
// on all ranks or on none.

#include "tests/runtime/hal/FakeGpu.h"
#include "tests/runtime/hal/HalTest.h"

namespace weir::hal {
namespace {

using enum ErrorCode;
using enum Collective::Kind;

struct Rank {
  explicit Rank(const char *name, bool withGates = true)
      : gpu(std::make_shared<fake::Gpu>(name, withGates)) {}

  Ref<fake::Gpu> gpu;
  Ref<Queue> compute = must(Queue::create(gpu));
  Ref<Queue> transfer = must(Queue::create(gpu, 1, QueueKind::Transfer));
  Ref<const CommandBuffer> increment = must(gpu->record(nullptr, {}));
  Ref<Buffer> count = upload(*gpu, {0});
};

class InFlightTest : public ::testing::Test {
protected:
  ~InFlightTest() override { reach(release); }

  static Transfer word(uint32_t from, uint32_t to) {
    return {words(from, 1), words(to, 1)};
  }

  /// Submits a collective between two increments.
  TimePoint arrive(Queue &queue, uint32_t rank, const Ref<Quorum> &quorum,
                   const std::vector<TimePoint> &waits = {},
                   Collective::Kind kind = AllReduce) {
    Rank &member = rank == 0 ? one : other;
    Collective collective{.clique = pair, .kind = kind, .rank = rank};
    Submission submission = makeSubmission(
        {member.increment, std::make_shared<Collective>(collective),
         member.increment},
        {&queue == member.compute.get() ? member.count
                                        : upload(*member.gpu, {0})});
    submission.waits = waits;
    submission.quorum = quorum;
    must(queue.submit(submission));
    return submission.signal;
  }

  /// Has both ranks reach a collective, the first of them after `waits`.
  std::array<TimePoint, 2> meet(const std::vector<TimePoint> &waits = {}) {
    auto quorum = std::make_shared<Quorum>(2, latest);
    latest = quorum->launched();
    return {arrive(*one.compute, 0, quorum, waits),
            arrive(*other.compute, 1, quorum)};
  }

  Ref<fake::Pair> pair = std::make_shared<fake::Pair>();
  Ref<Device> cpu = open("cpu");
  Rank one{"one"}, other{"other"};
  TimePoint release = newPoint(), latest;
};

TEST_F(InFlightTest, LaunchesBehindAGateBeforeAnotherDriverHasRun) {
  Ref<Buffer> mailbox = must(one.gpu->allocateStaging(4));
  one.gpu->compute.hold(release);
  TimePoint sent =
      submit(*one.compute, {one.increment, word(0, 1)}, {one.count, mailbox});
  TimePoint done = submit(*other.compute, {word(1, 0), other.increment},
                          {other.count, mailbox}, {sent});
  must(other.gpu->compute.launches.wait(1, kTestTimeout));
  EXPECT_FALSE(done.poll());
  reach(release);
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(other.count), ElementsAre(2));
}

TEST_F(InFlightTest, SubmissionWithoutStepsLaunchesNothingButKeepsItsOrder) {
  Ref<Buffer> mailbox = must(one.gpu->allocateStaging(4));
  one.gpu->compute.hold(release);
  TimePoint sent =
      submit(*one.compute, {one.increment, word(0, 1)}, {one.count, mailbox});
  TimePoint relayed = submit(*other.transfer, {}, {}, {sent});
  submit(*other.compute, {}, {}, {relayed});
  TimePoint done = submit(*other.compute, {word(1, 0), other.increment},
                          {other.count, mailbox});
  must(other.gpu->compute.launches.wait(1, kTestTimeout));
  reach(release);
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(other.count), ElementsAre(2));
  EXPECT_EQ(other.gpu->transfer.fenceCount + other.gpu->compute.fenceCount, 1);
}

TEST_F(InFlightTest, CopyOutDoesNotHoldUpLaterWorkWhichMayOverwriteItsSource) {
  one.gpu->compute.hold(release);
  TimePoint sent = submit(*one.compute, {one.increment, word(0, 1)},
                          {one.count, other.count});
  TimePoint later = submit(*one.compute, {one.increment}, {one.count});
  // The later point also stands for the copy.
  TimePoint done =
      submit(*other.compute, {other.increment}, {other.count}, {later});
  must(one.gpu->compute.launches.wait(2, kTestTimeout));
  reach(release);
  must(done.wait(kTestTimeout));
  EXPECT_TRUE(sent.poll());
  EXPECT_THAT(download(one.count), ElementsAre(2));
  EXPECT_THAT(download(other.count), ElementsAre(2));
}

TEST_F(InFlightTest, CopyInSeesAnEarlierCopyOut) {
  for (bool withGates : {false, true}) {
    Rank rank("rank", withGates);
    Bindings buffers = {rank.count, upload(*cpu, {0}), upload(*rank.gpu, {0})};
    submit(*rank.compute, {rank.increment, word(0, 1)}, buffers);
    submit(*rank.compute, {word(1, 0), rank.increment}, buffers);
    must(submit(*rank.compute, {word(0, 1), word(1, 2)}, buffers)
             .wait(kTestTimeout));
    EXPECT_THAT(download(buffers[2]), ElementsAre(2));
  }
}

TEST_F(InFlightTest, StagingIsReusedOnlyOnceItsCopyHasEnded) {
  constexpr int32_t kCount = 700'001; // Two fit the ring, with a gap.
  one.gpu->compute.hold(release);
  Bindings copies;
  TimePoint done;
  for (int32_t i = 0; i < 7; ++i) {
    copies.push_back(upload(*one.gpu, Integers(kCount)));
    done =
        submit(*one.compute,
               {Transfer{words(1, kCount), words(2, kCount)}, one.increment},
               {one.count, upload(*cpu, Integers(kCount, i)), copies.back()});
  }
  must(one.gpu->compute.launches.wait(2, kTestTimeout));
  reach(release);
  must(done.wait(kTestTimeout));
  for (int32_t i = 0; i < 7; ++i)
    EXPECT_TRUE(download(copies[i]) == Integers(kCount, i)) << i;
}

TEST_F(InFlightTest, FaultBehindAGateFailsTheWaiter) {
  one.gpu->compute.fault = makeError(Internal, "lost");
  one.gpu->compute.hold(release);
  TimePoint made = submit(*one.compute, {one.increment}, {one.count});
  TimePoint done =
      submit(*other.compute, {other.increment}, {other.count}, {made});
  must(other.gpu->compute.launches.wait(1, kTestTimeout));
  reach(release);
  EXPECT_THAT(done.wait(kTestTimeout), FailsWith(Internal, "'one': lost"));
}

TEST_F(InFlightTest, CollectivesAreQueuedWhileTheDevicesAreHeld) {
  one.gpu->compute.hold(release);
  std::array<TimePoint, 2> ends;
  for (int i = 0; i < 5; ++i)
    ends = meet();
  for (Rank *rank : {&one, &other})
    must(rank->gpu->compute.launches.wait(10, kTestTimeout));
  reach(release);
  for (const TimePoint &end : ends)
    must(end.wait(kTestTimeout));
  EXPECT_THAT(download(other.count), ElementsAre(10));
}

TEST_F(InFlightTest, NoRankStartsIfOneCannot) {
  std::array<TimePoint, 2> ends = meet({release});
  release.settle(makeError(Cancelled, "no input"));
  for (const TimePoint &end : ends)
    EXPECT_THAT(end.wait(kTestTimeout), FailsWith(Cancelled, "no input"));
  EXPECT_THAT(pair->started, Each(testing::IsEmpty()));
  for (const TimePoint &end : meet())
    must(end.wait(kTestTimeout));
}

TEST_F(InFlightTest, RankWhoseLaunchFailsStillDoesItsPart) {
  one.gpu->compute.launchError = makeError(Internal, "refused");
  std::array<TimePoint, 2> ends = meet();
  EXPECT_THAT(ends[0].wait(kTestTimeout), FailsWith(Internal, "refused"));
  must(ends[1].wait(kTestTimeout));
  one.gpu->compute.launchError = {};
  for (const TimePoint &end : meet())
    must(end.wait(kTestTimeout));
}

TEST_F(InFlightTest, FaultAbortsTheClique) {
  one.gpu->compute.fault = makeError(Internal, "lost");
  EXPECT_THAT(meet()[0].wait(kTestTimeout), FailsWith(Internal, "lost"));
  EXPECT_THAT(meet()[1].wait(kTestTimeout), FailsWith(Internal, "'one': lost"));
}

TEST_F(InFlightTest, RanksLaunchInOneOrderWhicheverQueuesTheyUse) {
  auto first = std::make_shared<Quorum>(2, TimePoint());
  auto second = std::make_shared<Quorum>(2, first->launched());
  std::array ends = {arrive(*one.transfer, 0, first, {release}, AllGather),
                     arrive(*other.transfer, 1, first, {}, AllGather),
                     arrive(*one.compute, 0, second),
                     arrive(*other.compute, 1, second)};
  first = second = nullptr;
  EXPECT_THAT(ends[3].wait(std::chrono::milliseconds(5)),
              FailsWith(Timeout, "timed out"));
  reach(release);
  for (const TimePoint &end : ends)
    must(end.wait(kTestTimeout));
  EXPECT_THAT(pair->started, Each(ElementsAre(AllGather, AllReduce)));
}

} // namespace
} // namespace weir::hal
