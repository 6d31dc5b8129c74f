//===- Nvvm.h - What only CUDA's kernels are made of ----------------------===//

#pragma once

#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::ptx {

/// Calls `llvm.nvvm.NAME`. Without a `result` type, it gives null.
Value callNvvm(ImplicitLocOpBuilder &b, const Twine &name, Type result,
               ValueRange operands);

std::unique_ptr<gpu::MatrixUnit> makeTensorCores(gpu::GpuBuilder &b,
                                                 Type factor, bool isAmpere);

} // namespace weir::codegen::ptx
