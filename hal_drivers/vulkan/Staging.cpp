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

Status Staging::prepare(Direction &direction) {
  if (direction.submitter)
    return {};
  DeviceQueue &queue = context.transferQueue();
  WEIR_ASSIGN(direction.pool,
              context.createCommandPool(
                  queue, VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT));
  for (size_t slot = 0; slot < Submitter::kSlotCount; ++slot) {
    WEIR_ASSIGN(direction.commands[slot],
                context.allocateCommands(direction.pool.get()));
    WEIR_ASSIGN(direction.pieces[slot], direction.heap.allocate(kPieceBytes));
  }
  WEIR_ASSIGN(direction.submitter, Submitter::create(context, queue));
  return {};
}

// Other uses of the same bytes were waited for on the host, and a submission
// sees all that was done before it. Only the host's own reads need a barrier.
Status Staging::startCopy(Direction &direction, size_t slot, VkBuffer from,
                          VkBuffer to, const VkBufferCopy &region) {
  VkCommandBuffer commands = direction.commands[slot];
  WEIR_TRY(context.begin(commands));
  context.api.vkCmdCopyBuffer(commands, from, to, 1, &region);
  if (&direction == &down)
    context.recordBarrier(
        commands,
        {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT},
        {VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT});
  WEIR_TRY(context.end(commands));
  return direction.submitter->submit(slot, commands);
}

Status Staging::upload(const Allocation &target, uint64_t offset,
                       std::span<const std::byte> source) {
  auto send = [&](size_t index) -> Status {
    size_t slot = index % Submitter::kSlotCount;
    const Allocation &staged = up.pieces[slot];
    std::span bytes = pieceOf(source, index);
    WEIR_TRY(up.submitter->await(slot));
    std::memcpy(staged.hostAddress(), bytes.data(), bytes.size());
    WEIR_TRY(staged.flush(bytes.size()));
    return startCopy(up, slot, staged.buffer(), target.buffer(),
                     {staged.offset(),
                      target.offset() + offset + index * kPieceBytes,
                      bytes.size()});
  };
  std::scoped_lock lock(up.mutex);
  WEIR_TRY(prepare(up));
  Status status;
  for (size_t i = 0; status.ok() && i < countPieces(source.size()); ++i)
    status = send(i);
  return up.submitter->finish(status);
}

Status Staging::download(const Allocation &source, uint64_t offset,
                         std::span<std::byte> target) {
  size_t count = countPieces(target.size());
  auto request = [&](size_t index) -> Status {
    size_t slot = index % Submitter::kSlotCount;
    const Allocation &staged = down.pieces[slot];
    return startCopy(down, slot, source.buffer(), staged.buffer(),
                     {source.offset() + offset + index * kPieceBytes,
                      staged.offset(), pieceOf(target, index).size()});
  };
  auto receive = [&](size_t index) -> Status {
    if (index + 1 < count)
      WEIR_TRY(request(index + 1));
    size_t slot = index % Submitter::kSlotCount;
    std::span bytes = pieceOf(target, index);
    WEIR_TRY(down.submitter->await(slot));
    WEIR_TRY(down.pieces[slot].invalidate(bytes.size()));
    std::memcpy(bytes.data(), down.pieces[slot].hostAddress(), bytes.size());
    return {};
  };
  std::scoped_lock lock(down.mutex);
  WEIR_TRY(prepare(down));
  Status status = request(0);
  for (size_t i = 0; status.ok() && i < count; ++i)
    status = receive(i);
  return down.submitter->finish(status);
}

} // namespace weir::hal::vulkan
