#include "hal_drivers/vulkan/Staging.h"

#include <cstring>

namespace weir::hal::vulkan {
namespace {

constexpr uint64_t kPieceBytes = uint64_t{2} << 20U;

size_t countPieces(size_t sizeBytes) {
  return (sizeBytes + kPieceBytes - 1) / kPieceBytes;
}

template <typename Byte>
std::span<Byte> pieceOf(std::span<Byte> bytes, size_t index) {
  bytes = bytes.subspan(index * kPieceBytes);
  return bytes.first(std::min(bytes.size(), kPieceBytes));
}

} // namespace

Status Staging::Direction::prepare() {
  while (pieces.size() < kSlotCount) {
    WEIR_ASSIGN(Allocation piece, heap.allocate(kPieceBytes));
    pieces.push_back(std::move(piece));
  }
  return {};
}

Status Staging::Direction::submit(size_t slot) {
  WEIR_ASSIGN(fences[slot], stream.submit());
  return {};
}

Status Staging::Direction::await(size_t slot) {
  Ref<const Fence> fence = std::move(fences[slot]);
  return fence ? fence->wait() : Status();
}

Status Staging::Direction::finish(const Status &outcome) {
  Status first = outcome;
  for (size_t slot = 0; slot < kSlotCount; ++slot)
    if (Status status = await(slot); first.ok())
      first = status;
  return first;
}

Status Staging::upload(const Allocation &target, uint64_t offset,
                       std::span<const std::byte> source) {
  auto send = [&](size_t index) -> Status {
    size_t slot = index % kSlotCount;
    const Allocation &staged = up.pieces[slot];
    std::span bytes = pieceOf(source, index);
    WEIR_TRY(up.await(slot));
    std::memcpy(staged.hostAddress(), bytes.data(), bytes.size());
    WEIR_TRY(staged.flush(bytes.size()));
    up.stream.copy(staged, 0, target, offset + index * kPieceBytes,
                   bytes.size());
    return up.submit(slot);
  };
  std::scoped_lock lock(up.mutex);
  WEIR_TRY(up.prepare());
  Status status;
  for (size_t i = 0; status.ok() && i < countPieces(source.size()); ++i)
    status = send(i);
  return up.finish(status);
}

Status Staging::download(const Allocation &source, uint64_t offset,
                         std::span<std::byte> target) {
  size_t count = countPieces(target.size());
  auto request = [&](size_t index) -> Status {
    size_t slot = index % kSlotCount;
    down.stream.copy(source, offset + index * kPieceBytes, down.pieces[slot], 0,
                     pieceOf(target, index).size());
    return down.submit(slot);
  };
  auto receive = [&](size_t index) -> Status {
    if (index + 1 < count)
      WEIR_TRY(request(index + 1));
    size_t slot = index % kSlotCount;
    std::span bytes = pieceOf(target, index);
    WEIR_TRY(down.await(slot));
    WEIR_TRY(down.pieces[slot].invalidate(bytes.size()));
    std::memcpy(bytes.data(), down.pieces[slot].hostAddress(), bytes.size());
    return {};
  };
  std::scoped_lock lock(down.mutex);
  WEIR_TRY(down.prepare());
  Status status = request(0);
  for (size_t i = 0; status.ok() && i < count; ++i)
    status = receive(i);
  return down.finish(status);
}

} // namespace weir::hal::vulkan
