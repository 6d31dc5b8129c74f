//===- Sharding.h - Which part of an array each device holds --------------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/io/TensorType.h"

#include <functional>

namespace weir::collectives {

/// Dimension `d` is cut into `tiles[d]` equal pieces, after padding at its end.
/// Device `i` holds the tile `tileOf[i]`, counted in row-major order, as a
/// dense array whose padding holds anything.
struct Sharding {
  std::vector<int64_t> tiles;
  std::vector<uint32_t> tileOf;

  /// One device that holds all of an array.
  static Sharding whole(size_t rank) {
    return {std::vector<int64_t>(rank, 1), {0}};
  }
  bool operator==(const Sharding &) const = default;

  /// Fails unless it has `rank`, and every tile is on a device. The other
  /// functions expect this to hold.
  Status check(size_t rank) const;
  io::TensorType tileType(const io::TensorType &type) const;
  /// For each tile, the device that has it and comes first from `start` on,
  /// going round.
  std::vector<uint32_t> findHolders(uint32_t start = 0) const;
};

/// One tile of an array.
struct Tile {
  const Sharding &sharding;
  uint32_t number;
};

/// Bytes that lie in a row in each of two tiles.
struct Run {
  uint64_t from, to, sizeBytes;
};

/// Visits, in order, the longest runs of the elements that both tiles have.
Status forEachRun(const io::TensorType &type, Tile from, Tile to,
                  const std::function<Status(Run)> &visit);

/// Fills `buffer` with a tile of the array `bytes`, and touches no other part.
/// `onRead`, if given, hears of each stretch of `bytes` that is done with.
Status
uploadTile(const io::TensorType &type, std::span<const std::byte> bytes,
           Tile tile, hal::Buffer &buffer,
           const std::function<void(std::span<const std::byte>)> &onRead = {});

} // namespace weir::collectives
