#include "runtime/tools/common/Units.h"

#include "runtime/base/Status.h"

#include <array>
#include <cmath>

namespace weir {

std::string formatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t index = 0;
  uint64_t unit = 1;
  for (; index + 1 < kUnits.size() && bytes / unit >= 1024; ++index)
    unit *= 1024;
  if (index == 0)
    return concat(bytes, " B");
  uint64_t tenths = bytes / unit * 10 + (bytes % unit * 10 + unit / 2) / unit;
  return concat(tenths / 10, ".", tenths % 10, " ", kUnits[index]);
}

std::string checkSeconds(const std::string &text) {
  constexpr double kMaxSeconds = 1e9;
  double seconds = std::strtod(text.c_str(), nullptr);
  if (seconds > 0 && seconds <= kMaxSeconds)
    return "";
  return "found '" + text + "', expected a positive number of seconds";
}

uint64_t toNanoseconds(double seconds) { return std::ceil(seconds * 1e9); }

} // namespace weir
