//===- weir.hpp - Owning handles for Weir's C API -------------------------===//
// Adds only ownership: pass `handle.get()` to the functions of weir.h, and
// `weir::out(handle)` where they make one. Needs C++17, and throws nothing.
//
//   weir::ModulePtr module;
//   if (weir::ErrorPtr error{weir_module_load(path, weir::out(module))})
//     std::puts(weir_error_get_message(error.get()));

#pragma once

#include "weir.h"

#include <memory>
#include <vector>

namespace weir {
namespace detail {

struct HandleDeleter {
  void operator()(weir_error *error) const { weir_error_free(error); }
  void operator()(weir_module *module) const { weir_module_release(module); }
  void operator()(weir_devices *list) const { weir_devices_release(list); }
  void operator()(weir_weights *files) const { weir_weights_release(files); }
  void operator()(weir_tensor *tensor) const { weir_tensor_release(tensor); }
  void operator()(weir_instance *instance) const {
    weir_instance_release(instance);
  }
};

template <typename T>
using HandlePtr = std::unique_ptr<T, HandleDeleter>;

/// An output argument, which its owner adopts when the full expression ends.
template <typename T>
class OutHandle {
public:
  explicit OutHandle(HandlePtr<T> &owner) : owner(owner) {}
  OutHandle(const OutHandle &) = delete;
  OutHandle &operator=(const OutHandle &) = delete;
  ~OutHandle() { owner.reset(handle); }
  operator T **() { return &handle; }

private:
  HandlePtr<T> &owner;
  T *handle = nullptr;
};

} // namespace detail

using ErrorPtr = detail::HandlePtr<weir_error>;
using ModulePtr = detail::HandlePtr<weir_module>;
using DevicesPtr = detail::HandlePtr<weir_devices>;
using WeightsPtr = detail::HandlePtr<weir_weights>;
using TensorPtr = detail::HandlePtr<weir_tensor>;
using InstancePtr = detail::HandlePtr<weir_instance>;

/// Lets a function of weir.h fill `owner`.
template <typename T>
detail::OutHandle<T> out(detail::HandlePtr<T> &owner) {
  return detail::OutHandle<T>(owner);
}

/// weir_instance_call, whose results replace `outputs` if it succeeds. So the
/// inputs may be among the last call's `outputs`.
[[nodiscard]] inline ErrorPtr call(weir_instance *instance,
                                   const weir_function *function,
                                   const std::vector<weir_tensor *> &inputs,
                                   std::vector<TensorPtr> &outputs) {
  std::vector<weir_tensor *> results(function ? function->output_count : 0);
  outputs.reserve(results.size());
  ErrorPtr error{weir_instance_call(instance, function, inputs.data(),
                                    inputs.size(), results.size(),
                                    results.data())};
  if (error)
    return error;
  outputs.clear();
  for (weir_tensor *result : results)
    outputs.emplace_back(result);
  return nullptr;
}

} // namespace weir
