//===- MatrixAttention.h - Attention on a matrix unit ---------------------===//

#pragma once

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {

/// The size of a square fragment of 16-bit elements, or of their sums.
inline constexpr int64_t kFragment = 16;

/// Whether both products have operands of 16 bits, which the machine's matrix
/// units multiply. Only then has the program itself rounded its weights.
bool fitsMatrixUnit(const Attention &attention, const Machine &machine);

/// The `attention` emitter, for a configuration that has a `warp_tile`.
void emitMatrixAttention(GpuBuilder &b, Evaluator &evaluator,
                         MakeMatrixUnit makeMatrixUnit);

} // namespace weir::codegen::gpu
