//===- Target.h - What a kind of device gives the rest of the compiler ----===//

#pragma once

#include "compiler/Fusion/FusionOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <array>
#include <string>
#include <vector>

namespace weir::codegen {

/// A kernel is bound to its dispatch's operands, and then to its results. It
/// needs each aligned only to its element type, but runs best at 64 bytes.
struct Kernel {
  /// Its symbol in the executable, which also names it in traces.
  std::string name;
  /// How many workgroups run, in any order or all at once.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  /// Private memory that each running workgroup needs.
  uint64_t scratchBytes = 0;
  /// The threads of one workgroup, or zero if the image itself fixes them.
  uint32_t workgroupSize = 0;
};

/// All of a module's kernels for one target.
struct Executable {
  /// What a device must have, by name. For the CPU: the architecture, and then
  /// its features as LLVM spells them, as in `x86_64`, `avx2`, `fma`.
  std::vector<std::string> requirements;
  std::vector<Kernel> kernels;
  /// The code, in the form that the target's driver loads.
  std::string image;
  /// The index in `kernels` for each dispatch. Equal dispatches share one.
  DenseMap<Operation *, uint32_t> kernelOf;
};

class Target {
public:
  virtual ~Target() = default;

  /// The name that `--target` and the HAL driver share.
  virtual StringRef getName() const = 0;

  /// Makes a kernel for each dispatch of `module`, which is this target's own
  /// copy of the partitioned program. It may first add, split and rewrite
  /// dispatches inside partitions and globals, and give layouts to globals and
  /// to values that stay inside a partition. It leaves the rest as it is: the
  /// globals, the partitions and their results, transfers and control flow.
  virtual FailureOr<Executable> compile(ModuleOp module) = 0;
};

/// `cpu` is `native`, or a name such as `x86-64-v3` or `neoverse-n1`.
llvm::Expected<std::unique_ptr<Target>> createCpuTarget(StringRef cpu);

std::unique_ptr<Target> createVulkanTarget();

/// `arch` is the oldest GPU to run on, such as `sm_80`.
llvm::Expected<std::unique_ptr<Target>> createCudaTarget(StringRef arch);

} // namespace weir::codegen
