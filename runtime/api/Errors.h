//===- Errors.h - Turns every failure into a weir_error -------------------===//

#pragma once

#include "runtime/api/Handles.h"
#include "runtime/base/Exit.h"

namespace weir::api {

/// Converts a status to the C API's error, which is NULL for success.
weir_error *wrap(Status status) noexcept;

/// Runs the body of an entry point, which gives a Status and may throw.
template <typename Body>
weir_error *guard(Body body) noexcept {
  ExitDelay delay;
  try {
    if (ExitDelay::isTooLate())
      return wrap({ErrorCode::Cancelled, "the process is exiting"});
    return wrap(body());
  } catch (...) {
    return wrap(currentException());
  }
}

/// Deletes a handle that may be the last to hold a device. The handle is leaked
/// instead in the child of a fork, and if another thread is exiting.
template <typename Handle>
void release(Handle *handle) {
  ExitDelay delay;
  if (handle && !handle->origin.isInherited() && !ExitDelay::isTooLate())
    delete handle;
}

/// Fails if `pointer`, the argument called `name`, is NULL.
Status require(const void *pointer, std::string_view name);
/// These overloads also fail in a forked child, for a handle that it cannot
/// use.
Status require(const weir_devices *devices, std::string_view name);
Status require(const weir_instance *instance, std::string_view name);
Status require(const weir_tensor *tensor, std::string_view name);

/// Fails unless `index` is that of one of `devices`, which must be usable.
Status requireDevice(const weir_devices *devices, size_t index);
/// Fails unless options that start with their size, and may be NULL, have
/// `knownBytes` and set nothing after those.
Status checkOptions(const void *options, size_t knownBytes);

/// Fails if an output argument is NULL, and otherwise clears what it points to.
template <typename T>
Status clearOutput(T **output, std::string_view name) {
  if (output)
    *output = nullptr;
  return require(static_cast<const void *>(output), name);
}

} // namespace weir::api
