#include "runtime/io/Scanner.h"

#include "runtime/base/System.h"

#include <algorithm>

namespace weir::io {
namespace {

constexpr size_t kNone = std::string_view::npos;

void appendUtf8(std::string &out, uint32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xFF80U >> trailing | code >> 6 * trailing);
  while (trailing-- > 0)
    out += static_cast<char>(0x80U | (code >> 6 * trailing & 0x3FU));
}

} // namespace

bool Scanner::comesNext(std::string_view token) {
  if (failed)
    return false;
  position = std::min(text.find_first_not_of(" \t\r\n", position), text.size());
  return text.substr(position).starts_with(token);
}

bool Scanner::accept(std::string_view token) {
  if (!comesNext(token))
    return false;
  position += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token))
    fail();
}

void Scanner::endItem(std::string_view close) {
  if (!comesNext(close))
    expect(",");
}

bool Scanner::finish() { return comesNext("") && position == text.size(); }

char Scanner::readCharacter() {
  if (position == text.size())
    fail();
  return failed ? '\0' : text[position++];
}

std::string_view Scanner::readWord() {
  if (!comesNext(""))
    return {};
  size_t start = position;
  position =
      std::min(text.find_first_of(" \t\r\n,:[]{}()\"'", start), text.size());
  if (position == start)
    fail();
  return text.substr(start, position - start);
}

uint32_t Scanner::readCodeUnit() {
  constexpr std::string_view kDigits = "0123456789abcdef0123456789ABCDEF";
  uint32_t unit = 0;
  for (int i = 0; i < 4; ++i) {
    size_t digit = kDigits.find(readCharacter());
    if (digit == kNone)
      fail();
    unit = unit * 16 + digit % 16;
  }
  return unit;
}

void Scanner::readEscape(std::string &out) {
  constexpr std::string_view kLetters = "bfnrt", kMeanings = "\b\f\n\r\t";
  char letter = readCharacter();
  if (letter != 'u') {
    size_t index = kLetters.find(letter);
    out += index == kNone ? letter : kMeanings[index];
    return;
  }
  uint32_t code = readCodeUnit();
  if (code >= 0xD800 && code < 0xDC00) { // The first of a surrogate pair.
    expect("\\u");
    code = 0x10000 + ((code & 0x3FFU) << 10U | (readCodeUnit() & 0x3FFU));
  }
  appendUtf8(out, code);
}

std::string Scanner::readString() {
  char quote = '\'';
  if (!accept("'")) {
    quote = '"';
    expect("\"");
  }
  std::string out;
  for (char c = readCharacter(); c != quote && !failed; c = readCharacter()) {
    if (c == '\\')
      readEscape(out);
    else
      out += c;
  }
  return out;
}

uint64_t Scanner::readInteger() {
  std::string_view word = readWord();
  if (word.ends_with('L')) // As Python 2 wrote them.
    word.remove_suffix(1);
  std::optional<uint64_t> value = parseUnsigned(word);
  if (!value)
    fail();
  return value.value_or(0);
}

std::vector<int64_t> Scanner::readIntegers(std::string_view open,
                                           std::string_view close) {
  std::vector<int64_t> values;
  for (expect(open); hasItem(close); endItem(close)) {
    if (uint64_t value = readInteger(); value <= INT64_MAX)
      values.push_back(static_cast<int64_t>(value));
    else
      fail();
  }
  return values;
}

// Counts brackets rather than recursing, so that deep nesting cannot overflow
// the stack.
void Scanner::skipValue() {
  size_t depth = 0;
  do {
    if (accept("{") || accept("["))
      ++depth;
    else if (depth > 0 && (accept("}") || accept("]")))
      --depth;
    else if (comesNext("\""))
      readString();
    else if (depth == 0 || !(accept(",") || accept(":")))
      readWord();
  } while (depth > 0 && !failed);
}

std::string quoteJson(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out = "\"";
  for (unsigned char c : text) {
    if (c < ' ' || c == '"' || c == '\\')
      out +=
          concat("\\u00", kDigits.substr(c / 16, 1), kDigits.substr(c % 16, 1));
    else
      out += static_cast<char>(c);
  }
  return out + '"';
}

} // namespace weir::io
