#include "tests/runtime/hal/HalTest.h"

namespace weir::hal {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;

TEST(TimelineTest, NeverGoesBack) {
  Timeline timeline;
  timeline.signal(5);
  timeline.signal(3);
  EXPECT_TRUE(timeline.hasReached(5));
  EXPECT_FALSE(timeline.poll(6));
}

TEST(TimelineTest, FailureSparesValuesAlreadyReached) {
  Timeline timeline;
  timeline.signal(1);
  timeline.fail(makeError(System, "broken"));
  timeline.signal(2);
  EXPECT_TRUE(timeline.wait(1).ok());
  EXPECT_THAT(timeline.wait(2), FailsWith(System, "broken"));
}

TEST(TimelineTest, TimeoutChangesNothing) {
  Timeline timeline;
  EXPECT_THAT(timeline.wait(1, 0ms), FailsWith(Timeout, "after 0 ms"));
  EXPECT_THAT(timeline.wait(1, 2ms), FailsWith(Timeout, "after 2 ms"));
  timeline.signal(1);
  EXPECT_TRUE(timeline.wait(1, 0ms).ok());
}

TEST(TimelineTest, WakesASleepingWaiter) {
  Timeline timeline;
  int written = 0;
  std::thread signaller([&] {
    std::this_thread::sleep_for(5ms);
    written = 7;
    timeline.signal(1);
  });
  EXPECT_TRUE(timeline.wait(1).ok());
  EXPECT_EQ(written, 7);
  signaller.join();
}

TEST(TimelineTest, CallsBackOnceForEachValueAsItIsSettled) {
  Timeline timeline;
  std::vector<std::string> calls;
  for (uint64_t value : {3, 1, 2, 0})
    timeline.whenSettled(value, [&, value](const Status &outcome) {
      calls.push_back(concat(value, outcome.message()));
    });
  EXPECT_THAT(calls, ElementsAre("0"));
  timeline.signal(2);
  timeline.fail(makeError(System, " failed"));
  timeline.signal(3);
  EXPECT_THAT(calls, ElementsAre("0", "1", "2", "3 failed"));
}

TEST(TimelineTest, ThrowingCallbackHarmsNoOther) {
  Timeline timeline;
  timeline.whenSettled(1, [](const Status &) { throw std::bad_alloc(); });
  bool wasCalled = false;
  timeline.whenSettled(2, [&](const Status &) { wasCalled = true; });
  timeline.signal(2);
  EXPECT_TRUE(wasCalled);
}

TEST(TimelineTest, CancelsCallbacksWhenDestroyed) {
  Status outcome;
  Timeline().whenSettled(1, [&](const Status &status) { outcome = status; });
  EXPECT_THAT(outcome, FailsWith(Cancelled, "abandoned"));
}

} // namespace
} // namespace weir::hal
