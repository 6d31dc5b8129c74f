#include "hal_drivers/vulkan/Context.h"

#include "hal_drivers/vulkan/Requirements.h"

#include <algorithm>

namespace weir::hal::vulkan {
namespace {

/// The first family that has all of `wanted` and none of `unwanted`.
std::optional<uint32_t> findFamily(const PhysicalDevice &device, VkFlags wanted,
                                   VkFlags unwanted) {
  for (uint32_t i = 0; i < device.families.size(); ++i)
    if ((device.families[i].queueFlags & (wanted | unwanted)) == wanted)
      return i;
  return std::nullopt;
}

Status checkBasics(const PhysicalDevice &device) {
  const char *name = device.properties.deviceName;
  if (uint32_t version = device.properties.apiVersion;
      version < VK_API_VERSION_1_2)
    return makeError(ErrorCode::Unsupported, "found Vulkan 1.",
                     VK_API_VERSION_MINOR(version), " on '", name,
                     "', expected 1.2 or later");
  if (!device.features12.bufferDeviceAddress)
    return makeError(ErrorCode::Unsupported, "'", name,
                     "' lacks bufferDeviceAddress");
  if (!device.features12.timelineSemaphore)
    return makeError(ErrorCode::Unsupported, "'", name,
                     "' lacks timelineSemaphore");
  if (!findFamily(device, VK_QUEUE_COMPUTE_BIT, 0))
    return makeError(ErrorCode::Unsupported, "'", name,
                     "' has no compute queue");
  return {};
}

/// The family of each queue that could be used. The first is for kernels, and
/// the rest are in the order in which they suit copies.
std::vector<uint32_t> listQueues(const PhysicalDevice &device) {
  uint32_t compute = *findFamily(device, VK_QUEUE_COMPUTE_BIT, 0);
  std::vector<uint32_t> queues = {compute};
  auto addFamily = [&](uint32_t family) {
    uint32_t taken = family == compute ? 1 : 0;
    queues.insert(queues.end(), device.families[family].queueCount - taken,
                  family);
  };
  // A family that only transfers is a DMA engine, which runs beside kernels.
  if (auto dma = findFamily(device, VK_QUEUE_TRANSFER_BIT,
                            VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT))
    addFamily(*dma);
  for (uint32_t family = compute; family < device.families.size(); ++family)
    if ((device.families[family].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0)
      addFamily(family);
  return queues;
}

} // namespace

Result<Ref<Context>> Context::open(const PhysicalDevice &physical) {
  WEIR_TRY(checkBasics(physical));
  Ref<Context> self(new Context(physical));
  std::vector<uint32_t> chosen = listQueues(physical);
  chosen.resize(std::min(chosen.size(), self->queues.size()));

  static constexpr std::array kPriorities = {1.0F, 1.0F, 1.0F};
  std::vector<VkDeviceQueueCreateInfo> requests;
  for (uint32_t family = 0; family < physical.families.size(); ++family)
    if (uint32_t count = std::ranges::count(chosen, family)) {
      requests.push_back({.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                          .queueFamilyIndex = family,
                          .queueCount = count,
                          .pQueuePriorities = kPriorities.data()});
      self->usedFamilies.push_back(family);
    }
  WEIR_ASSIGN(self->device, createWithFeatures(physical, requests));

  for (uint32_t family : chosen) {
    uint32_t index =
        std::ranges::count(std::span(chosen).first(self->queueCount), family);
    DeviceQueue &queue = self->queues[self->queueCount++];
    queue.family = family;
    self->api.vkGetDeviceQueue(self->device, family, index, &queue.handle);
    WEIR_ASSIGN(queue.timeline, self->createTimeline());
  }
  return self;
}

Context::~Context() {
  for (DeviceQueue &queue : queues)
    queue.timeline = {};
  api.vkDestroyDevice(device, nullptr);
}

Status Context::wait(const DeviceQueue &queue, uint64_t value) const {
  // A driver may notice that the device is lost only as a wait starts or ends.
  constexpr uint64_t kSliceNs = 250'000'000;
  VkSemaphore timeline = queue.timeline.get();
  VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                           .semaphoreCount = 1,
                           .pSemaphores = &timeline,
                           .pValues = &value};
  VkResult result = value == 0 ? VK_SUCCESS : VK_TIMEOUT;
  while (result == VK_TIMEOUT)
    result = api.vkWaitSemaphores(device, &info, kSliceNs);
  return check(result, "finish the submitted work");
}

void Context::drain() const {
  for (const DeviceQueue &queue : queues)
    (void)wait(queue, queue.submitted); // A lost device runs nothing more.
}

Result<uint64_t> Context::countFinished(const DeviceQueue &queue) const {
  uint64_t value = 0;
  WEIR_TRY(check(
      api.vkGetSemaphoreCounterValue(device, queue.timeline.get(), &value),
      "submit work"));
  return value;
}

Result<Owned<VkSemaphore>> Context::createTimeline() const {
  VkSemaphoreTypeCreateInfo type{
      .sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  return create(api.vkCreateSemaphore, api.vkDestroySemaphore,
                {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type},
                "make a semaphore");
}

Result<Owned<VkCommandPool>>
Context::createCommandPool(const DeviceQueue &queue,
                           VkCommandPoolCreateFlags flags) const {
  return create(api.vkCreateCommandPool, api.vkDestroyCommandPool,
                {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                 .flags = flags,
                 .queueFamilyIndex = queue.family},
                "make a command pool");
}

Result<VkCommandBuffer> Context::allocateCommands(VkCommandPool pool) const {
  VkCommandBufferAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
      .commandPool = pool,
      .commandBufferCount = 1};
  VkCommandBuffer commands = nullptr;
  WEIR_TRY(check(api.vkAllocateCommandBuffers(device, &info, &commands),
                 "make a command buffer"));
  return commands;
}

Status Context::begin(VkCommandBuffer commands) const {
  VkCommandBufferBeginInfo info{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  return check(api.vkBeginCommandBuffer(commands, &info), "record commands");
}

Status Context::end(VkCommandBuffer commands) const {
  return check(api.vkEndCommandBuffer(commands), "record commands");
}

void Context::recordBarrier(VkCommandBuffer commands, Access before,
                            Access after) const {
  VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                          .srcAccessMask = before.mask,
                          .dstAccessMask = after.mask};
  api.vkCmdPipelineBarrier(commands, before.stage, after.stage, 0, 1, &barrier,
                           0, nullptr, 0, nullptr);
}

Status Context::recordCopies(VkCommandBuffer commands,
                             std::span<const Copy> copies) const {
  constexpr Access kAnything{
      VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
      VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT |
          VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT};
  constexpr Access kCopying{VK_PIPELINE_STAGE_TRANSFER_BIT,
                            VK_ACCESS_TRANSFER_READ_BIT |
                                VK_ACCESS_TRANSFER_WRITE_BIT};
  WEIR_TRY(begin(commands));
  // Kernels may come next, and must also see what the host wrote behind a gate.
  recordBarrier(commands, kAnything, kAnything);
  for (const Copy &copy : copies) {
    api.vkCmdCopyBuffer(commands, copy.source, copy.destination, 1,
                        &copy.region);
    recordBarrier(commands, kCopying,
                  &copy == &copies.back() ? kAnything : kCopying);
  }
  return end(commands);
}

} // namespace weir::hal::vulkan
