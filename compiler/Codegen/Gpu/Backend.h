//===- Backend.h - What the GPU kernels are made of -----------------------===//
// Vulkan and CUDA share their kernels. A back end calls `emitKernels`, and
// translates each one. A kernel is an `llvm.func` with an `!llvm.ptr<1>` for
// each binding, and holds only these ops:
//
// - `arith`, `math` and `scf` (`for`, `if`, `while`), as `Elementwise.h` says.
//   A `math.fma` may round twice, unless it has `kExactAttr`.
// - `vector.broadcast`, `extract`, `from_elements`, `shuffle` and
//   `reduction <or>`, on vectors of up to 4 lanes, at constant positions.
// - `llvm.getelementptr` with one signed index, and `llvm.load` and
//   `llvm.store` of scalars and vectors, which state their true alignment.
// - `llvm.mlir.addressof` of an array in address space 3: shared memory. It is
//   reached by one `getelementptr`, and only as its own element type.
// - `gpu.thread_id x`, `gpu.block_id x` and `gpu.subgroup_size`, each followed
//   by `arith.index_castui`; `gpu.barrier`; and `gpu.shuffle xor` of an i32,
//   whose second result is not used.
//
// Workgroups and grids have one dimension. The subgroup size is a power of two,
// and a subgroup holds neighbouring threads. A kernel that shuffles has a
// multiple of 128 threads, all of which reach each shuffle and each barrier.

#pragma once

#include "compiler/Codegen/Target.h"

namespace weir::codegen {
class Evaluator;
} // namespace weir::codegen

namespace weir::codegen::gpu {

class GpuBuilder;
class Product;

inline constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;

struct KernelCode {
  /// The kernel's function, and the arrays of its shared memory.
  OwningOpRef<ModuleOp> module;
  int64_t threads = 1;
  int64_t sharedBytes = 0;
  /// Bounds for one thread: the iterations of all its loops, and its scalar
  /// operations.
  uint64_t iterations = 0, operations = 0;
};

/// The kernels that a back end can write better than the shared ones.
class Backend {
public:
  virtual ~Backend() = default;

  /// Writes the whole kernel for `product`, or nothing if it returns false.
  /// Several threads may call it at once.
  virtual bool emitProduct(GpuBuilder &b, Evaluator &evaluator,
                           const Product &product) const {
    return false;
  }
};

/// Gives the code for each of `executable.kernels`, which it fills in along
/// with `kernelOf`. A dispatch that takes several launches is made into several
/// dispatches. Every buffer must be aligned to 16 bytes; a view need not be.
std::vector<KernelCode> emitKernels(ModuleOp module, const Backend &backend,
                                    Target &executable);

} // namespace weir::codegen::gpu
