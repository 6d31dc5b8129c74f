#include "runtime/io/Format.h"

#include "runtime/io/File.h"

#include <algorithm>
#include <array>

namespace weir::io {
namespace {

using enum Format;
using namespace std::string_view_literals;

constexpr std::string_view kBytecodeMagic = "ML\xefR";

constexpr auto kMagics = std::to_array<std::pair<std::string_view, Format>>({
    {"version https://git-lfs", GitLfsPointer},
    {"\xff\xfe", Utf16Text},
    {"\xfe\xff", Utf16Text},
    {kBytecodeMagic, MlirBytecode},
    {"HloModule", HloText},
    {"WEIR", WeirModule},
    {"\x93NUMPY", Npy},
    {"GGUF", Gguf},
    {"\x89HDF", Hdf5},
    {"PK\3\4", Zip},
    {"\x1f\x8b\x08", Gzip},
});

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// A binary format has control bytes from its very start. Damaged text may have
/// a stray one, or end in zeros.
bool isBinary(std::string_view text) {
  return std::ranges::any_of(text.substr(0, 16), isControlByte) &&
         std::ranges::count_if(text.substr(0, 4096), isControlByte) > 2;
}

Format detectTextFormat(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  // `{-#` opens MLIR's file metadata.
  if (text.starts_with('{') && !text.starts_with("{-#"))
    return Json;
  if (contains(text, "vhlo.func_v1"))
    return VhloText;
  return text.starts_with("#loc") || text.starts_with("module ") ? MlirText
                                                                 : UnknownText;
}

/// Null for an unknown format.
const char *getName(Format format) {
  switch (format) {
  case Empty:
    return "an empty file";
  case Utf16Text:
    return "UTF-16 text";
  case GitLfsPointer:
    return "a Git LFS pointer (fetch the real file with `git lfs pull`)";
  case MlirText:
    return "MLIR text";
  case VhloText:
    return "a serialized program (vhlo)";
  case MlirBytecode:
    return "a serialized program (MLIR bytecode)";
  case JaxExport:
    return "a serialized JAX export";
  case HloText:
    return "HLO";
  case Onnx:
    return "what looks like an ONNX file";
  case WeirModule:
    return "a Weir module";
  case Safetensors:
    return "a safetensors file";
  case Npy:
    return "a .npy file";
  case Gguf:
    return "a GGUF file";
  case Hdf5:
    return "an HDF5 file";
  case Pickle:
    return "a Python pickle";
  case Json:
    return "JSON";
  case Zip:
    return "a zip archive, such as a PyTorch pickle or a .npz file";
  case Gzip:
    return "a gzip file";
  case UnknownBinary:
  case UnknownText:
    break;
  }
  return nullptr;
}

} // namespace

Format detectFormat(std::span<const std::byte> bytes) {
  std::string_view text = asText(bytes).substr(0, 1 << 20);
  if (text.empty())
    return Empty;
  // Safetensors comes first, because it opens with a 64-bit length whose low
  // bytes may spell any magic.
  if (text.size() > 8 && text.substr(4, 5) == "\0\0\0\0{"sv)
    return Safetensors;
  for (auto [magic, format] : kMagics)
    if (text.starts_with(magic))
      return format;
  // A pickle opens with its protocol number.
  if (text.size() > 2 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5)
    return Pickle;
  if (!isBinary(text))
    return detectTextFormat(text);
  if (contains(text, kBytecodeMagic))
    return JaxExport;
  // An ONNX model opens with protobuf field 1, its IR version.
  return text[0] == 8 && text[1] >= 3 && text[1] <= 20 ? Onnx : UnknownBinary;
}

std::string describeContents(std::span<const std::byte> bytes) {
  const char *name = getName(detectFormat(bytes));
  return name ? name : concat(bytes.size(), " bytes in an unknown format");
}

} // namespace weir::io
