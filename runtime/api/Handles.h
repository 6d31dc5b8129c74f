//===- Handles.h - What the C API's handles hold --------------------------===//
// Private to the library, its tools and its tests.

#pragma once

#include "runtime/include/weir/weir.h"
#include "runtime/vm/Instance.h"

namespace weir::api {

/// A module, and its signatures as the C API shows them.
struct ReflectedModule {
  Ref<const vm::Module> module;
  /// The signatures point into the module, and into `parts`.
  std::vector<weir_function> functions;
  std::vector<Ref<const void>> parts;
};

/// A `weir_tensor` is a `vm::Tensor`, so a call needs no wrapper for each.
inline vm::Tensor *unwrap(weir_tensor *tensor) {
  return reinterpret_cast<vm::Tensor *>(tensor);
}
inline const vm::Tensor *unwrap(const weir_tensor *tensor) {
  return reinterpret_cast<const vm::Tensor *>(tensor);
}
inline weir_tensor *wrap(std::unique_ptr<vm::Tensor> tensor) {
  return reinterpret_cast<weir_tensor *>(tensor.release());
}

Result<io::TensorType> convert(const weir_type &type);
/// The result points into `sharding`.
weir_sharding reflect(const collectives::Sharding &sharding);

/// `weir_devices_open`, or with a communicator, `weir_devices_join`.
Status openDevices(const char *list, const weir_module *module,
                   const Ref<hal::Communicator> &communicator,
                   weir_devices **out_devices);

/// `weir_tensor_create`, which needs no copy if `lender` keeps `data` valid.
Status makeTensor(const weir_devices *devices, size_t deviceIndex,
                  const weir_type *type, const void *data, size_t sizeBytes,
                  const Ref<const void> &lender, weir_tensor **out_tensor);
/// An owner for borrowed memory. Calls `release`, unless that is null, when the
/// last copy of the owner is destroyed, or if making the owner throws.
Ref<const void> makeLender(void (*release)(void *), void *context);

/// The index of `function`, which may be any pointer, in the instance's module.
Result<uint32_t> findFunction(const weir_instance &instance,
                              const weir_function *function);

/// `weir_instance_call`, which also fills in `trace` if there is one.
weir_error *callWithTrace(weir_instance *instance,
                          const weir_function *function,
                          std::span<weir_tensor *const> inputs,
                          std::span<weir_tensor *> outputs,
                          Ref<vm::Trace> trace);

} // namespace weir::api

struct weir_error {
  weir::Status status;
};

struct weir_module {
  weir::Ref<const weir::api::ReflectedModule> reflected;
};

struct weir_devices {
  explicit weir_devices(weir::Ref<const weir::vm::DeviceSet> set);

  weir::Ref<const weir::vm::DeviceSet> set;
  /// The topology points into `set`.
  weir::Ref<const weir_topology> topology;
  weir::ProcessStamp origin;
};

struct weir_weights {
  std::vector<weir::io::Checkpoint> checkpoints;
};

struct weir_instance {
  weir::Ref<const weir::api::ReflectedModule> reflected;
  weir::Ref<weir::vm::Instance> instance;
  weir_devices devices;
  weir::ProcessStamp origin;
};
