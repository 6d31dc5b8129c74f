//===- Heap.h - Suballocates memory of one kind ---------------------------===//
// A device may allow as few as 4,096 allocations, and each is slow.

#pragma once

#include "hal_drivers/vulkan/Context.h"

#include <list>
#include <map>

namespace weir::hal::vulkan {

enum class MemoryKind : uint8_t {
  /// Device-local memory, which the host does not touch.
  Local,
  /// Device-local memory that the host can also use, cached and coherent.
  Unified,
  /// Staging memory, which need not be coherent. The host only writes `Upload`,
  /// and only reads `Download`.
  Upload,
  Download,
  /// Host memory that both sides use with no flush, and cached if possible.
  Coherent,
};

/// The best memory type of that kind among `allowedTypes`, a bit for each.
std::optional<uint32_t> findMemoryType(const PhysicalDevice &device,
                                       MemoryKind kind,
                                       uint32_t allowedTypes = ~0U);

/// The most that `Heap::allocate` may be asked for. Vulkan promises 1 GiB.
uint64_t findMaxBufferBytes(const PhysicalDevice &device);

class Heap;

/// One allocation of Vulkan's, with a buffer over all of it.
struct Block {
  Heap *heap = nullptr;
  /// Unique in the process, while the buffer's handle may be used again.
  uint64_t serial = 0;
  uint64_t sizeBytes = 0;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  VkDeviceAddress deviceAddress = 0;
  std::byte *hostAddress = nullptr;
  /// The size of each unused range, by its offset. No two of them touch.
  std::map<uint64_t, uint64_t> gaps;
};

/// Owns part of a block, or nothing. An allocation must not outlive its heap.
class Allocation {
public:
  Allocation() = default;
  Allocation(Block &block, uint64_t offset, uint64_t sizeBytes)
      : block(&block, {offset, sizeBytes}) {}

  VkBuffer buffer() const { return block->buffer.get(); }
  uint64_t bufferSerial() const { return block->serial; }
  uint64_t offset() const { return block.get_deleter().offset; }
  VkDeviceAddress deviceAddress() const {
    return block->deviceAddress + offset();
  }
  /// Null for `Local` memory.
  std::byte *hostAddress() const {
    return block->hostAddress ? block->hostAddress + offset() : nullptr;
  }

  /// For staging memory: call `flush` after the host has written the first
  /// `sizeBytes`, and `invalidate` before it reads them.
  Status flush(uint64_t sizeBytes) const;
  Status invalidate(uint64_t sizeBytes) const;

private:
  struct Release {
    uint64_t offset, sizeBytes;
    void operator()(Block *block) const;
  };
  VkMappedMemoryRange firstBytes(uint64_t sizeBytes) const;

  std::unique_ptr<Block, Release> block;
};

/// Threading: any thread may allocate and release.
class Heap {
public:
  Heap(Context &context, MemoryKind kind) : context(context), kind(kind) {}

  Result<Allocation> allocate(uint64_t sizeBytes);

private:
  Result<Block> makeBlock(uint64_t sizeBytes);
  void release(Block &block, uint64_t offset, uint64_t sizeBytes);

  Context &context;
  const MemoryKind kind;
  std::mutex mutex;
  std::list<Block> blocks;
  friend class Allocation;
};

} // namespace weir::hal::vulkan
