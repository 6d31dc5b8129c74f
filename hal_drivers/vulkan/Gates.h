//===- Gates.h - Timeline semaphores that the host signals ----------------===//
// Gates open in any order, and a semaphore's value may only rise. So each
// closed gate has a semaphore to itself, which a later gate takes over with the
// next value.

#pragma once

#include "hal_drivers/vulkan/Context.h"
#include "runtime/hal/NativeQueue.h"

namespace weir::hal::vulkan {

/// Threading: any thread may call any method. None waits for the device.
/// Ownership: gates share this, which must outlive the work that waits for
/// them.
class Gates : public std::enable_shared_from_this<Gates> {
public:
  /// Destroying `gate` raises `semaphore` to `value`.
  struct Closed {
    std::unique_ptr<Gate> gate;
    VkSemaphore semaphore;
    uint64_t value;
  };

  explicit Gates(Ref<const Context> context) : context(std::move(context)) {}

  Result<Closed> close();
  /// For the device's end: no gate may be closed afterwards.
  void openAll();

private:
  class HeldGate;
  struct Semaphore {
    Owned<VkSemaphore> handle;
    uint64_t value = 0;
    bool isClosed = false;
  };

  /// Call this with the mutex held.
  void open(Semaphore &semaphore);

  Ref<const Context> context;
  std::mutex mutex;
  std::vector<Semaphore> semaphores;
  /// Indices of the semaphores that no gate has. There is room for all, so that
  /// opening a gate cannot throw.
  std::vector<size_t> idle;
};

} // namespace weir::hal::vulkan
