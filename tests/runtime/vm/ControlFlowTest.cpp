// Branches, loops, cancellation and the spread of failure.

#include "tests/runtime/vm/ApiTest.h"

namespace weir::test {
namespace {

/// Runs on a device that does tiny work on the caller's thread, and on one that
/// delays all work at random.
class ControlFlowTest : public ApiTest,
                        public ::testing::WithParamInterface<const char *> {};

INSTANTIATE_TEST_SUITE_P(, ControlFlowTest,
                         ::testing::Values("cpu", "cpu:stress=1"));

/// `count(total, step, limit)` adds `step` while `total` is under `limit`.
void addCount(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("count");
  Range total = f.input(), step = f.input(), limit = f.input();
  f.donate(total);
  uint32_t test = f.submit();
  f.isLess(total, limit, temporary(0));
  f.read(temporary(0), 1, {test});
  uint32_t exit = f.emit(Opcode::JumpIfEqual, 0, 0, 0);
  f.submit();
  f.sum(total, step, total);
  f.emit(Opcode::Jump, 0, 0);
  f.patchJump(exit);
}

/// `repeat(x, trips, gate)` passes the gate `trips[0]` times, which is as good
/// as for ever if that is negative. It gives `x` after the loop, and before it.
void addRepeat(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("repeat");
  Range x = f.input(), trips = f.input(), gate = f.input();
  Range after = f.output(), before = f.output();
  f.submit();
  f.copy(x, before);
  f.read(trips, 4, {});
  uint32_t head = f.emit(Opcode::JumpIfEqual, 0, 0, 0);
  f.submit();
  f.hold(gate);
  f.emit(Opcode::Add, 0, 0, -1);
  f.emit(Opcode::Jump, 0, head);
  f.patchJump(head);
  f.submit();
  f.copy(x, after);
}

/// Emits `body` in a counted loop, as the compiler would.
template <typename Body>
void repeat(FunctionBuilder &f, uint32_t counter, int64_t count, Body body) {
  f.function.register_count = std::max(f.function.register_count, counter + 1);
  auto start = static_cast<uint32_t>(f.function.code.size() - 1);
  body();
  f.emit(Opcode::Add, counter, 0, 1);
  uint32_t exit = f.emit(Opcode::JumpIfEqual, counter, 0, count);
  f.emit(Opcode::Jump, 0, start);
  f.patchJump(exit);
  f.emit(Opcode::Set, counter);
}

/// `nest(total, step)` adds `step` `inner` times and then once more, and does
/// all that `outer` times.
void addNest(ModuleBuilder &builder, int64_t outer, int64_t inner) {
  FunctionBuilder f = builder.addFunction("nest");
  Range total = f.input(), step = f.input();
  f.donate(total);
  auto add = [&] {
    f.submit();
    f.sum(total, step, total);
  };
  repeat(f, 1, outer, [&] {
    repeat(f, 2, inner, add);
    add();
  });
}

auto isCancelled(const char *function) {
  return FailsWith(ErrorCode::Cancelled,
                   concat("the call of '", function, "' was cancelled"));
}

TEST_P(ControlFlowTest, LoopsOnAValueThatTheDeviceComputes) {
  ModuleBuilder builder;
  addCount(builder);
  load(builder, GetParam());
  TensorPtr step = tensor({1, 3});
  TensorPtr total = call("count", tensor({0, 0}), step, tensor({200, 0}));
  total = call("count", total, step, tensor({300, 0}));
  total = call("count", total, step, tensor({-1, 0}));
  EXPECT_EQ(valueOf(total), Pair({300, 900}));
}

TEST_P(ControlFlowTest, WhileLoopStopsAtEveryPlaceInItsBatches) {
  ModuleBuilder builder;
  addCount(builder);
  load(builder, GetParam());
  TensorPtr step = tensor({1, 3});
  for (int32_t limit = 0; limit < 170; ++limit)
    EXPECT_EQ(valueOf(call("count", tensor({0, 0}), step, tensor({limit, 0}))),
              Pair({limit, 3 * limit}));
}

TEST_P(ControlFlowTest, WhileLoopSubmitsItsIterationsInBatches) {
  ModuleBuilder builder;
  addCount(builder);
  load(builder, GetParam());
  EXPECT_EQ(
      valueOf(call("count", tensor({0, 0}), tensor({1, 1}), tensor({1000, 0}))),
      Pair({1000, 1000}));
  EXPECT_LT(devices->set->queue(0).progress(), 100U);
}

TEST_P(ControlFlowTest, CountedLoopsRunEachIterationOnceInFewSubmissions) {
  for (auto [outer, inner] : {Pair{1, 1},
                              {2, 3},
                              {3, 2},
                              {1000, 1},
                              {1, 1000},
                              {31, 37},
                              {2, 9000}}) {
    ModuleBuilder builder;
    addNest(builder, outer, inner);
    load(builder, GetParam());
    int32_t steps = outer * (inner + 1);
    EXPECT_EQ(valueOf(call("nest", tensor({0, 0}), tensor({1, -1}))),
              Pair({steps, -steps}));
    EXPECT_LT(devices->set->queue(0).progress(), 10U + steps / 50);
  }
}

TEST_P(ControlFlowTest, TraceHasEveryIterationOfACountedLoop) {
  ModuleBuilder builder;
  addNest(builder, 10, 9);
  load(builder, GetParam());
  TensorPtr total = tensor({0, 0}), step = tensor({1, 1});
  std::array inputs = {total.get(), step.get()};
  std::array<weir_tensor *, 1> outputs;
  auto trace = std::make_shared<vm::Trace>();
  must(take(api::callWithTrace(instance.get(),
                               weir_module_get_function(module.get(), 0),
                               inputs, outputs, trace)));
  EXPECT_EQ(valueOf(TensorPtr(outputs[0])), Pair({100, 100}));
  must(trace->finished.wait());
  EXPECT_EQ(trace->submissions.size(), 100U);
}

TEST_P(ControlFlowTest, CountedLoopOfHugeLengthIsCancelledOrAbandoned) {
  ModuleBuilder builder;
  addNest(builder, INT64_MAX, INT64_MAX);
  addAdd(builder);
  load(builder, GetParam());
  TensorPtr one = tensor({1, 1});
  TensorPtr never = call("nest", tensor({0, 0}), one);
  weir_instance_cancel(instance.get());
  EXPECT_THAT(waitFor(never), isCancelled("nest"));
  call("nest", tensor({0, 0}), one);
  EXPECT_EQ(valueOf(call("add", one, one)), Pair({2, 2}));
}

TEST_P(ControlFlowTest, ReadWaitsForAnInputThatIsNotReady) {
  ModuleBuilder builder;
  addRepeat(builder);
  addDelay(builder);
  load(builder, GetParam());
  TensorPtr trips = call("delay", tensor({150, 0}), addressOf(gate));
  TensorPtr result = call("repeat", tensor({1, 2}), trips, addressOf(gate));
  gate.isOpen = true;
  EXPECT_EQ(valueOf(result), Pair({1, 2}));
  EXPECT_EQ(gate.arrivals, 1 + 150);
}

TEST_P(ControlFlowTest, LongLoopRunsOnlyALittleAheadOfTheDevice) {
  ModuleBuilder builder;
  addRepeat(builder);
  load(builder, GetParam());
  TensorPtr x = tensor({1, 2}), trips = tensor({1'000'000'000, 0});
  TensorPtr address = addressOf(gate);
  std::array inputs = {x.get(), trips.get(), address.get()};
  std::array<weir_tensor *, 2> outputs;
  auto trace = std::make_shared<vm::Trace>();
  must(take(api::callWithTrace(instance.get(),
                               weir_module_get_function(module.get(), 0),
                               inputs, outputs, trace)));
  TensorPtr after(outputs[0]), before(outputs[1]);
  gate.awaitArrivals(1);
  EXPECT_EQ(valueOf(before), Pair({1, 2})) << "it does not wait for the loop";
  weir_instance_cancel(instance.get());
  gate.isOpen = true;
  EXPECT_THAT(waitFor(after), isCancelled("repeat"));
  must(trace->finished.wait());
  EXPECT_LT(trace->submissions.size(), 100U);
}

TEST_P(ControlFlowTest, CancellationReachesDependentCallsAndSparesLaterOnes) {
  ModuleBuilder builder;
  addCount(builder);
  addAdd(builder);
  load(builder, GetParam());
  TensorPtr zero = tensor({0, 0}), one = tensor({1, 1});
  TensorPtr never = call("count", tensor({0, 0}), zero, one);
  TensorPtr dependent = call("add", never, one);
  EXPECT_TRUE(isPending(never));
  weir_instance_cancel(instance.get());
  EXPECT_THAT(waitFor(never), isCancelled("count"));
  EXPECT_THAT(waitFor(dependent), isCancelled("count"));
  // A loop that reads the failed value gives the first cause, too.
  EXPECT_THAT(waitFor(call("count", dependent, one, one)),
              isCancelled("count"));
  EXPECT_EQ(valueOf(call("count", zero, one, tensor({5, 0}))), Pair({5, 5}));
}

TEST_P(ControlFlowTest, LoopStopsWhenNobodyHoldsItsResults) {
  ModuleBuilder builder;
  addCount(builder);
  addAdd(builder);
  load(builder, GetParam());
  TensorPtr one = tensor({1, 1});
  call("count", tensor({0, 0}), tensor({0, 0}), one);
  EXPECT_EQ(valueOf(call("add", one, one)), Pair({2, 2}));
}

TEST_P(ControlFlowTest, LoopStopsWithTheLastResultThatIsComputedFromIt) {
  ModuleBuilder builder;
  addCount(builder);
  addAdd(builder);
  load(builder, GetParam());
  TensorPtr one = tensor({1, 1});
  TensorPtr last =
      call("add", call("count", tensor({0, 0}), one, tensor({500, 0})), one);
  EXPECT_EQ(valueOf(last), Pair({501, 501}));
  last = call("add", call("count", tensor({0, 0}), tensor({0, 0}), one), one);
  last = call("add", last, one);
  EXPECT_TRUE(isPending(last));
  must(take(weir_devices_set_timeout(devices.get(), 1000)));
  EXPECT_THAT(tryToCall("add", one, one),
              FailsWith(ErrorCode::Timeout, "earlier calls"));
  must(take(weir_devices_set_timeout(devices.get(), kTestTimeoutNs)));
  last.reset();
  EXPECT_EQ(valueOf(call("add", one, one)), Pair({2, 2}));
}

TEST_P(ControlFlowTest, LoopWithoutAnyWorkDoesNotKeepTheCaller) {
  ModuleBuilder builder;
  FunctionBuilder f = builder.addFunction("spin");
  Range x = f.input(), result = f.output();
  f.emit(Opcode::Set, 0, 0, INT64_MAX);
  uint32_t head = f.emit(Opcode::Add, 0, 0, 1);
  f.emit(Opcode::Jump, 0, head);
  f.submit();
  f.copy(x, result);
  load(builder, GetParam());
  TensorPtr never = call("spin", tensor({}));
  weir_instance_cancel(instance.get());
  EXPECT_THAT(waitFor(never), isCancelled("spin"));
}

} // namespace
} // namespace weir::test
