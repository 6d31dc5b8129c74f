//===- Stream.h - Collects work for a queue, and submits it at once -------===//
// Streams may share a `VkQueue`, where a submission that waits holds up all
// later ones. That cannot deadlock, since a submission waits only for fences
// and gates that depend on earlier submissions.

#pragma once

#include "hal_drivers/vulkan/CopyCache.h"
#include "hal_drivers/vulkan/Recording.h"
#include "runtime/hal/NativeQueue.h"

#include <variant>

namespace weir::hal::vulkan {

/// Runs work in order, with a barrier before each step.
/// Threading: one thread at a time, but any may call `canAwait`.
/// Ownership: arguments must stay alive until the next fence is done.
class Stream {
public:
  Stream(Context &context, DeviceQueue &queue)
      : context(context), queue(queue), copies(context, queue) {}

  /// Whether the fence is from a stream of the same `VkDevice`.
  bool canAwait(const Fence &fence) const;
  Status await(const Fence &fence);
  void await(VkSemaphore timeline, uint64_t value);
  /// The recording must be used with no other queue than this stream's.
  void start(Recording &recording, std::vector<uint64_t> table);
  void copy(const Allocation &source, uint64_t sourceOffset,
            const Allocation &destination, uint64_t destinationOffset,
            uint64_t sizeBytes);

  /// Hands over all that was collected in one `vkQueueSubmit`, or in several if
  /// it is too long for a watchdog. On error the work is dropped, and none of
  /// it runs. If only a later submission fails, the fence has that error.
  Result<Ref<const Fence>> submit();

  Context &context;
  DeviceQueue &queue;

private:
  class TimelineFence;
  class Submitter;

  struct Wait {
    VkSemaphore timeline;
    uint64_t value;
  };
  struct Run {
    Recording *recording;
    std::vector<uint64_t> table;
  };
  using Step = std::variant<Wait, Run, CopyList>;

  /// Call this with the queue's mutex held.
  Status submitSteps(std::span<Step> work) noexcept;

  std::vector<Step> steps;
  CopyCache copies;
  /// The value of the queue's timeline that ends what the stream has submitted,
  /// or has awaited on the same queue.
  uint64_t lastValue = 0;
};

} // namespace weir::hal::vulkan
