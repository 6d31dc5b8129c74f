#include "hal_drivers/cuda/cublas/CaptureGate.h"

#include <cstring>
#include <link.h>
#include <map>

namespace weir::hal::cuda {

/// PyTorch, JAX and CuPy load this library. cuBLASLt and NCCL do not.
static bool isCudaRuntimeLoaded() {
  auto isRuntime = [](dl_phdr_info *library, size_t, void *) -> int {
    return std::strstr(library->dlpi_name, "libcudart") != nullptr;
  };
  return ::dl_iterate_phdr(isRuntime, nullptr) != 0;
}

Result<Ref<CaptureGate>> CaptureGate::of(CUdevice gpu) {
  static std::mutex mutex;
  // Never destroyed, since a device may be opened as the process ends.
  static auto &gates = *new std::map<CUdevice, Ref<CaptureGate>>;
  std::scoped_lock lock(mutex);
  Ref<CaptureGate> &gate = gates[gpu];
  if (gate.use_count() > 1)
    return gate;
  unsigned flags = 0;
  int isActive = 0;
  WEIR_TRY(WEIR_CU(DevicePrimaryCtxGetState, gpu, &flags, &isActive));
  if (!gate || !isActive)
    gate = std::make_shared<CaptureGate>();
  if (isActive && !gate->staysActive)
    gate->close();
  return gate;
}

std::unique_lock<std::mutex> CaptureGate::enter() {
  if (!isClosed && isCudaRuntimeLoaded())
    close();
  std::unique_lock lock(mutex);
  if (isClosed)
    lock.unlock();
  return lock;
}

void CaptureGate::close() {
  if (isClosed)
    return;
  std::scoped_lock lock(mutex);
  isClosed = true;
}

} // namespace weir::hal::cuda
