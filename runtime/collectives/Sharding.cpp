#include "runtime/collectives/Sharding.h"

#include <algorithm>

namespace weir::collectives {
namespace {

constexpr uint32_t kNowhere = UINT32_MAX;

int64_t divideUp(int64_t size, int64_t count) {
  return size / count + (size % count != 0);
}

/// Walks through a tile's dimensions, from the innermost outwards.
struct Span {
  void moveTo(const io::TensorType &type, size_t dim) {
    int64_t count = tile.sharding.tiles[dim];
    stride *= size;
    size = divideUp(type.shape[dim], count);
    start = std::min(tile.number % count * size, type.shape[dim]);
    end = std::min(start + size, type.shape[dim]);
    tile.number /= count;
  }

  Tile tile;
  /// The bytes between elements.
  int64_t stride;
  /// `size` includes the padding, and `end` does not.
  int64_t size = 1, start = 0, end = 0;
};

} // namespace

Status Sharding::check(size_t rank) const {
  if (tiles.size() != rank)
    return makeError(ErrorCode::InvalidArgument, "found a sharding of rank ",
                     tiles.size(), ", expected ", rank);
  uint64_t count = 1;
  for (int64_t cuts : tiles) {
    if (cuts < 1 || static_cast<uint64_t>(cuts) > tileOf.size() / count)
      return makeError(ErrorCode::InvalidArgument, "found ", cuts,
                       " tiles along a dimension, expected from 1 to ",
                       tileOf.size() / count);
    count *= cuts;
  }
  for (uint32_t tile : tileOf)
    if (tile >= count)
      return makeError(ErrorCode::InvalidArgument, "found tile ", tile,
                       ", expected one below ", count);
  std::vector<uint32_t> holders = findHolders();
  auto missing = std::ranges::find(holders, kNowhere);
  if (missing != holders.end())
    return makeError(ErrorCode::InvalidArgument, "tile ",
                     missing - holders.begin(), " is on no device");
  return {};
}

io::TensorType Sharding::tileType(const io::TensorType &type) const {
  io::TensorType tile = type;
  for (size_t dim = 0; dim < tiles.size(); ++dim)
    tile.shape[dim] = divideUp(type.shape[dim], tiles[dim]);
  return tile;
}

io::TensorType Sharding::unpaddedType(const io::TensorType &type,
                                      uint32_t tile) const {
  io::TensorType unpadded = type;
  Span span{{*this, tile}, 0};
  for (size_t dim = tiles.size(); dim-- > 0;) {
    span.moveTo(type, dim);
    unpadded.shape[dim] = span.end - span.start;
  }
  return unpadded;
}

std::vector<uint32_t> Sharding::findHolders(uint32_t start) const {
  size_t count = 1;
  for (int64_t cuts : tiles)
    count *= cuts;
  std::vector<uint32_t> holders(count, kNowhere);
  for (size_t step = tileOf.size(); step-- > 0;) {
    uint32_t device = (start + step) % tileOf.size();
    holders[tileOf[device]] = device;
  }
  return holders;
}

hal::StridedCopy findOverlap(const io::TensorType &type, Tile from, Tile to) {
  hal::StridedCopy copy{.runBytes = io::elementBytes(type.element)};
  auto stride = static_cast<int64_t>(copy.runBytes);
  Span source{from, stride}, target{to, stride};
  for (size_t dim = type.shape.size(); dim-- > 0;) {
    source.moveTo(type, dim);
    target.moveTo(type, dim);
    int64_t start = std::max(source.start, target.start);
    int64_t count = std::min(source.end, target.end) - start;
    if (count <= 0)
      return {};
    copy.from += (start - source.start) * source.stride;
    copy.to += (start - target.start) * target.stride;
    copy.addAxis({static_cast<uint64_t>(count), source.stride, target.stride});
  }
  return copy;
}

Status
uploadTile(const io::TensorType &type, std::span<const std::byte> bytes,
           Tile tile, hal::Buffer &buffer,
           const std::function<void(std::span<const std::byte>)> &onRead) {
  // Short runs are packed into pieces, since an upload may have a high latency.
  constexpr uint64_t kPieceBytes = uint64_t{4} << 20;
  Sharding whole = Sharding::whole(type.shape.size());
  hal::StridedCopy copy = findOverlap(type, {whole, 0}, tile);
  std::vector<std::byte> staged;
  uint64_t readFrom = 0;
  for (uint64_t begin = 0; begin < copy.sizeBytes(); begin += kPieceBytes) {
    uint64_t end = std::min(begin + kPieceBytes, copy.sizeBytes());
    auto [from, to] = copy.locate(begin);
    auto [lastFrom, lastTo] = copy.locate(end - 1);
    if (lastFrom - from == lastTo - to && lastTo - to == end - 1 - begin) {
      WEIR_TRY(buffer.upload(to, bytes.subspan(from, end - begin)));
    } else if (buffer.hostAddress()) {
      copy.run(bytes.data(), buffer.hostAddress(), begin, end);
    } else {
      staged.resize(lastTo + 1 - to);
      hal::StridedCopy shifted = copy;
      shifted.to -= to;
      shifted.run(bytes.data(), staged.data(), begin, end);
      WEIR_TRY(buffer.upload(to, staged));
    }
    if (onRead)
      onRead(bytes.subspan(readFrom, lastFrom + 1 - readFrom));
    readFrom = lastFrom + 1;
  }
  if (onRead)
    onRead(bytes.subspan(readFrom));
  return {};
}

} // namespace weir::collectives
