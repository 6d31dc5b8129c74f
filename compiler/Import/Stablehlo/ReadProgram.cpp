//===- ReadProgram.cpp - From StableHLO text to unverified IR -------------===//
// People pass the wrong kind of file, and a syntax error at its first byte
// would not tell them so. The file's format is therefore checked first.

#include "compiler/Import/Stablehlo/ReadProgram.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "mlir/Parser/Parser.h"
#include "runtime/io/Format.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::importer {

using io::isControlByte;

/// What the file is, and how to mend that, if it is not MLIR text.
static std::optional<std::string> describeWrongFormat(StringRef text) {
  std::string found = io::describeContents(io::asBytes(text));
  switch (io::detectFormat(io::asBytes(text))) {
  case io::Format::MlirText:
  case io::Format::UnknownText:
    return std::nullopt;
  case io::Format::JaxExport:
  case io::Format::MlirBytecode:
  case io::Format::VhloText:
    return found + "; for text, write out "
                   "`jax.export.deserialize(data).mlir_module()`, or run "
                   "`stablehlo-translate --deserialize`";
  case io::Format::HloText:
    return found +
           "; in JAX, write out `jax.export.export(f)(*args).mlir_module()`";
  case io::Format::Utf16Text:
    return found + "; save it as UTF-8";
  default:
    return found;
  }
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
  keepPrecisions({rest.data(), rest.size()});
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
