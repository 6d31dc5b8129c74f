//===- Fuzzer.h - What the fuzzers share ----------------------------------===//

#pragma once

#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

#include <sys/mman.h>
#include <unistd.h>

namespace weir::fuzz {

/// Each fuzzer defines this. It may do anything with `input` but crash or hang.
void tryInput(std::string_view input);

/// The path of a file in memory, which holds `contents` until the next call.
inline std::string saveInput(std::string_view contents) {
  static const int kFile = ::memfd_create("input", 0);
  if (::ftruncate(kFile, 0) != 0 ||
      ::pwrite(kFile, contents.data(), contents.size(), 0) !=
          std::ssize(contents))
    std::abort();
  return "/proc/self/fd/" + std::to_string(kFile);
}

/// Reads both ends of `bytes`, so that a range outside its file is noticed.
inline void touch(std::span<const std::byte> bytes) {
  [[maybe_unused]] volatile std::byte ends =
      bytes.empty() ? std::byte() : bytes.front() ^ bytes.back();
}

} // namespace weir::fuzz

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  weir::fuzz::tryInput({reinterpret_cast<const char *>(data), size});
  return 0;
}
