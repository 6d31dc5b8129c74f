//===- Instances.cpp - Devices, weights, instances and calls --------------===//

#include "runtime/api/Errors.h"
#include "runtime/hal/DriverRegistry.h"
#include "runtime/vm/Scheduler.h"

#include <algorithm>

using namespace weir;
using namespace weir::api;

const char *weir_driver_get_name(size_t index) {
  std::span<const hal::Driver> drivers = hal::builtInDrivers();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal.
  return index < drivers.size() ? drivers[index].name.data() : nullptr;
}

weir_error *weir_driver_count_devices(size_t index, size_t *out_count) {
  return guard([&]() -> Status {
    WEIR_TRY(require(out_count, "out_count"));
    *out_count = 0;
    std::span<const hal::Driver> drivers = hal::builtInDrivers();
    if (index >= drivers.size())
      return makeError(ErrorCode::InvalidArgument, "found driver index ", index,
                       ", expected one below ", drivers.size());
    WEIR_ASSIGN(*out_count, drivers[index].countDevices());
    return {};
  });
}

Status api::openDevices(const char *list, const weir_module *module,
                        const Ref<hal::Communicator> &communicator,
                        weir_devices **out_devices) {
  if (!module)
    WEIR_TRY(require(list, "list"));
  std::span<const hal::Driver> drivers = hal::builtInDrivers();
  WEIR_ASSIGN(auto set,
              list ? vm::DeviceSet::open(drivers, list, communicator)
                   : vm::DeviceSet::openDefault(
                         drivers, *module->reflected->module, communicator));
  if (module)
    WEIR_TRY(set->checkCount(*module->reflected->module));
  *out_devices = new weir_devices(std::move(set));
  return {};
}

weir_error *weir_devices_open(const char *list, const weir_module *module,
                              weir_devices **out_devices) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_devices, "out_devices"));
    return openDevices(list, module, nullptr, out_devices);
  });
}

weir_error *weir_devices_set_timeout(const weir_devices *devices,
                                     uint64_t timeout_ns) {
  return guard([&]() -> Status {
    WEIR_TRY(require(devices, "devices"));
    if (devices->set->communicator())
      return makeError(ErrorCode::Unsupported,
                       "joined processes cannot repeat a call; they have the "
                       "timeout of weir_join_options");
    devices->set->scheduler().limitWaits(std::chrono::nanoseconds(
        std::min<uint64_t>(timeout_ns, hal::kForever.count())));
    return {};
  });
}

void weir_devices_release(weir_devices *devices) { release(devices); }

weir_error *weir_weights_open(const char *const *paths, size_t path_count,
                              weir_weights **out_weights) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_weights, "out_weights"));
    if (path_count > 0)
      WEIR_TRY(require(static_cast<const void *>(paths), "paths"));
    auto weights = std::make_unique<weir_weights>();
    for (const char *path : std::span(paths, path_count)) {
      WEIR_TRY(require(path, "paths[i]"));
      WEIR_ASSIGN(weights->checkpoints.emplace_back(),
                  io::Checkpoint::open(path));
    }
    *out_weights = weights.release();
    return {};
  });
}

void weir_weights_release(weir_weights *weights) { delete weights; }

weir_error *weir_instance_create(const weir_module *module,
                                 const weir_devices *devices,
                                 const weir_weights *weights,
                                 weir_instance **out_instance) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_instance, "out_instance"));
    WEIR_TRY(require(module, "module"));
    WEIR_TRY(require(devices, "devices"));
    std::span<const io::Checkpoint> checkpoints;
    if (weights)
      checkpoints = weights->checkpoints;
    WEIR_ASSIGN(auto instance, vm::Instance::create(module->reflected->module,
                                                    devices->set, checkpoints));
    *out_instance =
        new weir_instance{module->reflected, std::move(instance), *devices};
    return {};
  });
}

void weir_instance_release(weir_instance *instance) { release(instance); }

Result<uint32_t> api::findFunction(const weir_instance &instance,
                                   const weir_function *function) {
  const std::vector<weir_function> &all = instance.reflected->functions;
  for (uint32_t index = 0; index < all.size(); ++index)
    if (&all[index] == function)
      return index;
  return makeError(ErrorCode::InvalidArgument,
                   "the function is not one of this instance's module");
}

weir_error *api::callWithTrace(weir_instance *instance,
                               const weir_function *function,
                               std::span<weir_tensor *const> inputs,
                               std::span<weir_tensor *> outputs,
                               Ref<vm::Trace> trace) {
  return guard([&]() -> Status {
    std::vector<vm::Tensor *> tensors(inputs.size());
    std::ranges::transform(inputs, tensors.begin(),
                           [](weir_tensor *input) { return unwrap(input); });
    std::ranges::fill(outputs, nullptr);
    WEIR_TRY(require(instance, "instance"));
    for (const vm::Tensor *tensor : tensors)
      if (tensor)
        WEIR_TRY(tensor->origin.check("an input that is already on a device"));
    WEIR_ASSIGN(uint32_t index, findFunction(*instance, function));
    if (outputs.size() != function->output_count)
      return makeError(ErrorCode::InvalidArgument, "found room for ",
                       outputs.size(), " outputs, expected ",
                       function->output_count, " for '", function->name, "'");
    WEIR_ASSIGN(auto results,
                instance->instance->call(index, tensors, std::move(trace)));
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = wrap(std::move(results[i]));
    return {};
  });
}

weir_error *weir_instance_call(weir_instance *instance,
                               const weir_function *function,
                               weir_tensor *const *inputs, size_t input_count,
                               size_t output_count, weir_tensor **out_outputs) {
  // A missing array is reported as an empty one.
  return callWithTrace(instance, function, {inputs, inputs ? input_count : 0},
                       {out_outputs, out_outputs ? output_count : 0}, nullptr);
}

void weir_instance_cancel(weir_instance *instance) {
  instance->instance->cancel();
}
