//===- Text.h - Text that the tools print ---------------------------------===//

#pragma once

#include "runtime/base/Status.h"

#include <vector>

namespace weir {

/// A name from a model, with control characters spelt out as in `\x0a`, so
/// that it can neither break a line nor command the terminal.
std::string printable(std::string_view text);

/// Joins strings or integers.
template <typename Range>
std::string join(const Range &items, std::string_view separator = ", ") {
  std::string text;
  for (const auto &item : items)
    text += concat(text.empty() ? "" : separator, item);
  return text;
}

/// As in `1 copy` or `2 copies`.
std::string countOf(uint64_t count, std::string_view one,
                    std::string_view many);

/// `value` with that many digits after the point.
std::string formatFixed(double value, int decimals);

using TableRow = std::vector<std::string>;

/// Lines of columns, two spaces apart. `alignments` has a letter for each
/// column: `l` for left, or `r` for right. Columns that are empty in all rows
/// but the first, which is the heading, are left out.
std::string formatTable(const std::vector<TableRow> &rows,
                        std::string_view alignments);

} // namespace weir
