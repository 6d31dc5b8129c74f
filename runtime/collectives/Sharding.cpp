#include "runtime/collectives/Sharding.h"

#include <algorithm>

namespace weir::collectives {
namespace {

constexpr uint32_t kNowhere = UINT32_MAX;

int64_t divideUp(int64_t size, int64_t count) {
  return size / count + (size % count != 0);
}

/// Where a tile lies along one dimension, and the bytes between its elements.
struct Span {
  int64_t start, size;
  uint64_t stride;
};

std::vector<Span> locate(const io::TensorType &type, Tile tile) {
  std::vector<Span> spans(type.shape.size());
  uint64_t stride = io::elementBytes(type.element);
  for (int64_t rest = tile.number, dim = std::ssize(spans); dim-- > 0;) {
    int64_t count = tile.sharding.tiles[dim];
    int64_t size = divideUp(type.shape[dim], count);
    spans[dim] = {rest % count * size, size, stride};
    rest /= count;
    stride *= size;
  }
  return spans;
}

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

Status forEachRun(const io::TensorType &type, Tile from, Tile to,
                  const std::function<Status(Run)> &visit) {
  std::vector<Span> source = locate(type, from), target = locate(type, to);
  std::vector<int64_t> counts;
  Run run{0, 0, io::elementBytes(type.element)};
  for (size_t dim = 0; dim < source.size(); ++dim) {
    const Span &a = source[dim], &b = target[dim];
    int64_t start = std::max(a.start, b.start);
    counts.push_back(
        std::min({a.start + a.size, b.start + b.size, type.shape[dim]}) -
        start);
    if (counts.back() <= 0)
      return {};
    run.from += (start - a.start) * a.stride;
    run.to += (start - b.start) * b.stride;
  }
  while (!counts.empty() && source[counts.size() - 1].stride == run.sizeBytes &&
         target[counts.size() - 1].stride == run.sizeBytes) {
    run.sizeBytes *= counts.back();
    counts.pop_back();
  }

  // Counts through the dimensions that are left, like an odometer.
  for (std::vector<int64_t> index(counts.size());;) {
    WEIR_TRY(visit(run));
    size_t dim = counts.size();
    for (; dim > 0 && index[dim - 1] + 1 == counts[dim - 1]; --dim) {
      index[dim - 1] = 0;
      run.from -= (counts[dim - 1] - 1) * source[dim - 1].stride;
      run.to -= (counts[dim - 1] - 1) * target[dim - 1].stride;
    }
    if (dim == 0)
      return {};
    ++index[dim - 1];
    run.from += source[dim - 1].stride;
    run.to += target[dim - 1].stride;
  }
}

Status
uploadTile(const io::TensorType &type, std::span<const std::byte> bytes,
           Tile tile, hal::Buffer &buffer,
           const std::function<void(std::span<const std::byte>)> &onRead) {
  // Short runs are batched, since each upload may have a high latency.
  constexpr uint64_t kPieceBytes = uint64_t{4} << 20;
  std::vector<std::byte> staged;
  uint64_t stagedAt = 0, readFrom = 0;
  auto upload = [&](uint64_t offset, std::span<const std::byte> piece,
                    uint64_t readUntil) {
    Status status = buffer.upload(offset, piece);
    if (onRead)
      onRead(bytes.subspan(readFrom, readUntil - readFrom));
    readFrom = readUntil;
    staged.clear();
    return status;
  };
  Sharding whole = Sharding::whole(type.shape.size());
  WEIR_TRY(forEachRun(type, {whole, 0}, tile, [&](Run run) -> Status {
    if (!staged.empty() && run.to + run.sizeBytes > stagedAt + kPieceBytes)
      WEIR_TRY(upload(stagedAt, staged, run.from));
    for (; run.sizeBytes >= kPieceBytes; run.sizeBytes -= kPieceBytes) {
      WEIR_TRY(upload(run.to, bytes.subspan(run.from, kPieceBytes),
                      run.from + kPieceBytes));
      run.from += kPieceBytes;
      run.to += kPieceBytes;
    }
    if (staged.empty())
      stagedAt = run.to;
    staged.resize(run.to - stagedAt);
    auto piece = bytes.subspan(run.from, run.sizeBytes);
    staged.insert(staged.end(), piece.begin(), piece.end());
    return {};
  }));
  return upload(stagedAt, staged, bytes.size());
}

} // namespace weir::collectives
