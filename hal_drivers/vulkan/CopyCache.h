//===- CopyCache.h - Command buffers for copies that come again -----------===//
// `vkCmdCopyBuffer` is all that a DMA engine can run, and ties a command buffer
// to its buffers. Calls reuse their buffers, so the same copies recur.

#pragma once

#include "hal_drivers/vulkan/Heap.h"

namespace weir::hal::vulkan {

/// Copies that run one after another.
class CopyList {
public:
  void add(const Allocation &source, uint64_t sourceOffset,
           const Allocation &destination, uint64_t destinationOffset,
           uint64_t sizeBytes);
  uint64_t sizeBytes() const { return totalBytes; }

private:
  std::vector<Context::Copy> copies;
  /// Tells these copies from any others, even once their buffers are gone.
  std::vector<uint64_t> key;
  uint64_t totalBytes = 0;
  friend class CopyCache;
};

/// Threading: one thread at a time.
class CopyCache {
public:
  CopyCache(Context &context, const DeviceQueue &queue)
      : context(context), queue(queue) {}

  /// Commands that make the copies, as `Context::recordCopies` says, for the
  /// submission that will signal `value`. The queue has reached `finished`.
  Result<VkCommandBuffer> get(const CopyList &list, uint64_t value,
                              uint64_t finished);

private:
  struct Entry {
    VkCommandBuffer commands;
    /// Empty unless the commands are recorded, and listed in `byKey`.
    std::vector<uint64_t> key;
    uint64_t lastUse = 0;
  };

  /// Makes the first entry one that is free to be recorded.
  Status makeRoom(uint64_t finished);

  Context &context;
  const DeviceQueue &queue;
  /// Made on first use.
  Owned<VkCommandPool> pool;
  /// The least recently used entry comes first.
  std::list<Entry> entries;
  std::map<std::vector<uint64_t>, std::list<Entry>::iterator> byKey;
};

} // namespace weir::hal::vulkan
