#include "hal_drivers/cuda/cublas/CublasApi.h"

#include "hal_drivers/cuda/Api.h"
#include "runtime/base/Exit.h"

namespace weir::hal::cuda {

static CublasApi functions;

static Status openLibrary() {
  // The test double has a link for each of these, which hides the real library.
  constexpr int kNewest = 13, kOldest = 11;
  int driverVersion = 0;
  WEIR_TRY(WEIR_CU(DriverGetVersion, &driverVersion));
  // A library needs a driver for its own major version of CUDA, or a later one.
  int newest = std::min(kNewest, driverVersion / 1000);
  for (int major = newest; major >= kOldest; --major) {
    void *library = ::dlopen(concat("libcublasLt.so.", major).c_str(),
                             RTLD_NOW | RTLD_LOCAL);
#define WEIR_CUBLAS_RESOLVE(name)                                              \
  if (!library || !resolve(library, "cublasLt" #name, functions.name))         \
    continue;
    WEIR_CUBLAS_FUNCTIONS(WEIR_CUBLAS_RESOLVE)
#undef WEIR_CUBLAS_RESOLVE
    // The library's own handlers would otherwise run first.
    drainAtExit();
    return {};
  }
  return makeError(ErrorCode::Unavailable, "found no libcublasLt.so.", newest,
                   ", nor an older one from CUDA 11.5 on");
}

Status loadCublas() {
  static const Status status = openLibrary();
  return status;
}

const CublasApi &cublas() { return functions; }

Status checkCublas(cublasStatus_t status, const char *function) {
  if (status == CUBLAS_STATUS_SUCCESS)
    return {};
  return makeError(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::OutOfMemory
                                                        : ErrorCode::System,
                   function, " gave ", functions.GetStatusName(status));
}

} // namespace weir::hal::cuda
