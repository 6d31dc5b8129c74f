//===- CpuKernel.h - How the CPU driver calls a kernel --------------------===//
// A CPU image is an ELF shared library that exports each kernel by its name.

#pragma once

#include <cstdint>

namespace weir::schema {

/// Runs one workgroup of a grid that is flat along x. `scratch` is aligned to
/// 64 bytes, is the caller's alone, and keeps nothing from call to call.
using CpuKernel = void (*)(void *const *bindings, void *scratch,
                           int64_t workgroup);

} // namespace weir::schema
