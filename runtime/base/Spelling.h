//===- Spelling.h - What a misspelt name may have meant -------------------===//

#pragma once

#include <string>
#include <string_view>

namespace weir {

/// Finds the candidate with the smallest edit distance to a word.
class Suggestion {
public:
  explicit Suggestion(std::string_view word)
      : word(word), distance(word.size() / 3 + 1) {}

  void consider(std::string_view candidate);
  /// "; did you mean 'x'?", or nothing if no candidate came close.
  std::string str() const;

private:
  std::string word, best;
  /// The edit distance that the next candidate must be below.
  size_t distance;
};

} // namespace weir
