//===- Nvvm.h - From a GPU kernel's IR to PTX -----------------------------===//

#pragma once

#include "compiler/Codegen/Common/KernelBuilder.h"
#include "compiler/Codegen/Gpu/Backend.h"

namespace weir::codegen::ptx {

inline constexpr int64_t kWarpThreads = 32;

/// As in 80 for sm_80, and 70 for PTX 7.0.
struct Isa {
  int architecture, version;
};

/// Calls `llvm.nvvm.NAME`. Without a `result` type, it gives null.
Value callNvvm(ImplicitLocOpBuilder &b, const Twine &name, Type result,
               ValueRange operands);

/// The members of a structure, as a call with several results gives it.
Values unpack(ImplicitLocOpBuilder &b, Value results);

/// The directives with which a file of PTX starts.
std::string getHeader(Isa isa);

/// The kernel's PTX, without those directives. It consumes the module.
FailureOr<std::string> compileToPtx(gpu::KernelCode &kernel, Isa isa);

} // namespace weir::codegen::ptx
