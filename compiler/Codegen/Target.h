//===- Target.h - One target's copy of the program, and its passes --------===//
// A target's passes may add, split, merge and rewrite dispatches inside
// partitions and globals, and add globals or give them layouts. They leave the
// rest as it is: the ops that have a `stream.id`, and their results.

#pragma once

#include "compiler/Cost/Machine.h"
#include "compiler/Dialects/Fusion/FusionOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <array>

namespace weir::codegen {

/// A kernel's arguments are its dispatch's operands, and then its results. They
/// need only the alignment of their elements, but 64 bytes is fastest.
struct Kernel {
  /// Its symbol in the executable, which also names it in traces.
  std::string name;
  /// How many workgroups run, in any order or all at once.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  /// Private memory that each running workgroup needs.
  uint64_t scratchBytes = 0;
  /// The threads of one workgroup, or zero if the image itself fixes them.
  uint32_t workgroupSize = 0;
  /// One function, and any shared memory, in the dialects that LLVM's or
  /// SPIR-V's lowering takes. Lowering consumes it.
  OwningOpRef<ModuleOp> ir;
  /// On Vulkan: what classes of device run instead, best first. Each names its
  /// class in `variant`.
  std::vector<Kernel> variants;
  StringRef variant;
};

struct Target {
  Machine machine;
  OwningOpRef<ModuleOp> program;

  /// From `emitKernels` on. Equal dispatches share an index in `kernels`.
  std::vector<Kernel> kernels;
  DenseMap<Operation *, uint32_t> kernelOf;

  /// From `lowerKernels` on: the code, in the form that the driver loads, and
  /// what a device must have to run it, such as `x86_64`, `avx2` or `sm_80`.
  std::string image;
  std::vector<std::string> requirements;
};

// `Pipeline.cpp` gives the order of these passes.

namespace cpu {
LogicalResult configure(Target &target);
LogicalResult assignLayouts(Target &target);
LogicalResult splitLaunches(Target &target);
LogicalResult emitKernels(Target &target);
LogicalResult lowerKernels(Target &target);
} // namespace cpu

namespace gpu {
LogicalResult fuseExpansions(Target &target);
LogicalResult regroupLongRows(Target &target);
LogicalResult fuseScatterIndices(Target &target);
LogicalResult configure(Target &target);
LogicalResult splitLaunches(Target &target);
LogicalResult mergeLaunches(Target &target);
} // namespace gpu

namespace spirv {
LogicalResult emitKernels(Target &target);
LogicalResult lowerKernels(Target &target);
} // namespace spirv

namespace ptx {
LogicalResult offerToCublas(Target &target);
LogicalResult mergeLaunches(Target &target);
LogicalResult emitKernels(Target &target);
LogicalResult lowerKernels(Target &target);
} // namespace ptx

} // namespace weir::codegen
