//===- Session.h - One function of a module, loaded with its inputs -------===//

#pragma once

#include "runtime/api/Handles.h"
#include "runtime/include/weir/weir.hpp"
#include "runtime/tools/weir-run/Values.h"

namespace weir::run {

struct Options {
  std::string module;
  std::optional<std::string> function, devices, trace;
  std::vector<std::string> weights, inputs, outputs, expected, dimensions;
  Tolerance tolerance;
  std::optional<double> benchmarkSeconds, timeoutSeconds;
  bool isDistributed = false, hasNewState = false;
};

/// Calls a function again and again, through the C API.
class Session {
public:
  /// Opens the module, the devices and the arrays, and checks that they agree.
  Status open(const Options &options);
  /// After `open`: loads the weights, which takes longest, and uploads the
  /// inputs.
  Status load(const Options &options);

  /// Calls the function, and waits for its results.
  Status call(Ref<vm::Trace> trace = nullptr);
  /// Between two calls: replaces the state and the donated inputs, and drops
  /// the results.
  Status feedBack();
  /// Copies a result of the last call to the host, in process 0. All processes
  /// must call it.
  Result<std::vector<std::byte>> read(size_t output) const;

  /// The type that a result has with these inputs.
  io::TensorType getOutputType(size_t output) const;

  uint32_t process() const { return devices->set->process(); }
  /// Waits for all processes, and returns the `flag` of process 0.
  Result<bool> broadcastFlag(bool flag) const;
  /// Waits for the other processes to finish, or tells them of a failure.
  Status finish(const Status &outcome) const;

  /// The contents of the `--expect` files.
  std::span<const io::HostTensor> expected() const { return hostExpected; }

  const weir_function &function() const { return *signature; }
  /// What tracing needs, and the C API does not show.
  const vm::Instance &internals() const { return *instance->instance; }
  uint32_t functionIndex() const {
    return signature - weir_module_get_function(module.get(), 0);
  }
  /// How long it took to open the module, devices and weights, and join them.
  std::chrono::nanoseconds loadTime() const { return loading; }
  /// Waits for a call's work within `--timeout`.
  Status wait(const hal::TimePoint &point) const;

private:
  const schema::Function &metadata() const {
    return *module->reflected->module->metadata().functions()->Get(
        functionIndex());
  }
  Status readInputs(const Options &options);
  Status openDevices(const Options &options);
  Status instantiate(const Options &options);
  Status upload(size_t input);
  Status explainTimeout(const Status &status) const;

  ModulePtr module;
  const weir_function *signature = nullptr;
  DevicesPtr devices;
  InstancePtr instance;
  std::vector<io::HostTensor> hostInputs, hostExpected;
  /// The values of the function's sizes, for `hostInputs`.
  std::vector<int64_t> sizes;
  std::vector<TensorPtr> inputs, outputs;
  /// The arrays that the C API takes, kept so that calls allocate none.
  std::vector<weir_tensor *> inputHandles, outputHandles;
  std::chrono::nanoseconds timeout = hal::kForever, loading{};
};

} // namespace weir::run
