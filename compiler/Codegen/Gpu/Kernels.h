//===- Kernels.h - The GPU emitters, and the IR that they write -----------===//
// Vulkan and CUDA share their kernels. A kernel is an `llvm.func` with an
// `!llvm.ptr<1>` for each binding. Beside `CudaInstructions`, it holds only:
//
// - `arith`, `math` and `scf` (`for`, `if`, `while`), as `Elementwise.h` says.
//   A `math.fma` may round twice, unless it has `kExactAttr`.
//   `arith.truncf` may also give bf16, and `math.exp2` of f32 is approximate.
// - `vector.broadcast`, `extract`, `from_elements`, `shuffle` and
//   `reduction <or>`, on vectors of up to 8 lanes, at constant positions.
// - `llvm.getelementptr` with one signed index, and `llvm.load` and
//   `llvm.store` of scalars and vectors, which state their true alignment.
//   A vector of over 4 lanes has at most 4 aligned words.
// - `llvm.atomicrmw`, relaxed, of an i32, or on CUDA an i64.
// - `llvm.mlir.addressof` of an array in address space 3: shared memory. The
//   array is reached by one `getelementptr`, and only as its own element type.
// - `gpu.thread_id x`, `gpu.block_id x` and `gpu.subgroup_size`, each followed
//   by `arith.index_castui`; `gpu.barrier`; and `gpu.shuffle xor` of an i32,
//   whose second result is not used.
// - On Vulkan, the ops of `MatrixOps.td`. A kernel that has those may reach its
//   shared memory as any type.
//
// Workgroups and grids have one dimension. A subgroup (a warp) holds a power of
// two of neighbouring threads. A kernel that shuffles has a multiple of 128
// threads, all of which reach each shuffle and each barrier. Every buffer must
// be aligned to 16 bytes; a view need not be.

#pragma once

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Codegen/Gpu/GpuBuilder.h"
#include "compiler/Codegen/Target.h"

namespace weir::codegen::gpu {

/// Writes the kernel of the evaluator's dispatch, as `b.config` says. Which
/// thread stores an element of a product or of a `columns` reduction may depend
/// only on that, on the op's shapes, and on how its operands lie in memory.
using Emitter = void(GpuBuilder &b, Evaluator &evaluator);
Emitter emitLoop, emitRows, emitColumns, emitGemv, emitGemm, emitSort,
    emitMerge, emitScatter, emitAtomicScatter, emitScan, emitAttention;

/// `sum`, plus the dot product of two words of four bytes, as by `dp4a`.
using DotBytes = Value(GpuBuilder &b, Value unsignedBytes, Value signedBytes,
                       Value sum);
void emitPackedGemv(GpuBuilder &b, Evaluator &evaluator,
                    function_ref<DotBytes> dotBytes);

class MatrixUnit;
/// Gives a target's matrix instructions for one type of factor.
using MakeMatrixUnit =
    function_ref<std::unique_ptr<MatrixUnit>(GpuBuilder &b, Type factor)>;
void emitMatrixGemm(GpuBuilder &b, Evaluator &evaluator,
                    MakeMatrixUnit makeUnit);

struct CudaInstructions {
  MakeMatrixUnit makeMatrixUnit;
  function_ref<DotBytes> dotBytes;
};

/// Emits each distinct kernel, and has `legalize` adapt its IR to the target.
LogicalResult emitKernels(Target &target, function_ref<void(ModuleOp)> legalize,
                          const CudaInstructions &cuda = {});

/// On a kernel's function: it needs registers for the loads that it has in
/// flight more than it needs many resident workgroups.
inline constexpr StringLiteral kKeepsLoadsAttr = "weir.keeps_loads";

/// On a `getelementptr` into a binding that holds booleans.
inline constexpr StringLiteral kBooleansAttr = "weir.booleans";

LLVM::LLVMFuncOp getFunction(ModuleOp kernel);
/// The threads of each workgroup.
int64_t getThreads(ModuleOp kernel);

} // namespace weir::codegen::gpu
