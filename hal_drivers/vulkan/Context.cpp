#include "hal_drivers/vulkan/Context.h"

#include "hal_drivers/vulkan/Requirements.h"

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
  if (!findFamily(device, VK_QUEUE_COMPUTE_BIT, 0))
    return makeError(ErrorCode::Unsupported, "'", name,
                     "' has no compute queue");
  return {};
}

} // namespace

Result<std::unique_ptr<Context>> Context::open(const PhysicalDevice &physical) {
  WEIR_TRY(checkBasics(physical));
  uint32_t compute = *findFamily(physical, VK_QUEUE_COMPUTE_BIT, 0);
  // A family that only transfers is a DMA engine, which runs beside kernels.
  uint32_t transfer = findFamily(physical, VK_QUEUE_TRANSFER_BIT,
                                 VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT)
                          .value_or(compute);

  static constexpr std::array kPriorities = {1.0F, 1.0F};
  std::vector<VkDeviceQueueCreateInfo> requests = {
      {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
       .queueFamilyIndex = compute,
       .queueCount = 1,
       .pQueuePriorities = kPriorities.data()}};
  if (transfer != compute) {
    requests.push_back(requests[0]);
    requests[1].queueFamilyIndex = transfer;
  } else if (physical.families[compute].queueCount > 1) {
    requests[0].queueCount = 2;
  }

  std::unique_ptr<Context> self(new Context(physical));
  WEIR_ASSIGN(self->device, createWithFeatures(physical, requests));
  DeviceQueue *queue = self->queues.data();
  for (const VkDeviceQueueCreateInfo &request : requests)
    for (uint32_t i = 0; i < request.queueCount; ++i, ++queue) {
      queue->family = request.queueFamilyIndex;
      self->api.vkGetDeviceQueue(self->device, queue->family, i,
                                 &queue->handle);
    }
  return self;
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
  VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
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

Result<Submitter> Submitter::create(Context &context, DeviceQueue &queue) {
  Submitter self(context, queue);
  for (Owned<VkFence> &fence : self.fences) {
    WEIR_ASSIGN(fence, context.create(context.api.vkCreateFence,
                                      context.api.vkDestroyFence,
                                      {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                                      "make a fence"));
  }
  return self;
}

Status Submitter::await(size_t slot) {
  if (!std::exchange(isInFlight[slot], false))
    return {};
  VkFence fence = fences[slot].get();
  return check(context->api.vkWaitForFences(context->device, 1, &fence, VK_TRUE,
                                            UINT64_MAX),
               "finish the submitted work");
}

Status Submitter::submit(size_t slot, VkCommandBuffer commands) {
  VkFence fence = fences[slot].get();
  WEIR_TRY(check(context->api.vkResetFences(context->device, 1, &fence),
                 "submit work"));
  VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                    .commandBufferCount = 1,
                    .pCommandBuffers = &commands};
  std::scoped_lock lock(queue->mutex);
  WEIR_TRY(check(context->api.vkQueueSubmit(queue->handle, 1, &info, fence),
                 "submit work"));
  isInFlight[slot] = true;
  return {};
}

Status Submitter::finish(const Status &outcome) {
  Status first = outcome;
  for (size_t slot = 0; slot < kSlotCount; ++slot)
    if (Status status = await(slot); first.ok())
      first = status;
  return first;
}

} // namespace weir::hal::vulkan
