#include "hal_drivers/vulkan/Gates.h"

#include <thread>

namespace weir::hal::vulkan {

class Gates::HeldGate final : public Gate {
public:
  HeldGate(Ref<Gates> gates, size_t index)
      : gates(std::move(gates)), index(index) {}
  ~HeldGate() override {
    std::scoped_lock lock(gates->mutex);
    gates->open(gates->semaphores[index]);
    gates->idle.push_back(index);
  }

private:
  Ref<Gates> gates;
  size_t index;
};

Result<Gates::Closed> Gates::close() {
  std::scoped_lock lock(mutex);
  if (idle.empty()) {
    WEIR_ASSIGN(Owned<VkSemaphore> handle, context->createTimeline());
    semaphores.push_back({std::move(handle)});
    idle.reserve(semaphores.capacity());
    idle.push_back(semaphores.size() - 1);
  }
  auto gate = std::make_unique<HeldGate>(shared_from_this(), idle.back());
  Semaphore &semaphore = semaphores[idle.back()];
  idle.pop_back();
  semaphore.isClosed = true;
  return Closed{std::move(gate), semaphore.handle.get(), ++semaphore.value};
}

void Gates::open(Semaphore &semaphore) {
  if (!std::exchange(semaphore.isClosed, false))
    return;
  VkSemaphoreSignalInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO,
                             .semaphore = semaphore.handle.get(),
                             .value = semaphore.value};
  // Giving up for lack of memory would block the queue for good. Any other
  // failure is the loss of the device, which ends all waits.
  while (true) {
    VkResult result = context->api.vkSignalSemaphore(context->device, &info);
    if (result != VK_ERROR_OUT_OF_HOST_MEMORY &&
        result != VK_ERROR_OUT_OF_DEVICE_MEMORY)
      return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Gates::openAll() {
  std::scoped_lock lock(mutex);
  for (Semaphore &semaphore : semaphores)
    open(semaphore);
}

} // namespace weir::hal::vulkan
