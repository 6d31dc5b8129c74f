//===- CudaInterop.h - Memory and streams that other libraries share ------===//

#pragma once

#include "hal_drivers/cuda/CudaBuffer.h"
#include "runtime/hal/Interop.h"

namespace weir::hal::cuda {

/// `memory` is that of `device`, which owns the result.
std::unique_ptr<Interop> makeInterop(Device &device, Memory &memory);

} // namespace weir::hal::cuda
