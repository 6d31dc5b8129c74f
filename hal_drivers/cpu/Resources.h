//===- Resources.h - How much of the machine this process may use ---------===//
// A process is held to the limits of its cgroup, and of every cgroup above that
// one. `root` is the folder in which `proc` and `sys` lie.

#pragma once

#include <cstdint>
#include <string>

namespace weir::hal::cpu {

/// The cores in the affinity mask, or fewer if a cgroup's quota says so.
uint32_t countUsableCores(const std::string &root = "");

/// Physical memory and swap, or less if a cgroup's limit says so.
uint64_t countUsableMemoryBytes(const std::string &root = "");

} // namespace weir::hal::cpu
