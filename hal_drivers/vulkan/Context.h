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

struct DeviceQueue {
  uint32_t family = 0;
  VkQueue handle = nullptr;
  /// Held during a submission.
  std::mutex mutex;
};

/// Threading: any thread may use it.
/// Ownership: the context must outlive all that is made with it.
class Context {
public:
  /// `Unsupported` if the device is too old, or cannot compute.
  static Result<std::unique_ptr<Context>> open(const PhysicalDevice &physical);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context() { api.vkDestroyDevice(device, nullptr); }

  DeviceQueue &computeQueue() { return queues[0]; }
  /// The compute queue, if the device has no other.
  DeviceQueue &transferQueue() { return queues[queues[1].handle ? 1 : 0]; }

  /// Calls a function of the form of `vkCreateFence`.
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

  Result<Owned<VkCommandPool>>
  createCommandPool(const DeviceQueue &queue,
                    VkCommandPoolCreateFlags flags) const;
  /// The pool owns the result.
  Result<VkCommandBuffer> allocateCommands(VkCommandPool pool) const;
  Status begin(VkCommandBuffer commands) const;
  Status end(VkCommandBuffer commands) const;

  struct Access {
    VkPipelineStageFlags stage;
    VkAccessFlags mask;
  };
  void recordBarrier(VkCommandBuffer commands, Access before,
                     Access after) const;

  const PhysicalDevice physical;
  const Api &api = physical.api;
  VkDevice device = nullptr;

private:
  explicit Context(PhysicalDevice physical) : physical(std::move(physical)) {}

  std::array<DeviceQueue, 2> queues;
};

/// Submits to a queue from one thread at a time, with a submission in flight in
/// each of two slots: the device works on one while the host prepares the
/// other.
class Submitter {
public:
  static constexpr size_t kSlotCount = 2;

  static Result<Submitter> create(Context &context, DeviceQueue &queue);

  /// Waits for what was last submitted in the slot, if anything.
  Status await(size_t slot);
  /// The slot must be idle.
  Status submit(size_t slot, VkCommandBuffer commands);
  /// Waits for both slots. Returns `outcome` if that is an error. Failed work
  /// calls this too, so that the device has stopped using its memory.
  Status finish(const Status &outcome);

private:
  Submitter(Context &context, DeviceQueue &queue)
      : context(&context), queue(&queue) {}

  Context *context;
  DeviceQueue *queue;
  std::array<Owned<VkFence>, kSlotCount> fences;
  std::array<bool, kSlotCount> isInFlight{};
};

} // namespace weir::hal::vulkan
