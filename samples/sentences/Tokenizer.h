//===- Tokenizer.h - BERT's uncased WordPiece tokenizer -------------------===//

#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace samples {

using Tokens = std::vector<int32_t>;

class Tokenizer {
public:
  /// Reads a vocab.txt: one token a line, numbered from 0. Gives nothing if it
  /// lacks one of [CLS], [SEP] and [UNK].
  static std::optional<Tokenizer> read(std::istream &vocabulary);

  /// The tokens of `text` between [CLS] and [SEP], or nothing if it is not
  /// valid UTF-8.
  std::optional<Tokens> encode(std::string_view text) const;

private:
  bool appendText(std::string_view text, Tokens &tokens) const;
  void appendWord(std::span<const int32_t> word, Tokens &tokens) const;

  std::unordered_map<std::string, int32_t> numbers;
};

} // namespace samples
