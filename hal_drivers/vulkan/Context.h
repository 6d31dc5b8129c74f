//===- Context.h - An open Vulkan device, and its queues ------------------===//

#pragma once

#include "hal_drivers/vulkan/Loader.h"

#include <array>
#include <mutex>

namespace weir::hal::vulkan {

/// Owns an object of a device, or nothing.
template <typename Handle>
class Owned {
public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks *);

  Owned() = default;
  Owned(VkDevice device, Handle handle, Destroy destroy)
      : handle(handle, {device, destroy}) {}

  Handle get() const { return handle.get(); }

private:
  struct Deleter {
    VkDevice device;
    Destroy destroy;
    void operator()(Handle handle) const { destroy(device, handle, nullptr); }
  };
  std::unique_ptr<std::remove_pointer_t<Handle>, Deleter> handle;
};

/// A `VkQueue`, which several streams may share.
struct DeviceQueue {
  uint32_t family = 0;
  VkQueue handle = nullptr;
  /// Counts the submissions that are done.
  Owned<VkSemaphore> timeline;
  /// Held while work is submitted, which a driver may let wait for the device.
  /// So neither a fence nor a gate takes it.
  std::mutex mutex;
  /// The value that the latest submission signals. Guarded by the mutex.
  uint64_t submitted = 0;
};

/// Threading: any thread may use it.
/// Ownership: the context must outlive all that is made with it. Fences and
/// gates share it, since they may outlive their device.
class Context : public std::enable_shared_from_this<Context> {
public:
  /// `Unsupported` if the device is too old, or cannot compute.
  static Result<Ref<Context>> open(const PhysicalDevice &physical);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context();

  /// The queues for kernels, for queued transfers, and for the host's reads and
  /// writes. On a device with too few, each is the same as the one before it.
  DeviceQueue &computeQueue() { return queues[0]; }
  DeviceQueue &transferQueue() { return queues[std::min(1U, queueCount - 1)]; }
  DeviceQueue &hostQueue() { return queues[queueCount - 1]; }
  /// The families of those queues, each once.
  std::span<const uint32_t> families() const { return usedFamilies; }

  /// Returns when the queue's timeline has reached `value`.
  Status wait(const DeviceQueue &queue, uint64_t value) const;
  /// Waits for all that was submitted, while nothing else is.
  void drain() const;
  /// The value that the queue's timeline has reached.
  Result<uint64_t> countFinished(const DeviceQueue &queue) const;

  /// Calls a function of the form of `vkCreateBuffer`.
  template <typename Info, typename Handle>
  Result<Owned<Handle>>
  create(VkResult (*function)(VkDevice, const Info *,
                              const VkAllocationCallbacks *, Handle *),
         typename Owned<Handle>::Destroy destroy, const Info &info,
         std::string_view action) const {
    Handle handle = nullptr;
    WEIR_TRY(check(function(device, &info, nullptr, &handle), action));
    return Owned<Handle>(device, handle, destroy);
  }

  /// A timeline semaphore, at zero.
  Result<Owned<VkSemaphore>> createTimeline() const;
  Result<Owned<VkCommandPool>>
  createCommandPool(const DeviceQueue &queue,
                    VkCommandPoolCreateFlags flags) const;
  /// The pool owns the result.
  Result<VkCommandBuffer> allocateCommands(VkCommandPool pool) const;
  /// The commands may be in flight several times at once.
  Status begin(VkCommandBuffer commands) const;
  Status end(VkCommandBuffer commands) const;

  struct Access {
    VkPipelineStageFlags stage;
    VkAccessFlags mask;
  };
  void recordBarrier(VkCommandBuffer commands, Access before,
                     Access after) const;

  struct Copy {
    VkBuffer source, destination;
    VkBufferCopy region;
  };
  /// Records a whole command buffer. Each copy follows all earlier work of the
  /// queue and the host, and precedes all later work.
  Status recordCopies(VkCommandBuffer commands,
                      std::span<const Copy> copies) const;

  const PhysicalDevice physical;
  const Api &api = physical.api;
  VkDevice device = nullptr;

private:
  explicit Context(PhysicalDevice physical) : physical(std::move(physical)) {}

  std::array<DeviceQueue, 3> queues;
  uint32_t queueCount = 0;
  std::vector<uint32_t> usedFamilies;
};

} // namespace weir::hal::vulkan
