//===- Errors.h - Turns every failure into a weir_error -------------------===//

#pragma once

#include "runtime/api/Handles.h"

namespace weir::api {

/// NULL for success.
weir_error *wrap(Status status) noexcept;

/// Runs the body of an entry point, which gives a Status and may throw.
template <typename Body>
weir_error *guard(Body body) noexcept {
  try {
    return wrap(body());
  } catch (...) {
    return wrap(currentException());
  }
}

/// Fails if `pointer`, the argument called `name`, is NULL.
Status require(const void *pointer, std::string_view name);

/// Fails if an output argument is NULL, and otherwise clears what it points to.
template <typename T>
Status clearOutput(T **output, std::string_view name) {
  if (output)
    *output = nullptr;
  return require(static_cast<const void *>(output), name);
}

} // namespace weir::api
