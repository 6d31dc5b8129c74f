//===- Requirements.h - Matching kernels' needs to a device ---------------===//
// A device lists its capabilities, and a module's target its requirements:
//
//   Requirement   Is met by the capability
//   NAME          NAME
//   NAME>=N       NAME=M, where M is at least N
//   sm_N          sm_M, where M is at least N: a later GPU runs earlier PTX
//
// The drivers match them at load, and the compiler against a saved topology.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace weir::hal {

/// The number after `prefix`, such as `sm_` or `cores=`, in the first of
/// `capabilities` that has the prefix.
std::optional<uint64_t> findNumber(std::span<const std::string> capabilities,
                                   std::string_view prefix);

/// The requirements that `capabilities` do not meet, as text for a message:
/// `shaderFloat64, maxLoopIterations>=99 (it has 64)`. Empty if all are met.
std::string listUnmet(std::span<const std::string> requirements,
                      std::span<const std::string> capabilities);

} // namespace weir::hal
