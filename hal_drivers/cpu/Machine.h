//===- Machine.h - The processor's features and floating-point mode -------===//

#pragma once

#include "runtime/base/Status.h"

#include <span>
#include <vector>

namespace weir::hal::cpu {

/// What the processor calls itself, or else its architecture.
std::string modelName();

/// The architecture, the features that kernels may use, as LLVM spells them,
/// `cores=N`, and `l2Bytes=N` if the system knows the size of a core's L2.
std::vector<std::string> listCapabilities(uint32_t coreCount);

/// `Unsupported` unless this processor has the architecture and the features.
Status checkRequirements(std::span<const std::string> requirements);

/// While this guard lives, the thread rounds to nearest, traps nothing, and
/// flushes subnormals to zero, since they can make a kernel many times slower.
class KernelFloatMode {
public:
  KernelFloatMode();
  KernelFloatMode(const KernelFloatMode &) = delete;
  KernelFloatMode &operator=(const KernelFloatMode &) = delete;
  ~KernelFloatMode();

private:
  uint64_t saved;
};

} // namespace weir::hal::cpu
