//===- LimitNesting.cpp - Keep a program's text shallow -------------------===//
// MLIR recurses through brackets as it parses them, and through the types,
// attributes and locations that it makes of them. An alias (`#a`, `!t`) hides
// its depth and its size from the line that uses it, so both are added up here.
//
// Locations nest as deeply as the exporter's call stack did, and Weir reports
// one stack frame of each. So a location alias that is used in the definition
// of another is replaced by that frame. With #a = loc("f"("m.py":1:2)):
//   loc(callsite(#a at #a))  =>  loc(callsite("m.py":1:2 at "m.py":1:2))

#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Stablehlo/ReadProgram.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace weir::importer {
namespace {

constexpr int64_t kMaxNesting = 200;
/// Each line of alias definitions can double the size of the expansion.
constexpr int64_t kMaxAliasUses = 100'000;

struct Alias {
  bool isLocation = false;
  /// For a location, the frame to report, as in `"m.py":1:2`, or empty.
  StringRef frame;
  /// The depth of brackets and the count of alias uses in the full expansion.
  int64_t depth = 0, uses = 0;
};

class Scanner {
public:
  Scanner(StringAttr path, StringRef text) : path(path), text(text) {}

  FailureOr<std::string> run();

private:
  InFlightDiagnostic fail() { return emitError(locate(path, text, position)); }
  bool isInLocation() const {
    return !name.empty() && current.isLocation && openAngles == 0;
  }

  // Both readers start at the first character of a token, and stop at its last.
  void readString();
  LogicalResult readAlias();

  LogicalResult reachDepth(int64_t reached);
  void addFrame(StringRef frame);
  void endDefinition();

  StringAttr path;
  StringRef text;
  size_t position = 0;
  int64_t depth = 0, openAngles = 0;

  llvm::StringMap<Alias> aliases;
  /// The alias that is being defined. Its name is empty if none is.
  StringRef name;
  Alias current;
  size_t definitionStart = 0;

  /// `output` is the rewritten form of the first `copied` bytes of `text`.
  std::string output;
  size_t copied = 0;
};

LogicalResult Scanner::reachDepth(int64_t reached) {
  current.depth = std::max(current.depth, reached);
  if (reached > kMaxNesting)
    return fail() << "brackets are nested more than " << kMaxNesting << " deep";
  return success();
}

void Scanner::addFrame(StringRef frame) {
  if (current.frame.empty() ||
      (!frame.empty() && isInLibrary(current.frame) && !isInLibrary(frame)))
    current.frame = frame;
}

void Scanner::endDefinition() {
  if (!name.empty())
    aliases[std::exchange(name, {})] = current;
}

void Scanner::readString() {
  size_t start = position;
  while ((position = text.find('"', position + 1)) != StringRef::npos) {
    StringRef before = text.take_front(position);
    if ((before.size() - before.rtrim('\\').size()) % 2 == 0)
      break;
  }
  position = std::min(position, text.size());
  if (!isInLocation())
    return;
  // A file's name is followed by a line, and perhaps by a column.
  StringRef rest = text.substr(position + 1);
  int numbers = 0;
  for (; numbers < 2 && rest.ltrim().starts_with(":"); ++numbers)
    rest = rest.ltrim().drop_front().ltrim().drop_while(llvm::isDigit);
  if (numbers > 0)
    addFrame(text.slice(start, text.size() - rest.size()));
}

LogicalResult Scanner::readAlias() {
  size_t start = position;
  StringRef rest = text.substr(start + 1).drop_while(
      [](char c) { return llvm::isAlnum(c) || StringRef("$._-").contains(c); });
  StringRef token = text.slice(start, text.size() - rest.size());
  position += token.size() - 1;
  if (rest = rest.ltrim(); depth == 0 && rest.consume_front("=")) {
    endDefinition();
    name = token;
    rest = rest.ltrim();
    current = {.isLocation = rest.starts_with("loc")};
    definitionStart = text.size() - rest.size();
    position = definitionStart - 1;
    return success();
  }

  auto found = aliases.find(token);
  if (found == aliases.end())
    return success();
  const Alias &used = found->second;
  StringRef before = text.slice(definitionStart, start).rtrim();
  if (!name.empty() && used.isLocation &&
      (before.empty() || before == "loc(")) {
    current = used;
    return success();
  }
  if (isInLocation() && used.isLocation) {
    output += text.slice(copied, start);
    output += used.frame.empty() ? "unknown" : used.frame;
    copied = position + 1;
    addFrame(used.frame);
    return success();
  }
  current.uses += 1 + used.uses;
  if (!name.empty() && current.uses > kMaxAliasUses)
    return fail() << name << " stands for more than " << kMaxAliasUses
                  << " uses of other aliases";
  return reachDepth(depth + used.depth);
}

FailureOr<std::string> Scanner::run() {
  for (; position < text.size(); ++position) {
    char c = text[position];
    StringRef rest = text.substr(position);
    if (c == '"') {
      readString();
    } else if (c == '#' || c == '!') {
      if (failed(readAlias()))
        return failure();
    } else if (rest.starts_with("//")) {
      position += std::min(rest.find('\n'), rest.size()) - 1;
    } else if (rest.starts_with("->")) {
      ++position;
    } else if (c == '(' || c == '[' || c == '{' || c == '<') {
      openAngles += c == '<';
      if (failed(reachDepth(++depth)))
        return failure();
    } else if (c == ')' || c == ']' || c == '}' || c == '>') {
      openAngles -= c == '>';
      if (--depth == 0 && c == ')' && current.isLocation)
        endDefinition();
    } else if (c == '\n' && depth == 0) {
      endDefinition();
    }
  }
  output += text.substr(copied);
  return std::move(output);
}

} // namespace

FailureOr<std::string> limitNesting(StringAttr path, StringRef text) {
  return Scanner(path, text).run();
}

} // namespace weir::importer
