//===- File.h - Reading whole files ---------------------------------------===//
// Any thread may call anything here. Errors name the file.

#pragma once

#include "runtime/base/Status.h"

#include <cstddef>
#include <span>

namespace weir::io {

/// A file's bytes, memory-mapped: read-only, page-aligned and read on demand.
/// The file must not be truncated while it is mapped.
class MappedFile {
public:
  /// A file that cannot be mapped, such as a pipe, is read to its end instead.
  static Result<Ref<const MappedFile>> open(const std::string &path);
  /// The same interface over a copy of `bytes`.
  static Result<Ref<const MappedFile>> copyOf(std::span<const std::byte> bytes);
  /// The same over zeros, which the caller may replace through `start` before
  /// sharing them.
  static Result<Ref<const MappedFile>> allocate(size_t sizeBytes,
                                                std::byte *&start);

  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return contents; }
  /// Takes `part` of `bytes()` out of resident memory. It stays readable.
  void release(std::span<const std::byte> part) const;

private:
  MappedFile() = default;

  std::span<std::byte> contents;
  bool isBackedByFile = false;
};

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}
inline std::span<const std::byte> asBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

} // namespace weir::io
