//===- Loader.h - The system's Vulkan library, and its devices ------------===//

#pragma once

#include "runtime/base/Status.h"

#include <array>
#include <span>
#include <vector>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

namespace weir::hal::vulkan {

#define WEIR_VULKAN_FUNCTIONS(X)                                               \
  X(vkAllocateCommandBuffers)                                                  \
  X(vkAllocateMemory)                                                          \
  X(vkBeginCommandBuffer)                                                      \
  X(vkBindBufferMemory)                                                        \
  X(vkCmdBindPipeline)                                                         \
  X(vkCmdCopyBuffer)                                                           \
  X(vkCmdDispatch)                                                             \
  X(vkCmdDispatchIndirect)                                                     \
  X(vkCmdPipelineBarrier)                                                      \
  X(vkCmdPushConstants)                                                        \
  X(vkCmdResetQueryPool)                                                       \
  X(vkCmdWriteTimestamp)                                                       \
  X(vkCreateBuffer)                                                            \
  X(vkCreateCommandPool)                                                       \
  X(vkCreateComputePipelines)                                                  \
  X(vkCreateDevice)                                                            \
  X(vkCreatePipelineCache)                                                     \
  X(vkCreatePipelineLayout)                                                    \
  X(vkCreateQueryPool)                                                         \
  X(vkCreateSemaphore)                                                         \
  X(vkCreateShaderModule)                                                      \
  X(vkDestroyBuffer)                                                           \
  X(vkDestroyCommandPool)                                                      \
  X(vkDestroyDevice)                                                           \
  X(vkDestroyPipeline)                                                         \
  X(vkDestroyPipelineCache)                                                    \
  X(vkDestroyPipelineLayout)                                                   \
  X(vkDestroyQueryPool)                                                        \
  X(vkDestroySemaphore)                                                        \
  X(vkDestroyShaderModule)                                                     \
  X(vkEndCommandBuffer)                                                        \
  X(vkEnumerateDeviceExtensionProperties)                                      \
  X(vkEnumeratePhysicalDevices)                                                \
  X(vkFlushMappedMemoryRanges)                                                 \
  X(vkFreeMemory)                                                              \
  X(vkGetBufferDeviceAddress)                                                  \
  X(vkGetBufferMemoryRequirements)                                             \
  X(vkGetDeviceQueue)                                                          \
  X(vkGetPhysicalDeviceFeatures2)                                              \
  X(vkGetPhysicalDeviceMemoryProperties)                                       \
  X(vkGetPhysicalDeviceProperties)                                             \
  X(vkGetPhysicalDeviceProperties2)                                            \
  X(vkGetPhysicalDeviceQueueFamilyProperties)                                  \
  X(vkGetPipelineCacheData)                                                    \
  X(vkGetQueryPoolResults)                                                     \
  X(vkGetSemaphoreCounterValue)                                                \
  X(vkInvalidateMappedMemoryRanges)                                            \
  X(vkMapMemory)                                                               \
  X(vkQueueSubmit)                                                             \
  X(vkSignalSemaphore)                                                         \
  X(vkWaitSemaphores)

/// The functions that the driver calls.
struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration.
#define WEIR_DECLARE(name) PFN_##name name = nullptr;
  WEIR_VULKAN_FUNCTIONS(WEIR_DECLARE)
#undef WEIR_DECLARE
};

/// The M, N and K of a cooperative matrix product.
using MatrixShape = std::array<uint32_t, 3>;

/// A device's properties and features, read once. The driver consults only this
/// copy, so tests can alter it. Every `pNext` is null. On a device older than
/// Vulkan 1.2, only `properties` is filled in.
struct PhysicalDevice {
  Api api;
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceVulkan11Properties properties11{};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization)
  VkPhysicalDeviceVulkan12Properties properties12{};
  VkPhysicalDeviceFeatures features{};
  VkPhysicalDeviceVulkan11Features features11{};
  VkPhysicalDeviceVulkan12Features features12{};
  /// Zero unless the device has Vulkan 1.3, or else the extension.
  VkPhysicalDeviceSubgroupSizeControlProperties subgroupSizes{};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroupControl{};
  /// For each of `schema::kVulkanMatrixFeatures`; zeros if the device lacks it.
  std::array<MatrixShape, 3> matrices{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::vector<VkQueueFamilyProperties> families;
  /// How many operations the device does in a small part of a watchdog's two
  /// seconds.
  uint64_t operationsPerSubmission = 0;

  bool hasMatrices() const { return matrices != decltype(matrices){}; }
};

bool hasExtension(const PhysicalDevice &device, std::string_view name);

/// Discrete devices come first and software ones last. The first call opens
/// the loader, for the life of the process. Any thread may call it.
/// `Unavailable`, with the reason, if there is no loader or no device.
Result<std::span<const PhysicalDevice>> physicalDevices();

/// Success, or "cannot `action`: " and what the result means.
Status check(VkResult result, std::string_view action);

} // namespace weir::hal::vulkan
