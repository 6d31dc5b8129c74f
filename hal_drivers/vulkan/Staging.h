//===- Staging.h - Copies between the host and memory it cannot see -------===//

#pragma once

#include "hal_drivers/vulkan/Heap.h"

namespace weir::hal::vulkan {

/// Passes bytes through staging memory on the transfer queue, in pieces, so
/// that the host fills or empties one piece while the device copies another.
/// Threading: any thread may call any method. An upload and a download can run
/// at once; two of a kind take turns.
class Staging {
public:
  explicit Staging(Context &context)
      : context(context), up(context, MemoryKind::Upload),
        down(context, MemoryKind::Download) {}

  /// Both methods return when the bytes have arrived.
  Status upload(const Allocation &target, uint64_t offset,
                std::span<const std::byte> source);
  Status download(const Allocation &source, uint64_t offset,
                  std::span<std::byte> target);

private:
  /// What one direction needs. All but the heap is made on first use.
  struct Direction {
    Direction(Context &context, MemoryKind kind) : heap(context, kind) {}

    std::mutex mutex;
    Heap heap;
    Owned<VkCommandPool> pool;
    std::array<VkCommandBuffer, Submitter::kSlotCount> commands{};
    std::array<Allocation, Submitter::kSlotCount> pieces;
    std::optional<Submitter> submitter;
  };

  Status prepare(Direction &direction);
  Status startCopy(Direction &direction, size_t slot, VkBuffer from,
                   VkBuffer to, const VkBufferCopy &region);

  Context &context;
  Direction up, down;
};

} // namespace weir::hal::vulkan
