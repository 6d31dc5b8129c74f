//===- Machine.h - The processor's features and floating-point mode -------===//

#pragma once

#include "runtime/base/Status.h"

#include <span>
#include <vector>

namespace weir::hal::cpu {

/// What the processor calls itself, or else its architecture.
std::string modelName();

/// The architecture, and then all the features that kernels may use here.
std::vector<std::string> listCapabilities();

/// Checks an architecture, and then features, as LLVM spells them.
Status checkRequirements(std::span<const std::string> requirements);

/// While this lives, the thread rounds to nearest, traps nothing, and flushes
/// subnormals to zero, since they can make a kernel many times slower.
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
