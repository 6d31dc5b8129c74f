#include "runtime/tools/common/Text.h"

#include <algorithm>
#include <array>
#include <cstdio>

namespace weir {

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

std::string formatFixed(double value, int decimals) {
  std::array<char, 64> text;
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

std::string formatTable(const std::vector<TableRow> &rows,
                        std::string_view alignments) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < alignments.size(); ++column) {
    size_t width = 0;
    for (size_t row = 1; row < rows.size(); ++row)
      width = std::max(width, rows[row][column].size());
    if (width == 0)
      continue;
    width = std::max(width, rows[0][column].size());
    for (size_t row = 0; row < rows.size(); ++row) {
      const std::string &cell = rows[row][column];
      std::string padding(width - cell.size(), ' ');
      lines[row] += alignments[column] == 'r' ? concat(padding, cell, "  ")
                                              : concat(cell, padding, "  ");
    }
  }
  std::string text;
  for (const std::string &line : lines)
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  return text;
}

} // namespace weir
