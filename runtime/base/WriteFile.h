//===- WriteFile.h - Replaces a file atomically ---------------------------===//

#pragma once

#include "runtime/base/Status.h"

#include <cstddef>
#include <span>

namespace weir {

inline bool isStandardOutput(std::string_view path) {
  return path == "-" || path == "/dev/stdout";
}

/// Replaces the file at `path` with `parts`, one after another. On error, an
/// existing file stays as it was. Links are followed, and permissions kept.
/// A device, a pipe or standard output (`-`) is simply written to.
Status writeFile(const std::string &path,
                 std::span<const std::span<const std::byte>> parts);

} // namespace weir
