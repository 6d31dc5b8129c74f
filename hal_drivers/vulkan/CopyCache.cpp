#include "hal_drivers/vulkan/CopyCache.h"

namespace weir::hal::vulkan {
namespace {

/// The cache grows past this only while all its entries are in flight.
constexpr size_t kUsualEntryCount = 1024;

} // namespace

void CopyList::add(const Allocation &source, uint64_t sourceOffset,
                   const Allocation &destination, uint64_t destinationOffset,
                   uint64_t sizeBytes) {
  VkBufferCopy region{source.offset() + sourceOffset,
                      destination.offset() + destinationOffset, sizeBytes};
  key.insert(key.end(), {source.bufferSerial(), destination.bufferSerial(),
                         region.srcOffset, region.dstOffset, sizeBytes});
  copies.push_back({source.buffer(), destination.buffer(), region});
  totalBytes += sizeBytes;
}

Status CopyCache::makeRoom(uint64_t finished) {
  if (entries.size() >= kUsualEntryCount &&
      entries.front().lastUse <= finished) {
    byKey.erase(std::exchange(entries.front().key, {}));
    return {};
  }
  if (!pool.get()) {
    WEIR_ASSIGN(pool,
                context.createCommandPool(
                    queue, VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT));
  }
  WEIR_ASSIGN(VkCommandBuffer commands, context.allocateCommands(pool.get()));
  entries.push_front({commands});
  return {};
}

Result<VkCommandBuffer> CopyCache::get(const CopyList &list, uint64_t value,
                                       uint64_t finished) {
  auto found = byKey.find(list.key);
  if (found == byKey.end()) {
    WEIR_TRY(makeRoom(finished));
    WEIR_TRY(context.recordCopies(entries.front().commands, list.copies));
    entries.front().key = list.key;
    found = byKey.emplace(list.key, entries.begin()).first;
  }
  entries.splice(entries.end(), entries, found->second);
  entries.back().lastUse = value;
  return entries.back().commands;
}

} // namespace weir::hal::vulkan
