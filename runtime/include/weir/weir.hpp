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
  void operator()(weir_state *state) const { weir_state_release(state); }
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

/// Runs weir_instance_call or weir_state_call, for `count` results.
template <typename Call, typename Callee>
HandlePtr<weir_error>
invoke(Call call, Callee *callee, const weir_function *function,
       const std::vector<weir_tensor *> &inputs, size_t count,
       std::vector<HandlePtr<weir_tensor>> &outputs) {
  std::vector<weir_tensor *> results(count);
  outputs.reserve(count);
  HandlePtr<weir_error> error{call(callee, function, inputs.data(),
                                   inputs.size(), count, results.data())};
  if (error)
    return error;
  outputs.clear();
  for (weir_tensor *result : results)
    outputs.emplace_back(result);
  return nullptr;
}

} // namespace detail

using ErrorPtr = detail::HandlePtr<weir_error>;
using ModulePtr = detail::HandlePtr<weir_module>;
using DevicesPtr = detail::HandlePtr<weir_devices>;
using WeightsPtr = detail::HandlePtr<weir_weights>;
using TensorPtr = detail::HandlePtr<weir_tensor>;
using InstancePtr = detail::HandlePtr<weir_instance>;
using StatePtr = detail::HandlePtr<weir_state>;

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
  return detail::invoke(weir_instance_call, instance, function, inputs,
                        function ? function->output_count : 0, outputs);
}

/// Likewise weir_state_call, whose inputs and outputs leave out the state.
[[nodiscard]] inline ErrorPtr call(weir_state *state,
                                   const weir_function *function,
                                   const std::vector<weir_tensor *> &inputs,
                                   std::vector<TensorPtr> &outputs) {
  size_t count = 0;
  for (size_t i = 0; function && i < function->output_count; ++i)
    count += function->outputs[i]->state ? 0 : 1;
  return detail::invoke(weir_state_call, state, function, inputs, count,
                        outputs);
}

} // namespace weir
