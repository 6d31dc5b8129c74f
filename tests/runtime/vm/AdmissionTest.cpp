// Under a memory limit, whatever running calls will make room for waits.

#include "tests/runtime/vm/ApiTest.h"

#include <future>

namespace weir::test {
namespace {

using namespace std::chrono_literals;

/// Enough for one call of `delay`, and for nothing else.
constexpr uint64_t kLimit = kArenaBytes + 3 * kPairBytes;

class AdmissionTest : public ApiTest {
protected:
  /// Loads `delay`, and leaves a call of it standing at the gate.
  void startCall(uint64_t limit = kLimit) {
    ModuleBuilder builder;
    addDelay(builder);
    load(builder, concat("cpu:memory=", limit));
    result = call("delay", tensor({1, 2}), addressOf(gate));
    gate.awaitArrivals(1);
  }

  static Status upload(const DevicesPtr &target, uint64_t sizeBytes) {
    std::vector<uint8_t> bytes(sizeBytes, 7), back(sizeBytes);
    auto extent = static_cast<int64_t>(sizeBytes);
    weir_type type{WEIR_ELEMENT_U8, 1, &extent};
    TensorPtr made;
    WEIR_TRY(take(weir_tensor_create(target.get(), 0, &type, bytes.data(),
                                     sizeBytes, out(made))));
    WEIR_TRY(take(weir_tensor_read(made.get(), sizeBytes, back.data())));
    EXPECT_TRUE(back == bytes);
    return {};
  }

  /// Checks that `work` does not end before the gate is opened.
  Status runPastGate(const std::function<Status()> &work) {
    std::future<Status> outcome = std::async(std::launch::async, work);
    EXPECT_EQ(outcome.wait_for(20ms), std::future_status::timeout);
    gate.isOpen = true;
    return outcome.get();
  }

  TensorPtr result;
};

TEST_F(AdmissionTest, AnUploadWaitsForARunningCall) {
  startCall();
  must(runPastGate([&] { return upload(devices, kArenaBytes); }));
  EXPECT_EQ(valueOf(result), Pair({1, 2}));
  EXPECT_LE(device().memoryUse().peakBytes, kLimit);
}

TEST_F(AdmissionTest, AnUploadThatFitsDoesNotWait) {
  startCall(kLimit + 100);
  must(upload(devices, 100));
  EXPECT_TRUE(isPending(result));
}

TEST_F(AdmissionTest, AnUploadThatCanNeverFitFailsAtOnceWithTheFigures) {
  ModuleBuilder builder;
  builder.weight("w");
  openWeights({"w"}, {});
  addDelay(builder);
  load(builder, concat("cpu:memory=", kLimit + kPairBytes));
  result = call("delay", tensor({1, 2}), addressOf(gate));
  EXPECT_THAT(upload(devices, kLimit + 1),
              FailsWith(ErrorCode::OutOfMemory,
                        concat("cannot allocate ", kLimit + 1,
                               " bytes: weights take 8, and its limit is ",
                               kLimit + kPairBytes)));
}

TEST_F(AdmissionTest, AnUploadFailsIfHeldTensorsLeaveNoRoomAfterAllCalls) {
  startCall();
  EXPECT_THAT(runPastGate([&] { return upload(devices, kLimit); }),
              FailsWith(ErrorCode::OutOfMemory,
                        concat("8 are in use, and its limit is ", kLimit)));
}

TEST_F(AdmissionTest, AnUploadWaitsForACallOnOtherDevicesThatReadsItsMemory) {
  DevicesPtr tight;
  must(take(weir_devices_open("cpu:memory=8", nullptr, out(tight))));
  startCall(4 * kLimit);
  TensorPtr foreign;
  Pair value = {3, 4};
  must(take(weir_tensor_create(tight.get(), 0, &kPairType, value.data(),
                               sizeof value, out(foreign))));
  result = call("delay", foreign, addressOf(gate));
  foreign = nullptr;
  must(runPastGate([&] { return upload(tight, 8); }));
  EXPECT_EQ(valueOf(result), value);
}

TEST_F(AdmissionTest, ALoadWaitsForTheLastCallOfAReleasedInstance) {
  ModuleBuilder builder;
  builder.weight("w");
  openWeights({"w"}, {});
  addDelay(builder);
  load(builder, concat("cpu:memory=", kLimit + kPairBytes));
  result = call("delay", tensor({1, 2}), addressOf(gate));
  gate.awaitArrivals(1);
  instance = nullptr;
  must(runPastGate([&] {
    return take(weir_instance_create(module.get(), devices.get(), weights.get(),
                                     out(instance)));
  }));
  result = nullptr;
  EXPECT_EQ(valueOf(call("delay", tensor({3, 4}), addressOf(gate))),
            Pair({3, 4}));
}

TEST_F(AdmissionTest, AnUploadFromACallbackFailsRatherThanWaitForItself) {
  startCall(2 * kLimit);
  TensorPtr later = call("delay", tensor({3, 4}), addressOf(gate));
  std::packaged_task task([&] { return upload(devices, 2 * kArenaBytes); });
  std::future<Status> outcome = task.get_future();
  auto run = [](void *context, const weir_error *) {
    auto owned = std::move(*static_cast<decltype(task) *>(context));
    owned();
  };
  must(take(weir_tensor_notify(result.get(), run, &task)));
  gate.isOpen = true;
  EXPECT_THAT(outcome.get(), FailsWith(ErrorCode::OutOfMemory, "are in use"));
  EXPECT_EQ(valueOf(later), Pair({3, 4}));
}

TEST_F(AdmissionTest, ThreadsThatUploadAndCallTakeTurns) {
  constexpr int kThreads = 4;
  ModuleBuilder builder;
  addDelay(builder);
  // Room for one arena, the gate's address, and two tensors for each thread.
  load(builder, concat("cpu:stress=1:memory=",
                       kArenaBytes + (2 * kThreads + 1) * kPairBytes));
  gate.isOpen = true;
  TensorPtr address = addressOf(gate);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      for (int trip = 0; trip < 50; ++trip) {
        call("delay", tensor({}), address);
        EXPECT_EQ(valueOf(call("delay", tensor({trip, 1}), address)),
                  Pair({trip, 1}));
      }
    });
}

} // namespace
} // namespace weir::test
