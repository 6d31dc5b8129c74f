//===- Staging.h - Copies between the host and memory it cannot see -------===//

#pragma once

#include "hal_drivers/vulkan/Stream.h"

namespace weir::hal::vulkan {

/// Passes bytes through staging memory on the host's queue, in pieces, so
/// that the host fills or empties one piece while the device copies another.
/// Threading: any thread may call any method. An upload and a download can run
/// at once; two of a kind take turns.
class Staging {
public:
  explicit Staging(Context &context)
      : up(context, MemoryKind::Upload), down(context, MemoryKind::Download) {}

  /// Both methods return when the bytes have arrived.
  Status upload(const Allocation &target, uint64_t offset,
                std::span<const std::byte> source);
  Status download(const Allocation &source, uint64_t offset,
                  std::span<std::byte> target);

private:
  static constexpr size_t kSlotCount = 2;

  struct Direction {
    Direction(Context &context, MemoryKind kind)
        : heap(context, kind), stream(context, context.hostQueue()) {}

    /// Allocates the pieces, on first use.
    Status prepare();
    /// Submits what the stream has collected, which uses the slot's piece.
    Status submit(size_t slot);
    /// Waits until the device is done with the slot's piece.
    Status await(size_t slot);
    /// Waits for both slots. Returns `outcome` if that is an error. Failed work
    /// calls this too, so that the device has stopped using its memory.
    Status finish(const Status &outcome);

    std::mutex mutex;
    Heap heap;
    std::vector<Allocation> pieces;
    Stream stream;
    std::array<Ref<const Fence>, kSlotCount> fences;
  };

  Direction up, down;
};

} // namespace weir::hal::vulkan
