// Asynchrony, overlap, donation and threads.

#include "tests/runtime/vm/ApiTest.h"

#include "runtime/vm/Scheduler.h"

namespace weir::test {
namespace {

using CallTest = ApiTest;

/// `pipeline(x, gate0, gate1)`: each device passes a gate, and doubles `x`. The
/// outputs are those of the second stage, and of the first.
void addPipeline(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("pipeline");
  Range x = f.input(), gate0 = f.input(0), gate1 = f.input(1);
  Range second = f.output(1), first = f.output(0);
  uint32_t stage = f.submit(0);
  f.hold(gate0);
  f.sum(x, x, first);
  f.transfer(first, 0, temporary(1), 1);
  f.submit(1, {stage});
  f.hold(gate1);
  f.sum(temporary(1), temporary(1), second);
}

/// `fetch(x, gate)`: device 1 passes its gate, and then reads `x` on device 0.
void addFetch(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("fetch");
  Range x = f.input(0), gate = f.input(1), result = f.output(1);
  f.submit(1);
  f.hold(gate);
  f.transfer(x, 0, result, 1);
}

TEST_F(CallTest, ReturnsBeforeTheWorkIsDone) {
  ModuleBuilder builder;
  addDelay(builder);
  addAdd(builder);
  load(builder);
  TensorPtr late = call("delay", tensor({1, 2}), addressOf(gate));
  TensorPtr twice = call("add", late, late);
  EXPECT_THAT(take(weir_tensor_wait(twice.get(), 1'000'000)),
              FailsWith(ErrorCode::Timeout, "timed out"));
  gate.isOpen = true;
  EXPECT_EQ(valueOf(twice), Pair({2, 4}));
}

TEST_F(CallTest, RefusesWrongInputsWithFoundAndExpected) {
  ModuleBuilder builder;
  addAdd(builder);
  load(builder);
  TensorPtr scalar;
  float zero = 0;
  weir_type type{WEIR_ELEMENT_F32};
  must(take(weir_tensor_create(devices.get(), 0, &type, &zero, sizeof zero,
                               out(scalar))));
  EXPECT_THAT(tryToCall("add", tensor({})),
              isInvalid("found 1 inputs, expected 2 for 'add'"));
  EXPECT_THAT(
      tryToCall("add", tensor({}), scalar),
      isInvalid("input 1 ('x1') of 'add': found f32[], expected i32[2]"));
  EXPECT_THAT(tryToCall("add", tensor({}), TensorPtr()),
              isInvalid("found NULL"));
}

TEST_F(CallTest, RefusesAFunctionOfAnotherModule) {
  ModuleBuilder builder;
  addAdd(builder);
  load(builder);
  std::string file = builder.build();
  must(take(weir_module_load_memory(file.data(), file.size(), out(module))));
  EXPECT_THAT(tryToCall("add", tensor({}), tensor({})),
              isInvalid("not one of this instance's module"));
}

TEST_F(CallTest, SuccessiveCallsFillAPipeline) {
  ModuleBuilder builder(2);
  addPipeline(builder);
  load(builder, kTwoDevices);
  Gate entrance;
  entrance.isOpen = true;
  std::vector<Tensors> results;
  results.reserve(3);
  for (int i = 0; i < 3; ++i)
    results.push_back(must(tryToCall("pipeline", tensor({i, 1}),
                                     addressOf(entrance), addressOf(gate, 1))));
  // The first stage of the last call ends while the first call is unfinished.
  EXPECT_EQ(valueOf(results[2][1]), Pair({4, 2}));
  EXPECT_TRUE(isPending(results[0][0]));
  gate.isOpen = true;
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(valueOf(results[i][0]), Pair({4 * i, 4}));
}

TEST_F(CallTest, BoundsTheCallsInFlight) {
  ModuleBuilder builder;
  addDelay(builder);
  load(builder);
  size_t bound = devices->set->scheduler().maxFrameCount();
  TensorPtr x = tensor({1, 2}), address = addressOf(gate);
  std::atomic<size_t> started = 0;
  std::thread caller([&] {
    for (; started < 10 * bound; ++started)
      x = call("delay", x, address);
  });
  while (started < bound)
    std::this_thread::yield();
  gate.isOpen = true;
  caller.join();
  EXPECT_EQ(valueOf(x), Pair({1, 2}));
  EXPECT_EQ(device().memoryUse().peakBytes / kArenaBytes, bound);
}

TEST_F(CallTest, CopiesATensorFromAnotherDevice) {
  ModuleBuilder builder;
  addAccumulate(builder);
  addDelay(builder);
  load(builder);
  TensorPtr late = call("delay", tensor({1, 2}), addressOf(gate));
  load(builder, kTwoDevices);
  TensorPtr total = call("accumulate", late, tensor({10, 20}, 1));
  gate.isOpen = true;
  EXPECT_EQ(valueOf(total), Pair({11, 22}));
  EXPECT_THAT(waitFor(late), isInvalid("was donated"));
}

TEST_F(CallTest, ConsumesADonatedTensor) {
  ModuleBuilder builder;
  addAccumulate(builder);
  load(builder);
  TensorPtr total = tensor({1, 2}), step = tensor({1, 1});
  EXPECT_EQ(valueOf(call("accumulate", total, step)), Pair({2, 3}));
  Pair pair;
  EXPECT_THAT(take(weir_tensor_read(total.get(), sizeof pair, pair.data())),
              isInvalid("was donated"));
  EXPECT_THAT(tryToCall("accumulate", step, total),
              isInvalid("input 1 ('x1') of 'accumulate': this i32[2] tensor "
                        "was donated"));
  EXPECT_EQ(valueOf(step), Pair({1, 1})) << "a refused call consumes nothing";
}

TEST_F(CallTest, RefusesADonatedTensorThatIsPassedTwice) {
  ModuleBuilder builder;
  addAccumulate(builder);
  load(builder);
  TensorPtr total = tensor({1, 2});
  EXPECT_THAT(tryToCall("accumulate", total, total),
              isInvalid("the same tensor is also input 0"));
  EXPECT_EQ(valueOf(total), Pair({1, 2}));
}

TEST_F(CallTest, OverwritesADonatedTensorOnlyAfterItsReaders) {
  ModuleBuilder builder(2);
  addFetch(builder);
  addAccumulate(builder);
  load(builder, kTwoDevices);
  TensorPtr total = tensor({1, 2});
  TensorPtr before = call("fetch", total, addressOf(gate, 1));
  total = call("accumulate", total, tensor({10, 10}));
  EXPECT_TRUE(isPending(total));
  gate.isOpen = true;
  EXPECT_EQ(valueOf(before), Pair({1, 2}));
  EXPECT_EQ(valueOf(total), Pair({11, 12}));
}

TEST_F(CallTest, RemembersReadersAcrossADonationThatChangesNothing) {
  ModuleBuilder builder(2);
  addDelay(builder);
  FunctionBuilder keep = builder.addFunction("keep");
  keep.donate(keep.input());
  FunctionBuilder push = builder.addFunction("push");
  Range state = push.input(0), x = push.input(1);
  push.donate(state);
  push.submit(1);
  push.transfer(x, 1, state, 0);
  load(builder, kTwoDevices);

  TensorPtr value = tensor({1, 2});
  TensorPtr before = call("delay", value, addressOf(gate));
  value = call("push", call("keep", value), tensor({3, 4}, 1));
  EXPECT_TRUE(isPending(value));
  gate.isOpen = true;
  EXPECT_EQ(valueOf(before), Pair({1, 2}));
  EXPECT_EQ(valueOf(value), Pair({3, 4}));
}

TEST_F(CallTest, DonationDoesNotWaitForAReadersOtherDevices) {
  ModuleBuilder builder(2);
  addPipeline(builder);
  addAccumulate(builder);
  load(builder, kTwoDevices);
  Gate entrance;
  entrance.isOpen = true;
  TensorPtr x = tensor({1, 2});
  TensorPtr slow = call("pipeline", x, addressOf(entrance), addressOf(gate, 1));
  EXPECT_EQ(valueOf(call("accumulate", x, tensor({5, 5}))), Pair({6, 7}));
  gate.isOpen = true;
  EXPECT_EQ(valueOf(slow), Pair({4, 8}));
}

TEST_F(CallTest, ManyThreadsShareAnInstanceInFlatMemory) {
  constexpr int kThreads = 8, kTrips = 2000;
  ModuleBuilder builder(2);
  addFetch(builder);
  addAccumulate(builder);
  load(builder, kTwoDevices);
  gate.isOpen = true;
  TensorPtr step = tensor({1, 2}), address = addressOf(gate, 1);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      TensorPtr total = tensor({0, 0});
      for (int trip = 0; trip < kTrips; ++trip) {
        TensorPtr before = call("fetch", total, address);
        total = call("accumulate", total, step);
        if (trip % 16 == 0)
          EXPECT_EQ(valueOf(before), Pair({trip, 2 * trip}));
      }
      EXPECT_EQ(valueOf(total), Pair({kTrips, 2 * kTrips}));
    });
  threads.clear();
  EXPECT_LE(device().memoryUse().peakBytes / kArenaBytes,
            devices->set->scheduler().maxFrameCount());
}

} // namespace
} // namespace weir::test
