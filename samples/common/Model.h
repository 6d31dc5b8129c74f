//===- Model.h - Loading a model, as each sample begins -------------------===//

#pragma once

#include "weir/weir.hpp"

#include <CLI/CLI.hpp>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace samples {

[[noreturn]] inline void fail(const std::string &message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  std::_Exit(EXIT_FAILURE);
}

/// Ends the program if a call of the C API failed.
inline void check(weir_error *error) {
  if (error)
    fail(weir_error_get_message(error));
}

using Clock = std::chrono::steady_clock;

inline double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// A module on its devices, with its weights.
class Model {
public:
  /// Adds the options that name the model to `app`, parses, and loads it.
  Model(CLI::App &app, int argc, char **argv) {
    std::string modulePath, weightsPath, deviceList;
    app.add_option("--module", modulePath, "From weir-compile")->required();
    app.add_option("--weights", weightsPath, "A safetensors file")->required();
    app.add_option("--device", deviceList, "As in cpu:threads=1,cpu:threads=1");
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
      std::exit(app.exit(error) ? 2 : EXIT_SUCCESS);
    }

    weir::WeightsPtr weights;
    const char *path = weightsPath.c_str();
    check(weir_module_load(modulePath.c_str(), weir::out(module)));
    check(weir_devices_open(deviceList.empty() ? nullptr : deviceList.c_str(),
                            module.get(), weir::out(devices)));
    check(weir_weights_open(&path, 1, weir::out(weights)));
    check(weir_instance_create(module.get(), devices.get(), weights.get(),
                               weir::out(instance)));
  }

  size_t getDeviceCount() const {
    return weir_module_get_device_count(module.get());
  }

  const weir_function &getFunction(const char *name) const {
    const weir_function *function = nullptr;
    check(weir_module_find_function(module.get(), name, &function));
    return *function;
  }

  /// Makes a tensor for `port` out of `sizeBytes` at `data`.
  weir::TensorPtr upload(const weir_port &port, const void *data,
                         size_t sizeBytes) const {
    weir::TensorPtr tensor;
    check(weir_tensor_create(devices.get(), port.device, &port.type, data,
                             sizeBytes, weir::out(tensor)));
    return tensor;
  }

  /// Queues a call. Its results can be passed on before they are ready.
  std::vector<weir::TensorPtr>
  call(const weir_function &function,
       const std::vector<weir_tensor *> &inputs) const {
    std::vector<weir::TensorPtr> outputs;
    check(weir::call(instance.get(), &function, inputs, outputs).release());
    return outputs;
  }

  weir::StatePtr makeState() const {
    weir::StatePtr state;
    check(weir_state_create(instance.get(), weir::out(state)));
    return state;
  }

  /// Likewise, but the inputs and the results leave out what `state` holds.
  static std::vector<weir::TensorPtr>
  call(weir_state *state, const weir_function &function,
       const std::vector<weir_tensor *> &inputs) {
    std::vector<weir::TensorPtr> outputs;
    check(weir::call(state, &function, inputs, outputs).release());
    return outputs;
  }

private:
  weir::ModulePtr module;
  weir::DevicesPtr devices;
  weir::InstancePtr instance;
};

} // namespace samples
