//===- Resources.h - How much of the machine this process may use ---------===//

#pragma once

#include <cstdint>

namespace weir::hal::cpu {

/// The cores in the affinity mask, or fewer if a cgroup's quota says so.
uint32_t countUsableCores();

/// Physical memory and swap.
uint64_t totalMemoryBytes();

} // namespace weir::hal::cpu
