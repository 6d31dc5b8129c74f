//===- Scanner.h - Reads the literals in the headers of files -------------===//
// Safetensors headers are JSON, and .npy headers are Python; the two differ
// only in punctuation. A JSON library would take a third of the runtime's size.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weir::io {

/// After its first mistake a scanner consumes nothing and returns empty values,
/// so a caller need only check `finish` at the end.
class Scanner {
public:
  explicit Scanner(std::string_view text) : text(text) {}

  bool comesNext(std::string_view token);
  /// Consumes `token` if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Reads a string in single or double quotes. Escapes are JSON's, and give
  /// UTF-8.
  std::string readString();
  /// Reads an integer that is not negative.
  uint64_t readInteger();
  /// Reads a list of integers that are not negative.
  std::vector<int64_t> readIntegers(std::string_view open,
                                    std::string_view close);
  void skipValue();

  /// Reads a dictionary, calling `readValue(key)` to consume each value.
  template <typename Function>
  void readDictionary(Function readValue) {
    for (expect("{"); hasItem("}"); endItem("}")) {
      std::string key = readString();
      expect(":");
      readValue(std::move(key));
    }
  }

  /// Reads a list, calling `readItem()` to consume each item.
  template <typename Function>
  void readList(Function readItem) {
    for (expect("["); hasItem("]"); endItem("]"))
      readItem();
  }

  void fail() { failed = true; }
  bool hasFailed() const { return failed; }
  /// Whether all of the text was read, with no mistake.
  bool finish();
  /// Where the scanner stopped.
  size_t offset() const { return position; }

private:
  bool hasItem(std::string_view close) { return !failed && !accept(close); }
  void endItem(std::string_view close);
  std::string_view readWord();
  char readCharacter();
  void readEscape(std::string &out);
  uint32_t readCodeUnit();

  std::string_view text;
  size_t position = 0;
  bool failed = false;
};

/// `text` as a JSON string, which `Scanner::readString` reads back.
std::string quoteJson(std::string_view text);

} // namespace weir::io
