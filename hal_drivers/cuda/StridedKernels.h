//===- StridedKernels.h - The kernels that run strided copies -------------===//

#pragma once

#include "hal_drivers/cuda/CudaExecutable.h"
#include "runtime/hal/StridedCopy.h"

namespace weir::hal::cuda {

/// A kernel for each size of unit and number of axes, compiled at its first
/// use. Threading: any thread may use it.
class StridedKernels {
public:
  struct Launch {
    CUDA_KERNEL_NODE_PARAMS_v1 kernel;
    /// The parameters after the addresses of the first run's two ends.
    std::vector<CUdeviceptr> numbers;
  };

  explicit StridedKernels(Ref<const Context> context)
      : context(std::move(context)) {}

  Result<Launch> prepare(const StridedCopy &copy);

private:
  Ref<const Context> context;
  std::mutex mutex;
  std::map<std::pair<uint32_t, size_t>, Ref<Executable>> loaded;
};

} // namespace weir::hal::cuda
