//===- ReadProgram.cpp - From a file to unverified IR ---------------------===//
// People pass the wrong file, and a syntax error at its first byte would not
// tell them so.

#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Import/Stablehlo/LargeConstants.h"
#include "compiler/Import/Steps.h"
#include "mlir/Parser/Parser.h"
#include "runtime/io/File.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::importer {

static bool isControlByte(char c) {
  return (static_cast<unsigned char>(c) < ' ' && !llvm::isSpace(c)) ||
         c == '\x7f';
}

/// What the file is, if it is not MLIR text.
static std::optional<std::string> describeWrongFormat(StringRef text) {
  StringRef start = text.take_front(4096);
  int64_t controlBytes = llvm::count_if(start, isControlByte);
  if (controlBytes > 0 ? text.contains("ML\xefR")
                       : text.take_front(1 << 20).contains("vhlo.func_v1"))
    return "a serialized program (MLIR bytecode or vhlo); for text, write out "
           "`jax.export.deserialize(data).mlir_module()`, or run "
           "`stablehlo-translate --deserialize`";
  if (start.starts_with("HloModule"))
    return "HLO; in JAX, write out `jax.export.export(f)(*args).mlir_module()`";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
    return "UTF-16 text; save it as UTF-8";
  // Binary formats show at once. Text may have a stray byte, or end in zeros.
  bool isBinary =
      controlBytes > 2 && llvm::any_of(start.take_front(16), isControlByte);
  if (isBinary || text.empty() || start.starts_with("version https://"))
    return io::describeContents(io::asBytes(text));
  return std::nullopt;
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
  StringAttr name = StringAttr::get(&context, path);
  if (llvm::any_of(rest, isControlByte)) {
    size_t position = text.find_if(isControlByte);
    emitError(locate(name, text, position))
        << "found the control byte 0x" << llvm::toHex(text.substr(position, 1))
        << ", expected text; the file may be damaged";
    return nullptr;
  }
  packBooleanConstants({rest.data(), rest.size()});
  FailureOr<std::string> shallow = limitNesting(name, std::exchange(rest, {}));
  if (failed(shallow))
    return nullptr;
  ParserConfig config(&context, /*verifyAfterParse=*/false);
  OwningOpRef<ModuleOp> module =
      parseSourceString<ModuleOp>(*shallow, config, path);
  if (module)
    constants.restore(*module);
  return module;
}

} // namespace weir::importer
