//===- CudaDriver.h - NVIDIA GPUs, through the CUDA driver API ------------===//

#pragma once

#include "runtime/hal/Driver.h"

namespace weir::hal::cuda {

Driver driver();

} // namespace weir::hal::cuda
