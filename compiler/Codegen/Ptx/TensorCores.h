//===- TensorCores.h - Products of f16 and bf16 matrices ------------------===//

#pragma once

#include "compiler/Codegen/Gpu/Product.h"

namespace weir::codegen::ptx {

/// As `gpu::Backend::emitProduct`, if this architecture's tensor cores take the
/// operands' type.
bool emitTensorCoreProduct(gpu::GpuBuilder &b, Evaluator &evaluator,
                           const gpu::Product &product, int architecture);

} // namespace weir::codegen::ptx
