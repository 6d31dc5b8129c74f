//===- Spirv.h - From a GPU kernel to SPIR-V ------------------------------===//

#pragma once

#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Spirv/Writer.h"

namespace weir::codegen::spirv {

/// Cooperative matrices, through the ops of `MatrixOps.td`.
std::unique_ptr<gpu::MatrixUnit> makeMatrixUnit(gpu::GpuBuilder &b,
                                                Type factor);

/// Makes predicates of the branches that are nested too deeply for a driver.
void flattenBranches(ModuleOp kernel);

/// Has aligned vectors loaded and stored as integers of up to 64 bits, and
/// booleans as whole words.
void packAccesses(ModuleOp kernel);

/// Rewrites the arithmetic that Vulkan lacks, or does too loosely. Afterwards
/// an integer narrower than 32 bits is only moved, selected, resized and used
/// in bitwise ops, and an f16 is only made from its bits and extended. Only a
/// kernel with matrices of f16 still rounds to that type, as its device has it.
void legalize(ModuleOp kernel);

/// Division and square root of f32 or f64, rounded to nearest. A subnormal
/// operand counts as zero only on a device that flushes it. A subnormal
/// quotient may be flushed.
Expr divideCorrectly(const Expr &x, const Expr &y);
Expr sqrtCorrectly(const Expr &x);

/// Translates a legal kernel, in the form of `runtime/schema/VulkanKernel.h`.
FailureOr<Shader> translate(ModuleOp kernel);

} // namespace weir::codegen::spirv
