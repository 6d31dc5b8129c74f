#include "runtime/api/Errors.h"

namespace {

/// What is returned when there is no memory for the error itself.
weir_error outOfMemory;

} // namespace

namespace weir::api {

weir_error *wrap(Status status) noexcept {
  if (status.ok())
    return nullptr;
  auto *error = new (std::nothrow) weir_error{std::move(status)};
  return error ? error : &outOfMemory;
}

Status require(const void *pointer, std::string_view name) {
  if (pointer)
    return {};
  return makeError(ErrorCode::InvalidArgument, "'", name, "' must not be NULL");
}

Status require(const weir_devices *devices, std::string_view name) {
  WEIR_TRY(require(static_cast<const void *>(devices), name));
  return devices->origin.check("devices that are already open");
}

Status require(const weir_instance *instance, std::string_view name) {
  WEIR_TRY(require(static_cast<const void *>(instance), name));
  return instance->origin.check("a module that is already on its devices");
}

Status require(const weir_tensor *tensor, std::string_view name) {
  WEIR_TRY(require(static_cast<const void *>(tensor), name));
  return unwrap(tensor)->checkReadableHere();
}

Status requireDevice(const weir_devices *devices, size_t index) {
  WEIR_TRY(require(devices, "devices"));
  if (index < devices->set->size())
    return {};
  return makeError(ErrorCode::InvalidArgument, "found device index ", index,
                   ", expected one below ", devices->set->size());
}

Status checkOptions(const void *options, size_t knownBytes) {
  if (!options)
    return {};
  size_t size = *static_cast<const size_t *>(options);
  if (size < knownBytes)
    return makeError(ErrorCode::InvalidArgument, "found struct_size ", size,
                     ", expected ", knownBytes);
  std::span bytes(static_cast<const char *>(options), size);
  for (char later : bytes.subspan(knownBytes))
    if (later != 0)
      return makeError(ErrorCode::Unsupported,
                       "an option that this library does not know is set");
  return {};
}

} // namespace weir::api

weir_error_code weir_error_get_code(const weir_error *error) {
  using weir::ErrorCode;
  if (error == &outOfMemory)
    return WEIR_ERROR_OUT_OF_MEMORY;
  switch (error->status.code()) {
  case ErrorCode::InvalidArgument:
  case ErrorCode::Damaged:
    return WEIR_ERROR_INVALID_ARGUMENT;
  case ErrorCode::NotFound:
    return WEIR_ERROR_NOT_FOUND;
  case ErrorCode::Unavailable:
    return WEIR_ERROR_UNAVAILABLE;
  case ErrorCode::Unsupported:
    return WEIR_ERROR_UNSUPPORTED;
  case ErrorCode::OutOfMemory:
    return WEIR_ERROR_OUT_OF_MEMORY;
  case ErrorCode::Timeout:
    return WEIR_ERROR_TIMEOUT;
  case ErrorCode::Cancelled:
    return WEIR_ERROR_CANCELLED;
  case ErrorCode::System:
  case ErrorCode::Internal:
    break;
  }
  return WEIR_ERROR_INTERNAL;
}

const char *weir_error_get_message(const weir_error *error) {
  return error == &outOfMemory ? "out of host memory"
                               : error->status.message().c_str();
}

void weir_error_free(weir_error *error) {
  if (error != &outOfMemory)
    delete error;
}
