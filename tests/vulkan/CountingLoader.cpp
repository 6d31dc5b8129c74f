//===- CountingLoader.cpp - Counts calls, and holds kernels back ----------===//
// A test double for libvulkan.so.1, which passes every call on to the real one.
// `tests/e2e/support/vulkan_counts.py` uses the two functions that it adds.
// Variables of the environment make it play what lavapipe lacks:
//
//   WEIR_VULKAN_DMA=1     A second family, of two queues that only transfer.
//                         The one real queue does their work.
//   WEIR_VULKAN_LOSE=N    The last device is lost at its submission number N.
//   WEIR_VULKAN_REFUSE=N  That submission alone fails, for lack of memory.

#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <dlfcn.h>

namespace {

struct Device {
  /// Null once the device is destroyed.
  VkDevice handle;
  std::set<VkQueue> queues;
  /// A timeline semaphore, which held kernels wait for.
  VkSemaphore brake = nullptr;
  std::map<std::string, uint64_t> counts;
};

struct State {
  std::mutex mutex;
  VkInstance instance = nullptr;
  /// In the order in which they were opened.
  std::vector<Device> devices;
  std::map<VkCommandBuffer, VkDevice> owners;
  std::set<VkCommandBuffer> withKernels;
  bool isHolding = false;
  uint64_t holdCount = 0;

  Device &find(VkDevice handle) {
    return *std::ranges::find(devices, handle, &Device::handle);
  }
};

/// Never destroyed, since devices may be in use while the process exits.
State &state = *new State;

PFN_vkVoidFunction findReal(VkInstance instance, const char *name) {
  static auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(WEIR_VULKAN_LOADER, RTLD_NOW), "vkGetInstanceProcAddr"));
  return find(instance, name);
}

#define REAL(name) reinterpret_cast<PFN_##name>(findReal(state.instance, #name))

/// Zero if the variable is not set.
uint64_t getSetting(const char *name) {
  const char *text = std::getenv(name);
  return text ? std::strtoull(text, nullptr, 10) : 0;
}

void getFamilies(VkPhysicalDevice physical, uint32_t *count,
                 VkQueueFamilyProperties *families) {
  REAL(vkGetPhysicalDeviceQueueFamilyProperties)(physical, count, families);
  if (!getSetting("WEIR_VULKAN_DMA"))
    return;
  *count = 2;
  if (families)
    families[1] = {VK_QUEUE_TRANSFER_BIT, 2};
}

VkResult createPool(VkDevice device, const VkCommandPoolCreateInfo *info,
                    const VkAllocationCallbacks *allocator,
                    VkCommandPool *pool) {
  VkCommandPoolCreateInfo real = *info;
  if (getSetting("WEIR_VULKAN_DMA"))
    real.queueFamilyIndex = 0;
  return REAL(vkCreateCommandPool)(device, &real, allocator, pool);
}

VkResult createBuffer(VkDevice device, const VkBufferCreateInfo *info,
                      const VkAllocationCallbacks *allocator,
                      VkBuffer *buffer) {
  VkBufferCreateInfo real = *info;
  if (getSetting("WEIR_VULKAN_DMA"))
    real.sharingMode = VK_SHARING_MODE_EXCLUSIVE;
  return REAL(vkCreateBuffer)(device, &real, allocator, buffer);
}

VkResult createDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                      const VkAllocationCallbacks *allocator,
                      VkDevice *device) {
  VkDeviceCreateInfo real = *info;
  if (getSetting("WEIR_VULKAN_DMA"))
    real.queueCreateInfoCount = 1;
  if (VkResult result =
          REAL(vkCreateDevice)(physical, &real, allocator, device))
    return result;
  VkSemaphoreTypeCreateInfo type{
      .sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  VkSemaphoreCreateInfo brake{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  std::scoped_lock lock(state.mutex);
  state.devices.push_back({*device});
  return REAL(vkCreateSemaphore)(*device, &brake, nullptr,
                                 &state.devices.back().brake);
}

void destroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
  if (!handle)
    return;
  std::scoped_lock lock(state.mutex);
  Device &device = state.find(handle);
  REAL(vkDestroySemaphore)(handle, device.brake, nullptr);
  REAL(vkDestroyDevice)(handle, allocator);
  device = {.counts = device.counts};
}

void getQueue(VkDevice device, uint32_t family, uint32_t index,
              VkQueue *queue) {
  if (getSetting("WEIR_VULKAN_DMA"))
    family = index = 0;
  REAL(vkGetDeviceQueue)(device, family, index, queue);
  std::scoped_lock lock(state.mutex);
  state.find(device).queues.insert(*queue);
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                  const VkAllocationCallbacks *allocator,
                  VkDeviceMemory *memory) {
  std::scoped_lock lock(state.mutex);
  ++state.find(device).counts["allocations"];
  return REAL(vkAllocateMemory)(device, info, allocator, memory);
}

VkResult allocateCommands(VkDevice device,
                          const VkCommandBufferAllocateInfo *info,
                          VkCommandBuffer *commands) {
  VkResult result = REAL(vkAllocateCommandBuffers)(device, info, commands);
  std::scoped_lock lock(state.mutex);
  for (VkCommandBuffer made : std::span(commands, info->commandBufferCount))
    state.owners[made] = device;
  return result;
}

VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
  std::scoped_lock lock(state.mutex);
  ++state.find(state.owners.at(commands)).counts["recordings"];
  state.withKernels.erase(commands);
  return REAL(vkBeginCommandBuffer)(commands, info);
}

void bindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point,
                  VkPipeline pipeline) {
  std::scoped_lock lock(state.mutex);
  state.withKernels.insert(commands);
  REAL(vkCmdBindPipeline)(commands, point, pipeline);
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos,
                VkFence fence) {
  std::scoped_lock lock(state.mutex);
  Device &device = *std::ranges::find_if(state.devices, [&](const Device &one) {
    return one.queues.contains(queue);
  });
  std::vector<VkSubmitInfo> batches(infos, infos + count);
  uint64_t runs = 0;
  for (const VkSubmitInfo &batch : batches)
    for (VkCommandBuffer commands :
         std::span(batch.pCommandBuffers, batch.commandBufferCount))
      runs += state.withKernels.count(commands);
  uint64_t number = ++device.counts["submissions"];
  if (&device == &state.devices.back()) {
    if (uint64_t first = getSetting("WEIR_VULKAN_LOSE");
        first && number >= first)
      return VK_ERROR_DEVICE_LOST;
    if (number == getSetting("WEIR_VULKAN_REFUSE"))
      return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
  device.counts["runs"] += runs;

  // A wait also holds up the batches after its own.
  VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  VkTimelineSemaphoreSubmitInfo value{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .waitSemaphoreValueCount = 1,
      .pWaitSemaphoreValues = &state.holdCount};
  if (state.isHolding && runs > 0)
    batches.insert(batches.begin(), {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                     .pNext = &value,
                                     .waitSemaphoreCount = 1,
                                     .pWaitSemaphores = &device.brake,
                                     .pWaitDstStageMask = &stage});
  return REAL(vkQueueSubmit)(queue, batches.size(), batches.data(), fence);
}

template <typename Function>
PFN_vkVoidFunction erase(Function *function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

} // namespace

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                         const char *pName) {
  static const std::map<std::string, PFN_vkVoidFunction> kReplacements = {
      {"vkAllocateCommandBuffers", erase(allocateCommands)},
      {"vkAllocateMemory", erase(allocate)},
      {"vkBeginCommandBuffer", erase(begin)},
      {"vkCmdBindPipeline", erase(bindPipeline)},
      {"vkCreateBuffer", erase(createBuffer)},
      {"vkCreateCommandPool", erase(createPool)},
      {"vkCreateDevice", erase(createDevice)},
      {"vkDestroyDevice", erase(destroyDevice)},
      {"vkGetDeviceQueue", erase(getQueue)},
      {"vkGetPhysicalDeviceQueueFamilyProperties", erase(getFamilies)},
      {"vkQueueSubmit", erase(submit)}};
  state.instance = instance;
  auto found = kReplacements.find(pName);
  return found == kReplacements.end() ? findReal(instance, pName)
                                      : found->second;
}

/// The count so far, on the device that was opened as number `index`, or -1 if
/// there is no such device.
extern "C" int64_t weirVulkanCount(const char *name, uint32_t index) {
  std::scoped_lock lock(state.mutex);
  if (index >= state.devices.size())
    return -1;
  return static_cast<int64_t>(state.devices[index].counts[name]);
}

/// While this is on, no submission that has a kernel starts.
extern "C" void weirVulkanHold(bool isOn) {
  std::scoped_lock lock(state.mutex);
  if (state.isHolding == isOn)
    return;
  state.isHolding = isOn;
  if (isOn) {
    ++state.holdCount;
    return;
  }
  for (const Device &device : state.devices) {
    VkSemaphoreSignalInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO,
                               .semaphore = device.brake,
                               .value = state.holdCount};
    if (device.handle)
      REAL(vkSignalSemaphore)(device.handle, &info);
  }
}
