// State that the library holds between calls.

#include "tests/runtime/vm/ApiTest.h"

#include <thread>

namespace weir::test {
namespace {

class StateTest : public ApiTest {
protected:
  /// The piece `total` is on device 1. `accumulate(x)` adds to it, `peek()`
  /// reads it, `store(x)` overwrites it, and `spin()` never finishes with it.
  StateTest() {
    ModuleBuilder builder(2);
    FunctionBuilder f = builder.addFunction("accumulate");
    Range total = f.input(1), x = f.input(1);
    f.donate(total);
    f.submit(1);
    f.sum(total, x, total);
    f.function.inputs[0]->state = f.function.outputs[0]->state = "total";

    for (bool reads : {true, false}) {
      FunctionBuilder g = builder.addFunction(reads ? "peek" : "store");
      Range from = g.input(1), to = g.output(1);
      g.submit(1);
      g.copy(from, to);
      (reads ? g.function.inputs[0]->state : g.function.outputs[0]->state) =
          "total";
    }

    FunctionBuilder spin = builder.addFunction("spin");
    total = spin.input(1);
    spin.donate(total);
    spin.submit(1);
    spin.sum(total, total, total);
    spin.emit(Opcode::Jump, 0, 0);
    spin.function.inputs[0]->state = spin.function.outputs[0]->state = "total";

    load(builder, kTwoDevices);
    state = makeState();
  }

  StatePtr makeState() const {
    StatePtr made;
    must(take(weir_state_create(instance.get(), out(made))));
    return made;
  }

  template <typename... Inputs>
  Result<Tensors> run(const StatePtr &on, const char *name,
                      const Inputs &...inputs) const {
    const weir_function *function = nullptr;
    WEIR_TRY(take(weir_module_find_function(module.get(), name, &function)));
    Tensors outputs;
    WEIR_TRY(take(
        weir::call(on.get(), function, {inputs.get()...}, outputs).release()));
    return outputs;
  }
  void add(const StatePtr &on, Pair x) const {
    EXPECT_TRUE(must(run(on, "accumulate", tensor(x, 1))).empty());
  }
  TensorPtr peek(const StatePtr &on) const {
    return std::move(must(run(on, "peek")).at(0));
  }
  static TensorPtr get(const StatePtr &on) {
    TensorPtr piece;
    must(take(weir_state_get(on.get(), "total", out(piece))));
    return piece;
  }
  static Status set(const StatePtr &on, const TensorPtr &value) {
    return take(weir_state_set(on.get(), "total", value.get()));
  }

  StatePtr state;
};

TEST_F(StateTest, StartsAsZerosAndIsSharedByFunctions) {
  EXPECT_EQ(valueOf(get(state)), Pair({0, 0}));
  EXPECT_EQ(valueOf(peek(state)), Pair({0, 0}));
  add(state, {1, 2});
  add(state, {10, 20});
  EXPECT_EQ(valueOf(peek(state)), Pair({11, 22}));
  must(run(state, "store", tensor({5, 6}, 1)));
  add(state, {1, 1});
  EXPECT_EQ(valueOf(get(state)), Pair({6, 7}));
}

TEST_F(StateTest, StatesAreApartAndAreResetOneByOne) {
  StatePtr other = makeState();
  add(state, {1, 2});
  add(other, {3, 4});
  must(take(weir_state_reset(state.get())));
  add(state, {5, 5});
  EXPECT_EQ(valueOf(peek(state)), Pair({5, 5}));
  EXPECT_EQ(valueOf(peek(other)), Pair({3, 4}));
}

TEST_F(StateTest, WarmCallsUpdateOneBufferAndResetsAllocateNothing) {
  auto getBuffer = [&] {
    TensorPtr piece = get(state);
    must(waitFor(piece));
    return must(api::unwrap(piece.get())->getBuffer(0)).get();
  };
  TensorPtr x = tensor({1, 1}, 1);
  must(run(state, "accumulate", x));
  const hal::Buffer *buffer = getBuffer();
  uint64_t count = device(1).memoryUse().allocationCount;
  for (int i = 0; i < 20; ++i) {
    if (i == 10)
      must(take(weir_state_reset(state.get())));
    must(run(state, "accumulate", x));
    EXPECT_EQ(getBuffer(), buffer);
  }
  EXPECT_EQ(device(1).memoryUse().allocationCount, count);
  EXPECT_EQ(valueOf(get(state)), Pair({10, 10}));
}

TEST_F(StateTest, WhatIsGotOrSetNeverChanges) {
  add(state, {1, 2});
  TensorPtr snapshot = get(state);
  StatePtr fork = makeState();
  must(set(fork, snapshot));
  add(state, {10, 10});
  add(fork, {100, 100});
  EXPECT_EQ(valueOf(snapshot), Pair({1, 2}));
  EXPECT_EQ(valueOf(peek(state)), Pair({11, 12}));
  EXPECT_EQ(valueOf(peek(fork)), Pair({101, 102}));
}

TEST_F(StateTest, SettingMovesATensorToItsReaders) {
  must(set(state, tensor({7, 8}, 0)));
  EXPECT_TRUE(weir_tensor_is_on(get(state).get(), devices.get(), 1));
  EXPECT_EQ(valueOf(peek(state)), Pair({7, 8}));
}

TEST_F(StateTest, ARefusalChangesNothing) {
  add(state, {1, 2});
  TensorPtr scalar, none;
  weir_type type{WEIR_ELEMENT_I32};
  int32_t value = 0;
  must(take(weir_tensor_create(devices.get(), 1, &type, &value, sizeof value,
                               out(scalar))));
  EXPECT_THAT(
      run(state, "accumulate").status(),
      isInvalid("found 0 inputs, expected 1 for 'accumulate', besides"));
  EXPECT_THAT(run(state, "accumulate", scalar).status(),
              isInvalid("found i32[], expected i32[2]"));
  EXPECT_THAT(run(state, "accumulate", none).status(), isInvalid("found NULL"));
  EXPECT_THAT(set(state, scalar), isInvalid("does not fit 'total'"));
  EXPECT_THAT(set(state, none), isInvalid("'tensor' must not be NULL"));
  EXPECT_THAT(take(weir_state_get(state.get(), "sum", out(none))),
              FailsWith(ErrorCode::NotFound, "no piece of state 'sum'"));
  EXPECT_THAT(
      take(weir_state_call(state.get(), nullptr, nullptr, 0, 0, nullptr)),
      isInvalid("not one of this instance's module"));
  EXPECT_THAT(take(weir_state_reset(nullptr)), isInvalid("must not be NULL"));
  EXPECT_EQ(valueOf(peek(state)), Pair({1, 2}));
}

TEST_F(StateTest, ACancelledCallFailsItsStateUntilThatIsReset) {
  StatePtr other = makeState();
  add(other, {3, 4});
  must(run(state, "spin"));
  weir_instance_cancel(instance.get());
  add(state, {1, 1});
  EXPECT_THAT(waitFor(peek(state)),
              FailsWith(ErrorCode::Cancelled, "'spin' was cancelled"));
  EXPECT_EQ(valueOf(peek(other)), Pair({3, 4}));
  must(take(weir_state_reset(state.get())));
  add(state, {1, 1});
  EXPECT_EQ(valueOf(peek(state)), Pair({1, 1}));
}

TEST_F(StateTest, ResettingAbandonsACallThatNobodyElseWaitsFor) {
  must(run(state, "spin"));
  must(take(weir_state_reset(state.get())));
  EXPECT_EQ(valueOf(peek(state)), Pair({0, 0}));
}

TEST_F(StateTest, NoUpdateIsLostAmongThreads) {
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread &thread : threads)
      thread = std::jthread([&] {
        for (int i = 0; i < 100; ++i) {
          add(state, {1, 2});
          Pair seen = valueOf(get(state));
          EXPECT_EQ(seen[1], 2 * seen[0]);
        }
      });
  }
  EXPECT_EQ(valueOf(peek(state)), Pair({400, 800}));
}

TEST_F(StateTest, OutlivesTheOtherHandles) {
  add(state, {1, 2});
  const weir_function *function = weir_module_get_function(module.get(), 1);
  instance = nullptr;
  devices = nullptr;
  module = nullptr;
  Tensors outputs;
  must(take(weir::call(state.get(), function, {}, outputs).release()));
  EXPECT_EQ(valueOf(outputs.at(0)), Pair({1, 2}));
}

} // namespace
} // namespace weir::test
