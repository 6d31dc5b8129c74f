//===- ReadProgram.cpp - From a file to unverified IR ---------------------===//
// People pass the wrong file, and a syntax error at its first byte would not
// tell them so.

#include "compiler/Import/LargeConstants.h"
#include "compiler/Import/Steps.h"
#include "mlir/Parser/Parser.h"
#include "runtime/io/File.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::importer {

/// MLIR's parser recurses, so deeper text would overflow the stack.
constexpr int64_t kMaxNesting = 200;

/// What the file is, if it is not MLIR text.
static std::optional<std::string> describeWrongFormat(StringRef text) {
  StringRef start = text.take_front(4096);
  bool isBinary = llvm::any_of(start, [](unsigned char c) {
    return c < ' ' && !llvm::isSpace(static_cast<char>(c));
  });
  if (isBinary ? text.contains("ML\xefR")
               : text.take_front(1 << 20).contains("vhlo.func_v1"))
    return "a serialized program (MLIR bytecode or vhlo); for text, write out "
           "`jax.export.deserialize(data).mlir_module()`, or run "
           "`stablehlo-translate --deserialize`";
  if (start.starts_with("HloModule"))
    return "HLO; in JAX, write out `jax.export.export(f)(*args).mlir_module()`";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
    return "UTF-16 text; save it as UTF-8";
  if (isBinary || text.empty() || start.starts_with("version https://"))
    return io::describeContents(io::asBytes(text));
  return std::nullopt;
}

/// The position of the quote that closes the string that opens at `position`.
static size_t findEndOfString(StringRef text, size_t position) {
  while ((position = text.find('"', position + 1)) != StringRef::npos) {
    StringRef before = text.take_front(position);
    if ((before.size() - before.rtrim('\\').size()) % 2 == 0)
      return position;
  }
  return text.size();
}

static bool isNestedTooDeeply(StringRef text) {
  int64_t depth = 0;
  for (size_t i = 0; i < text.size() && depth <= kMaxNesting; ++i) {
    char c = text[i];
    if (c == '"')
      i = findEndOfString(text, i);
    else if (text.substr(i).starts_with("//"))
      i = std::min(text.find('\n', i), text.size());
    else if (text.substr(i).starts_with("->"))
      ++i;
    else if (c == '(' || c == '[' || c == '{' || c == '<')
      ++depth;
    else if (c == ')' || c == ']' || c == '}' || c == '>')
      --depth;
  }
  return depth > kMaxNesting;
}

/// Later versions of MLIR print a byte for each boolean of a hex constant,
/// where this one reads a bit. Spaces keep the columns of what follows.
static void packBooleanConstants(MutableArrayRef<char> buffer) {
  constexpr StringLiteral kOpening = "dense<\"0x";
  StringRef text(buffer.data(), buffer.size());
  for (size_t at = 0; (at = text.find(kOpening, at)) != StringRef::npos;) {
    at += kOpening.size();
    StringRef digits = text.slice(at, text.find('"', at));
    StringRef type = text.substr(at + digits.size());
    if (!type.consume_front("\"> : tensor<"))
      continue;
    uint64_t count = 1;
    for (uint64_t size = 0;
         !type.consumeInteger(10, size) && type.consume_front("x");)
      count = llvm::SaturatingMultiply(count, size);
    if (!type.starts_with("i1>") || count <= 1 || digits.size() / 2 != count)
      continue;
    std::string bits((count + 7) / 8, 0);
    for (uint64_t i = 0; i < count; ++i)
      if (digits.substr(2 * i, 2) != "00")
        bits[i / 8] = static_cast<char>(bits[i / 8] | 1 << i % 8);
    std::string packed = llvm::toHex(bits) + '"';
    packed.resize(digits.size() + 1, ' ');
    llvm::copy(packed, buffer.begin() + at);
  }
}

OwningOpRef<ModuleOp> readProgram(MLIRContext &context, StringRef path) {
  Location file = FileLineColLoc::get(&context, path, 0, 0);
  auto mapped = io::MappedFile::open(path == "-" ? "/dev/stdin" : path.str());
  if (!mapped.ok()) {
    emitError(UnknownLoc::get(&context), mapped.status().message());
    return nullptr;
  }
  StringRef text = io::asText((*mapped)->bytes());
  text.consume_front("\xef\xbb\xbf"); // A byte-order mark.
  if (std::optional<std::string> found = describeWrongFormat(text)) {
    emitError(file) << "expected StableHLO text, found " << *found;
    return nullptr;
  }
  LargeConstants constants;
  std::string rest = constants.extract(**mapped, text);
  packBooleanConstants({rest.data(), rest.size()});
  if (isNestedTooDeeply(rest)) {
    emitError(file) << "brackets are nested more than " << kMaxNesting
                    << " deep";
    return nullptr;
  }
  ParserConfig config(&context, /*verifyAfterParse=*/false);
  OwningOpRef<ModuleOp> module =
      parseSourceString<ModuleOp>(rest, config, path);
  if (module)
    constants.restore(*module);
  return module;
}

} // namespace weir::importer
