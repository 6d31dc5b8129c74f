//===- Format.h - The format of a file, from its bytes --------------------===//
// A file's name is never consulted. Any thread may call anything here.

#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace weir::io {

/// The formats that Weir reads, and those that people pass by mistake.
enum class Format {
  Empty,
  UnknownBinary,
  /// Text with no telltale start. MLIR written by hand is usually this.
  UnknownText,
  Utf16Text,
  GitLfsPointer,

  // Programs.
  MlirText,
  /// MLIR text in VHLO, the dialect of serialized StableHLO.
  VhloText,
  MlirBytecode,
  /// What `jax.export.Exported.serialize` gives: a wrapper around bytecode.
  JaxExport,
  HloText,
  Onnx,
  WeirModule,

  // Data.
  Safetensors,
  Npy,
  Gguf,
  Hdf5,
  Pickle,
  Json,
  Zip,
  Gzip,
};

/// Reads at most the first MiB. The file may still be damaged: checking it is
/// the job of the format's reader.
Format detectFormat(std::span<const std::byte> bytes);

/// The format in words, such as "a Git LFS pointer", for messages of the form
/// "found ..., expected ...".
std::string describeContents(std::span<const std::byte> bytes);

/// Whether `c` is an ASCII control character other than white space.
inline bool isControlByte(char c) {
  return (static_cast<unsigned char>(c) < ' ' && (c < '\t' || c > '\r')) ||
         c == '\x7f';
}

} // namespace weir::io
