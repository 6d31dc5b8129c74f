//===- Sharding.h - Which part of an array each device holds --------------===//

#pragma once

#include "runtime/hal/StridedCopy.h"
#include "runtime/io/TensorType.h"

#include <functional>

namespace weir::collectives {

/// Dimension `d` is cut into `tiles[d]` equal pieces, after padding at its end.
/// Device `i` holds the tile `tileOf[i]`, counted in row-major order, as a
/// dense array whose padding holds anything.
struct Sharding {
  std::vector<int64_t> tiles;
  std::vector<uint32_t> tileOf;

  /// The sharding in which one device holds the whole array.
  static Sharding whole(size_t rank) {
    return {std::vector<int64_t>(rank, 1), {0}};
  }
  bool operator==(const Sharding &) const = default;

  /// Fails unless the sharding has `rank`, and every tile is on a device. The
  /// other functions expect this to hold.
  Status check(size_t rank) const;
  io::TensorType tileType(const io::TensorType &type) const;
  /// As `tileType`, less the padding that `tile` has.
  io::TensorType unpaddedType(const io::TensorType &type, uint32_t tile) const;
  /// For each tile, the first device that holds it, searching from device
  /// `start` and wrapping around.
  std::vector<uint32_t> findHolders(uint32_t start = 0) const;
};

/// One tile of an array.
struct Tile {
  const Sharding &sharding;
  uint32_t number;
};

/// The copy of the elements that both tiles have, from the one to the other.
hal::StridedCopy findOverlap(const io::TensorType &type, Tile from, Tile to);

/// Fills `buffer` with a tile of the array `bytes`, and touches no other part.
/// `onRead`, if given, is called with each part of `bytes` that is no longer
/// needed.
Status
uploadTile(const io::TensorType &type, std::span<const std::byte> bytes,
           Tile tile, hal::Buffer &buffer,
           const std::function<void(std::span<const std::byte>)> &onRead = {});

} // namespace weir::collectives
