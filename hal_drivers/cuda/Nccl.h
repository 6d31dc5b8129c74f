//===- Nccl.h - Collectives among distinct GPUs ---------------------------===//

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "runtime/hal/Clique.h"

namespace weir::hal::cuda {

/// Opens `libnccl.so.2` when it is first asked to identify a GPU.
std::unique_ptr<CliqueMaker> makeNcclMaker(Ref<const Context> context);

} // namespace weir::hal::cuda
