// Each process runs `main(total, x)` of a module, whose arrays are f32[4] and
// whose `total` is state, and prints the last element of that after each step.

#include "weir/weir.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>

static void check(weir_error *error) {
  if (!error)
    return;
  std::fprintf(stderr, "error: %s\n", weir_error_get_message(error));
  std::_Exit(EXIT_FAILURE);
}

int main(int, char **argv) {
  weir::ModulePtr module;
  weir::DevicesPtr devices;
  weir::InstancePtr instance;
  weir::StatePtr state;
  weir::TensorPtr x, saved;
  const weir_function *function = nullptr;
  check(weir_module_load(argv[1], weir::out(module)));
  check(weir_module_find_function(module.get(), nullptr, &function));
  check(weir_devices_join("cpu", module.get(), nullptr, weir::out(devices)));
  check(weir_instance_create(module.get(), devices.get(), nullptr,
                             weir::out(instance)));
  check(weir_state_create(instance.get(), weir::out(state)));
  std::array<float, 4> numbers = {1, 2, 3, 4};
  check(weir_tensor_create(devices.get(), 0, &function->inputs[1]->type,
                           numbers.data(), sizeof numbers, weir::out(x)));

  auto step = [&] {
    weir::TensorPtr total;
    check(weir_state_call(state.get(), function, std::array{x.get()}.data(), 1,
                          0, nullptr));
    check(weir_state_get(state.get(), "total", weir::out(total)));
    check(weir_tensor_gather(devices.get(), total.get(), WEIR_EVERY_PROCESS,
                             sizeof numbers, numbers.data()));
    std::printf("%g ", numbers.back());
  };
  step();
  step();
  check(weir_state_get(state.get(), "total", weir::out(saved)));
  step();
  check(weir_state_reset(state.get()));
  step();
  check(weir_state_set(state.get(), "total", saved.get()));
  step();
  check(weir_state_set(state.get(), "total", x.get()));
  step();
  check(weir_devices_leave(devices.get()));
}
