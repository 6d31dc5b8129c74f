#include "runtime/tools/weir-inspect/Text.h"

#include <array>

namespace weir::inspect {

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  for (char c : text) {
    auto byte = static_cast<uint8_t>(c);
    if (byte < ' ' || byte == 0x7F)
      result += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    else
      result += c;
  }
  return result;
}

std::string countOf(uint64_t count, std::string_view one,
                    std::string_view many) {
  return concat(count, " ", count == 1 ? one : many);
}

std::string describeWork(const PartitionPlan &partition) {
  std::string text = countOf(partition.dispatches, "dispatch", "dispatches");
  if (partition.copies > 0)
    text += ", " + countOf(partition.copies, "copy", "copies");
  return partition.isInLoop ? text + ", in a loop" : text;
}

std::vector<std::string> listLocations(const PartitionPlan &partition,
                                       size_t limit) {
  std::vector<std::string> lines;
  for (const std::string &location : partition.locations) {
    if (lines.size() == limit) {
      lines.push_back(
          concat("and ", partition.locations.size() - limit, " more"));
      break;
    }
    lines.push_back(printable(location));
  }
  return lines;
}

} // namespace weir::inspect
