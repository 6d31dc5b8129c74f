//===- Units.h - Sizes and times, as people write them --------------------===//

#pragma once

#include <cstdint>
#include <string>

namespace weir {

/// As in `512 B` or `1.5 MiB`.
std::string formatBytes(uint64_t bytes);

/// For an option's check: what is wrong with a number of seconds, or nothing.
std::string checkSeconds(const std::string &text);
/// For seconds that have passed that check, or zero.
uint64_t toNanoseconds(double seconds);

} // namespace weir
