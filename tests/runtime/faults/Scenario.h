//===- Scenario.h - One use of the C API, for faults to interrupt ---------===//
// The scenario's module only copies, so it runs on any driver.

#pragma once

#include "tests/runtime/vm/ApiTest.h"

#define RETURN_IF_ERROR(call)                                                  \
  if (ErrorPtr error{call})                                                    \
  return error

namespace weir::test {

/// Whether `condition` comes to hold. A queue may outlive its handle briefly.
template <typename Condition>
bool eventually(Condition condition) {
  for (int tries = 0; tries < 60'000 && !condition(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return condition();
}

class Scenario : public ApiTest {
protected:
  static constexpr Pair kStart{1, 2}, kWeight{7, 8};

  /// `relay(x)` sends the donated `x` to device 1 and back twice, in a loop in
  /// which the host reads it. It also fetches a weight from device 1.
  Scenario() {
    ModuleBuilder builder(2);
    Range weight = builder.weight("w", 1);
    FunctionBuilder f = builder.addFunction("relay");
    Range x = f.input();
    f.donate(x);
    Range fetched = f.output();
    f.function.register_count = 2;
    uint32_t start = f.emit(Opcode::Add, 1, 0, 1);
    uint32_t out = f.submit(0);
    f.copy(x, temporary(0));
    f.transfer(temporary(0), 0, temporary(1), 1);
    uint32_t back = f.submit(1, {out});
    f.copy(temporary(1), temporary(1, 1));
    f.transfer(temporary(1, 1), 1, x, 0);
    f.read(x, sizeof(int32_t), {back});
    uint32_t exit = f.emit(Opcode::JumpIfEqual, 1, 0, 2);
    f.emit(Opcode::Jump, 0, start);
    f.patchJump(exit);
    f.submit(0);
    f.transfer(weight, 1, fetched, 0);
    file = builder.build();
    openWeights({"w"}, kWeight);
  }

  /// Loads the module on `set`, and makes two calls in a row. It allocates
  /// nothing of its own, and has released every handle when it returns.
  ErrorPtr runScenario(const weir_devices *set) {
    ModulePtr loaded;
    InstancePtr made;
    const weir_function *relay = nullptr;
    RETURN_IF_ERROR(
        weir_module_load_memory(file.data(), file.size(), out(loaded)));
    RETURN_IF_ERROR(weir_module_find_function(loaded.get(), "relay", &relay));
    RETURN_IF_ERROR(
        weir_instance_create(loaded.get(), set, weights.get(), out(made)));

    std::array<TensorPtr, 2> state;
    // On the wrong device, so that the first call must copy it.
    RETURN_IF_ERROR(weir_tensor_create(set, 1, &kPairType, kStart.data(),
                                       sizeof kStart, out(state[0])));
    for (int call = 0; call < 2; ++call) {
      weir_tensor *input = state[0].get(), *outputs[2];
      RETURN_IF_ERROR(
          weir_instance_call(made.get(), relay, &input, 1, 2, outputs));
      state = {TensorPtr(outputs[0]), TensorPtr(outputs[1])};
    }
    for (size_t i = 0; i < state.size(); ++i) {
      RETURN_IF_ERROR(weir_tensor_wait(state[i].get(), kTestTimeoutNs));
      RETURN_IF_ERROR(
          weir_tensor_read(state[i].get(), sizeof(Pair), results[i].data()));
    }
    return nullptr;
  }

  /// Whether the last run gave the right results. Clears them.
  bool takeCorrectResults() {
    return std::exchange(results, {}) == std::array{kStart, kWeight};
  }

private:
  std::string file;
  std::array<Pair, 2> results{};
};

} // namespace weir::test
