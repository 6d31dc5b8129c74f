#include "hal_drivers/cuda/Api.h"

#include "runtime/base/Exit.h"
#include "runtime/base/Fork.h"

namespace weir::hal::cuda {
namespace {

Api functions;

template <typename Function>
Status require(void *library, const char *symbol, Function &function) {
  if (resolve(library, symbol, function))
    return {};
  return makeError(ErrorCode::Unavailable, "libcuda.so.1 has no ", symbol,
                   "; the NVIDIA driver must be for CUDA 11.4 or later");
}

Status openLibrary() {
  // The library is never closed, since its threads outlive its contexts.
  void *library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return makeError(ErrorCode::Unavailable,
                     "the NVIDIA driver is not installed: ", ::dlerror());
#define WEIR_CUDA_RESOLVE(name, suffix, version)                               \
  WEIR_TRY(require(library, "cu" #name #suffix, functions.name));
  WEIR_CUDA_FUNCTIONS(WEIR_CUDA_RESOLVE)
#undef WEIR_CUDA_RESOLVE
#define WEIR_CUDA_RESOLVE(name, suffix, version)                               \
  resolve(library, "cu" #name #suffix, functions.name);
  WEIR_CUDA_OPTIONAL_FUNCTIONS(WEIR_CUDA_RESOLVE)
#undef WEIR_CUDA_RESOLVE
  drainAtExit();
  Status started = WEIR_CU(Init, 0);
  return started.ok() ? started
                      : Status(ErrorCode::Unavailable, started.message());
}

ErrorCode classify(CUresult result) {
  switch (result) {
  case CUDA_ERROR_OUT_OF_MEMORY:
    return ErrorCode::OutOfMemory;
  case CUDA_ERROR_INVALID_IMAGE:
  case CUDA_ERROR_INVALID_PTX:
  case CUDA_ERROR_NOT_FOUND:
    return ErrorCode::Damaged;
  case CUDA_ERROR_NO_BINARY_FOR_GPU:
  case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
  case CUDA_ERROR_NOT_SUPPORTED:
    return ErrorCode::Unsupported;
  case CUDA_ERROR_DEVICE_UNAVAILABLE:
  case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    return ErrorCode::Unavailable;
  default:
    return ErrorCode::System;
  }
}

} // namespace

Status loadApi() {
  static const ProcessStamp origin;
  WEIR_TRY(origin.check("CUDA, once it has been started,"));
  static const Status status = openLibrary();
  return status;
}

const Api &api() { return functions; }

Status check(CUresult result, const char *function) {
  if (result == CUDA_SUCCESS)
    return {};
  const char *name = nullptr, *meaning = nullptr;
  if (functions.GetErrorName(result, &name) != CUDA_SUCCESS ||
      functions.GetErrorString(result, &meaning) != CUDA_SUCCESS)
    return makeError(classify(result), function, " gave CUDA error ",
                     static_cast<int>(result));
  return makeError(classify(result), function, " gave ", name, " (", meaning,
                   ")");
}

} // namespace weir::hal::cuda
