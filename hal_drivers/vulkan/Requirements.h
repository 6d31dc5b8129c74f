//===- Requirements.h - Features and limits, by name ----------------------===//

#pragma once

#include "hal_drivers/vulkan/Loader.h"

namespace weir::hal::vulkan {

/// The features of `VulkanKernel.h` that the device has, and its limits, each
/// as `NAME=N`.
std::vector<std::string> capabilitiesOf(const PhysicalDevice &device);

/// Creates the device with each feature that it has and a kernel may need.
Result<VkDevice>
createWithFeatures(const PhysicalDevice &device,
                   std::span<const VkDeviceQueueCreateInfo> queues);

} // namespace weir::hal::vulkan
