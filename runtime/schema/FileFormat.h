//===- FileFormat.h - The parts of a module file --------------------------===//
// A file is a header, the `Module` FlatBuffer, any JSON of the Python package,
// zeros up to `blobsOffset`, and the blobs, which lie outside the FlatBuffer so
// that a file can pass 2 GiB and be mapped. All numbers are little-endian.

#pragma once

#include <array>
#include <cstdint>

namespace weir::schema {

inline constexpr std::array<char, 4> kMagic = {'W', 'E', 'I', 'R'};
/// `runtime/vm/module/Migration.cpp` brings older files up to this version.
inline constexpr uint32_t kFormatVersion = 2;

/// The alignment of each blob in a file, and of each buffer on a device.
inline constexpr uint64_t kAlignment = 64;

/// The most devices of a module, and of all the processes that run one.
inline constexpr uint32_t kMaxDeviceCount = 1 << 14;

struct FileHeader {
  std::array<char, 4> magic;
  uint32_t formatVersion;
  /// XXH64, with seed 0, of every byte after this field.
  uint64_t checksum;
  uint64_t fileBytes;
  /// The size of the FlatBuffer, which starts right after this header.
  uint64_t metadataBytes;
  uint64_t blobsOffset;
};
static_assert(sizeof(FileHeader) == 40);

} // namespace weir::schema
