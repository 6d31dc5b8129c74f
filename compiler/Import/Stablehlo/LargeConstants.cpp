//===- LargeConstants.cpp - Constants that bypass MLIR's parser -----------===//
// The parser would hold a constant's text and two copies of its bytes at once,
// and hash them. Here a constant is decoded once, and the pages of its text are
// released as the decoding goes.

#include "compiler/Import/Stablehlo/ReadProgram.h"

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace weir::importer {
namespace {

/// Shorter strings are left to the parser, which finds those that are splats.
constexpr size_t kMinDigits = size_t{1} << 21;
/// How much text is decoded before its pages are released.
constexpr size_t kChunkDigits = size_t{1} << 24;
/// A resource starts with its alignment, in four bytes.
constexpr StringLiteral kAlignment = "01000000";
/// A placeholder's data is this marker, then the index of its blob in decimal.
constexpr StringLiteral kMarker = "weir large constant ";

/// The text up to the next quote.
StringRef takeDigits(const io::MappedFile &file, StringRef text) {
  for (size_t done = 0; done < text.size(); done += kChunkDigits) {
    StringRef chunk = text.substr(done, kChunkDigits);
    if (size_t end = chunk.find('"'); end != StringRef::npos)
      return text.take_front(done + end);
    file.release(io::asBytes(chunk));
  }
  return "";
}

std::optional<AsmResourceBlob> decode(const io::MappedFile &file,
                                      StringRef digits) {
  AsmResourceBlob blob = HeapAsmResourceBlob::allocate(
      digits.size() / 2, alignof(std::max_align_t));
  char *next = blob.getMutableData().data();
  unsigned seen = digits.size() % 2 == 0 ? 0 : ~0U;
  for (; !digits.empty(); digits = digits.substr(kChunkDigits)) {
    StringRef chunk = digits.take_front(kChunkDigits);
    for (size_t i = 0; i + 1 < chunk.size(); i += 2) {
      unsigned high = llvm::hexDigitValue(chunk[i]);
      unsigned low = llvm::hexDigitValue(chunk[i + 1]);
      seen |= high | low;
      *next++ = static_cast<char>(high << 4 | low);
    }
    file.release(io::asBytes(chunk));
  }
  if (seen > 0xf)
    return std::nullopt;
  return blob;
}

/// Whether `text`, which follows the digits of a `dense<"...">`, names a type
/// whose hex digits are the bytes of its elements. Booleans are packed as bits.
bool hasPlainBytes(StringRef text) {
  return text.starts_with("\">") &&
         !text.drop_front(2).split('>').first.ends_with("i1");
}

} // namespace

std::string LargeConstants::extract(const io::MappedFile &file,
                                    StringRef text) {
  std::string kept, resources;
  for (size_t quote = 0; (quote = text.find("\"0x")) != StringRef::npos;) {
    kept += text.take_front(quote);
    StringRef digits = takeDigits(file, text.drop_front(quote + 3));
    StringRef literal = text.substr(quote, digits.size() + 3);
    text = text.drop_front(quote + literal.size());

    bool isDense = StringRef(kept).ends_with("dense<") && hasPlainBytes(text);
    bool isResource = StringRef(kept).rtrim().ends_with(":");
    std::optional<AsmResourceBlob> blob;
    if (digits.size() >= kMinDigits && (isDense || isResource))
      blob = decode(file, digits.drop_front(isDense ? 0 : kAlignment.size()));
    if (!blob) {
      kept += literal;
      continue;
    }
    std::string index = std::to_string(blobs.size());
    std::string placeholder =
        ("\"0x" + kAlignment + llvm::toHex(kMarker.str() + index)).str();
    blobs.push_back(*std::move(blob));
    if (isResource) {
      kept += placeholder;
      continue;
    }
    kept.pop_back();
    kept += "_resource<weir_large_" + index;
    text = text.drop_front();
    resources +=
        llvm::formatv("{0}weir_large_{1}: {2}\"", resources.empty() ? "" : ", ",
                      index, placeholder);
  }
  kept += text;
  if (!resources.empty())
    kept += "\n{-# dialect_resources: {builtin: {" + resources + "}} #-}\n";
  return kept;
}

void LargeConstants::restore(ModuleOp module) {
  module.walk([&](Operation *op) {
    auto value = op->getAttrOfType<DenseResourceElementsAttr>("value");
    if (!value || !value.getRawHandle().getBlob())
      return;
    StringRef data = toStringRef(value.getData());
    size_t index = 0;
    if (data.consume_front(kMarker) && !data.getAsInteger(10, index) &&
        index < blobs.size())
      value.getRawHandle().getResource()->setBlob(std::move(blobs[index]));
  });
}

} // namespace weir::importer
