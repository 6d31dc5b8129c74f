// The simulated clock, on cases whose times follow by hand from `Costs.h`. All
// times here are in microseconds.

#include "tests/cuda/driver/DoubleTest.h"

namespace weir::hal {
namespace {

constexpr QueueKind kCompute = QueueKind::Compute,
                    kTransfer = QueueKind::Transfer;

constexpr double kLaunch = 3, kSubmit = 3, kKernel = 2.7, kWakeUp = 10,
                 kLatency = 2, kError = 1e-3;
/// From the host's first call until the GPU starts, and from the end back.
constexpr double kRoundTrip = kLaunch + kSubmit + kWakeUp;

class ClockTest : public ::testing::Test, public Bench {
protected:
  ClockTest() : Bench(benchOn("cuda:0")) {
    weirDoubleSetWork("increment", 0, 1555e9 * 100e-6, false);
  }
  ~ClockTest() override { weirDoubleConfigure(""); }

  /// Runs `body` once to warm it up, and then on the clock.
  template <typename Body>
  double time(Body body, const char *total = "now") {
    weirDoubleConfigure("dry=1");
    body();
    drain();
    weirDoubleConfigure("dry=1,clock=1");
    double start = weirDoubleSeconds(total);
    body();
    double seconds = weirDoubleSeconds(total) - start;
    drain();
    return 1e6 * seconds;
  }
  void drain() { wait(), wait(kTransfer), must(finish(streamOf(other))); }

  /// Launches a kernel of 100 microseconds.
  void launch(QueueKind kind = kCompute) {
    must(streamOf(*this, kind).start(*kernel, {buffer}));
  }
  void wait(QueueKind kind = kCompute) { must(finish(streamOf(*this, kind))); }

  Bench other = benchOn("cuda:1");
  Ref<Buffer> buffer = upload({0});
  Ref<const CommandBuffer> kernel = recordIncrement(1);
};

TEST_F(ClockTest, KernelTakesTheLongerOfItsArithmeticAndItsMemory) {
  auto once = [&] { launch(), wait(); };
  EXPECT_NEAR(time(once), kRoundTrip + kKernel + 100, kError);
  weirDoubleSetWork("increment", 19.5e12 * 320e-6, 1555e9 * 10e-6, false);
  EXPECT_NEAR(time(once), kRoundTrip + kKernel + 320, kError);
  weirDoubleSetWork("increment", 19.5e12 * 320e-6, 1555e9 * 10e-6, true);
  EXPECT_NEAR(time(once), kRoundTrip + kKernel + 20, kError);
}

TEST_F(ClockTest, HostThatRunsAheadPaysForOneRoundTrip) {
  EXPECT_NEAR(time([&] {
                for (int i = 0; i < 10; ++i)
                  launch();
                wait();
              }),
              kRoundTrip + 10 * (kKernel + 100), kError);
}

TEST_F(ClockTest, HostThatWaitsPaysForEachWhicheverThreadLaunches) {
  EXPECT_NEAR(time([&] {
                for (int i = 0; i < 10; ++i) {
                  std::thread([&] { launch(); }).join();
                  wait();
                }
              }),
              10 * (kRoundTrip + kKernel + 100), kError);
}

TEST_F(ClockTest, ShortKernelsGoAtTheHostsPace) {
  weirDoubleSetWork("increment", 0, 0, false);
  EXPECT_NEAR(time([&] {
                for (int i = 0; i < 10; ++i)
                  launch();
                wait();
              }),
              9 * kLaunch + kRoundTrip + kKernel, kError);
}

TEST_F(ClockTest, KernelsOfTwoStreamsShareTheGpu) {
  // The second kernel's fixed cost passes while the first one runs.
  EXPECT_NEAR(time([&] { launch(), launch(kTransfer), wait(kTransfer); }),
              kRoundTrip + kKernel + 200, kError);
}

TEST_F(ClockTest, NodesOfAGraphOverlapOnlyBetweenBarriers) {
  Command node = dispatch(0, {words(0, 1)});
  kernel = record({node, node, barrier(), node}, {{"increment", {1, 1, 1}, 1}});
  constexpr double kGraph = 2;
  EXPECT_NEAR(time([&] { launch(), wait(); }),
              kRoundTrip + kGraph + 2 * kKernel + 300, kError);
}

TEST_F(ClockTest, CopiesShareALinkAndOverlapKernels) {
  weirDoubleConfigure("dry=1");
  constexpr uint64_t kSize = 4'800'000; // 20 microseconds.
  Ref<Buffer> here = must(device->allocate(kSize)),
              there = must(other.device->allocate(kSize));
  auto send = [&](NativeQueue &stream) {
    must(stream.copy(*here, 0, *there, 0, kSize));
  };
  EXPECT_NEAR(time([&] {
                send(streamOf(*this)), send(streamOf(other));
                must(finish(streamOf(other)));
              }),
              kRoundTrip + kKernel + 40, kError);
  auto beside = [&] { launch(), send(streamOf(*this, kTransfer)), wait(); };
  EXPECT_NEAR(time(beside), kRoundTrip + kKernel + 100, kError);
  EXPECT_NEAR(time(beside, "communicating"), 2 * (kKernel + 20), kError);
  EXPECT_NEAR(time(beside, "overlapped"), kKernel + 20, kError);
}

TEST_F(ClockTest, KernelOnAnotherGpuWaitsForTheEventAndReadsOverTheLink) {
  ASSERT_TRUE(other.device->canRead(*device));
  Ref<Buffer> there = other.upload({0});
  auto add =
      other.record({dispatch(0, {words(0, 1), words(1, 1), words(1, 1)})},
                   {{"add", {1, 1, 1}, 3}});
  weirDoubleSetWork("add", 0, 3 * 240e9 * 50e-6, false);
  EXPECT_NEAR(time([&] {
                launch();
                must(streamOf(other).await(*must(streamOf(*this).makeFence())));
                must(streamOf(other).start(*add, {buffer, there}));
                must(finish(streamOf(other)));
              }),
              kRoundTrip + 2 * (kKernel + kLatency) + 100 + 50, kError);
}

} // namespace
} // namespace weir::hal
