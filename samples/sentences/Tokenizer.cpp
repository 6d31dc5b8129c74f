//===- Tokenizer.cpp - BERT's uncased WordPiece tokenizer -----------------===//
// The steps are those of Hugging Face's tokenizer, in its order:
//
//   Text        Naïve, 你好 [MASK]
//   Specials    "Naïve, 你好 "  [MASK]
//   Normalize   "naive,  你  好  "
//   Words       naive  ,  你  好
//   Pieces      na ##ive  ,  你  好      (the longest in the vocabulary first)

#include "samples/sentences/Tokenizer.h"

#include <utf8proc.h>

#include <algorithm>

namespace samples {
namespace {

constexpr size_t kMaxWordCharacters = 100;
constexpr std::string_view kSpecialTokens[] = {"[CLS]", "[MASK]", "[PAD]",
                                               "[SEP]", "[UNK]"};

bool isInCategories(int32_t character, utf8proc_category_t first,
                    utf8proc_category_t last) {
  utf8proc_category_t category = utf8proc_category(character);
  return first <= category && category <= last;
}

bool isSpace(int32_t character) {
  return character == '\t' || character == '\n' || character == '\r' ||
         isInCategories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

/// Control, format and private characters, and the replacement character.
bool isIgnored(int32_t character) {
  return character == 0xFFFD ||
         isInCategories(character, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

/// BERT counts ASCII's symbols too, such as $ and +.
bool isPunctuation(int32_t character) {
  return isInCategories(character, UTF8PROC_CATEGORY_PC,
                        character < 0x80 ? UTF8PROC_CATEGORY_SO
                                         : UTF8PROC_CATEGORY_PO);
}

/// Each of these is a word. The ranges are the tokenizer's, and not Unicode's.
bool isIdeograph(int32_t character) {
  constexpr std::pair<int32_t, int32_t> kRanges[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
      {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
      {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(kRanges, [&](auto range) {
    return range.first <= character && character <= range.second;
  });
}

const uint8_t *getBytes(std::string_view text) {
  return reinterpret_cast<const uint8_t *>(text.data());
}

void appendUtf8(int32_t character, std::string &text) {
  uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(character, bytes));
}

/// Drops ignored characters, and puts a plain space for each kind of space and
/// around each ideograph. Gives nothing if `text` is not valid UTF-8.
std::optional<std::string> clean(std::string_view text) {
  std::string cleaned;
  while (!text.empty()) {
    int32_t character = 0;
    auto size = utf8proc_iterate(getBytes(text), std::ssize(text), &character);
    if (size < 0)
      return std::nullopt;
    if (isSpace(character))
      cleaned += ' ';
    else if (isIdeograph(character))
      cleaned.append(" ").append(text, 0, size).append(" ");
    else if (!isIgnored(character))
      cleaned.append(text, 0, size);
    text.remove_prefix(size);
  }
  return cleaned;
}

/// The characters of valid `text` in lower case, without their accents.
std::vector<int32_t> fold(std::string_view text) {
  std::vector<int32_t> characters;
  auto decompose = [&] {
    return utf8proc_decompose(getBytes(text), std::ssize(text),
                              characters.data(), std::ssize(characters),
                              UTF8PROC_DECOMPOSE);
  };
  characters.resize(decompose()); // With no room, it only counts.
  decompose();
  std::erase_if(characters, [](int32_t character) {
    return utf8proc_category(character) == UTF8PROC_CATEGORY_MN;
  });
  std::ranges::transform(characters, characters.begin(), utf8proc_tolower);
  return characters;
}

} // namespace

std::optional<Tokenizer> Tokenizer::read(std::istream &vocabulary) {
  Tokenizer tokenizer;
  int32_t number = 0;
  for (std::string line; std::getline(vocabulary, line); ++number) {
    if (line.ends_with('\r'))
      line.pop_back();
    tokenizer.numbers[line] = number;
  }
  for (const char *needed : {"[CLS]", "[SEP]", "[UNK]"})
    if (!tokenizer.numbers.contains(needed))
      return std::nullopt;
  return tokenizer;
}

std::optional<Tokens> Tokenizer::encode(std::string_view text) const {
  Tokens tokens = {numbers.at("[CLS]")};
  size_t start = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    for (std::string_view special : kSpecialTokens) {
      if (!text.substr(at).starts_with(special))
        continue;
      auto found = numbers.find(std::string(special));
      if (found == numbers.end())
        continue;
      if (!appendText(text.substr(start, at - start), tokens))
        return std::nullopt;
      tokens.push_back(found->second);
      start = at + special.size();
    }
  }
  if (!appendText(text.substr(start), tokens))
    return std::nullopt;
  tokens.push_back(numbers.at("[SEP]"));
  return tokens;
}

bool Tokenizer::appendText(std::string_view text, Tokens &tokens) const {
  std::optional<std::string> cleaned = clean(text);
  if (!cleaned)
    return false;
  std::vector<int32_t> characters = fold(*cleaned);
  for (auto start = characters.begin(); start != characters.end();) {
    auto end = std::find_if(start, characters.end(), [](int32_t character) {
      return character == ' ' || isPunctuation(character);
    });
    if (end == start) // A mark of punctuation is a word of its own.
      ++end;
    if (*start != ' ')
      appendWord({start, end}, tokens);
    start = end;
  }
  return true;
}

/// A word that is too long, or has a part that no piece matches, is one [UNK].
void Tokenizer::appendWord(std::span<const int32_t> word,
                           Tokens &tokens) const {
  size_t first = tokens.size();
  while (!word.empty() && word.size() <= kMaxWordCharacters) {
    std::string piece = tokens.size() == first ? "" : "##";
    size_t longest = 0;
    int32_t number = 0;
    for (size_t length = 1; length <= word.size(); ++length) {
      appendUtf8(word[length - 1], piece);
      if (auto found = numbers.find(piece); found != numbers.end()) {
        longest = length;
        number = found->second;
      }
    }
    if (longest == 0)
      break;
    tokens.push_back(number);
    word = word.subspan(longest);
  }
  if (!word.empty()) {
    tokens.resize(first);
    tokens.push_back(numbers.at("[UNK]"));
  }
}

} // namespace samples
