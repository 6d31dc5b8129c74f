#include "runtime/base/Spelling.h"

#include "runtime/base/Status.h"

#include <algorithm>
#include <vector>

namespace weir {

/// The edit distance: counts letters inserted, deleted, changed or swapped with
/// the next. Case is ignored.
static size_t countEdits(std::string_view a, std::string_view b) {
  auto same = [&](size_t i, size_t j) {
    constexpr int kLowerCase = 0x20;
    return (a[i] | kLowerCase) == (b[j] | kLowerCase);
  };
  // `edits(i, j)` is the distance between the first `i` letters of `a` and the
  // first `j` of `b`.
  std::vector<size_t> table((a.size() + 1) * (b.size() + 1));
  auto edits = [&](size_t i, size_t j) -> size_t & {
    return table[i * (b.size() + 1) + j];
  };
  for (size_t i = 0; i <= a.size(); ++i)
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t least = i + j;
      if (i > 0 && j > 0)
        least = std::min({edits(i - 1, j) + 1, edits(i, j - 1) + 1,
                          edits(i - 1, j - 1) + !same(i - 1, j - 1)});
      if (i > 1 && j > 1 && same(i - 1, j - 2) && same(i - 2, j - 1))
        least = std::min(least, edits(i - 2, j - 2) + 1);
      edits(i, j) = least;
    }
  return table.back();
}

void Suggestion::consider(std::string_view candidate) {
  if (size_t edits = countEdits(word, candidate); edits < distance) {
    distance = edits;
    best = candidate;
  }
}

std::string Suggestion::str() const {
  return best.empty() ? "" : concat("; did you mean '", best, "'?");
}

} // namespace weir
