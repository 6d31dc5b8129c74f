//===- CpuKernel.h - How the CPU driver calls a kernel --------------------===//
// A CPU image is an ELF shared library that exports each kernel by its name.

#pragma once

#include <cstdint>

namespace weir::schema {

/// Runs one workgroup of a grid that is flat along x. `scratch` is aligned to
/// 64 bytes, belongs to the calling thread, and is not preserved between calls.
using CpuKernel = void (*)(void *const *bindings, void *scratch,
                           int64_t workgroup);

} // namespace weir::schema
