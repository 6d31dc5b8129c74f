#include "runtime/hal/Requirements.h"

#include "runtime/base/System.h"

#include <algorithm>

namespace weir::hal {

std::optional<uint64_t> findNumber(std::span<const std::string> capabilities,
                                   std::string_view prefix) {
  for (std::string_view capability : capabilities)
    if (capability.starts_with(prefix))
      return parseUnsigned(capability.substr(prefix.size()));
  return std::nullopt;
}

std::string listUnmet(std::span<const std::string> requirements,
                      std::span<const std::string> capabilities) {
  std::string list;
  for (const std::string &requirement : requirements) {
    std::optional<uint64_t> needed = findNumber({&requirement, 1}, "sm_");
    std::optional<uint64_t> found = findNumber(capabilities, "sm_");
    size_t sign = requirement.find(">=");
    bool isLimit = sign != std::string::npos;
    if (isLimit) {
      needed = parseUnsigned(requirement.substr(sign + 2));
      found = findNumber(capabilities, requirement.substr(0, sign) + "=");
    }
    if (needed ? found < needed
               : std::ranges::count(capabilities, requirement) == 0)
      list += concat(list.empty() ? "" : ", ", requirement,
                     isLimit && found ? concat(" (it has ", *found, ")") : "");
  }
  return list;
}

} // namespace weir::hal
