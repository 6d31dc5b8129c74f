//===- VulkanDriver.h - GPUs, through Vulkan 1.2 or later -----------------===//

#pragma once

#include "runtime/hal/Driver.h"

namespace weir::hal::vulkan {

Driver driver();

struct PhysicalDevice;

/// Opens a logical device on `physical`. Tests call this with altered
/// properties.
Result<Ref<Device>> openDevice(const PhysicalDevice &physical, DeviceInfo info,
                               std::span<const DeviceOption> options);

} // namespace weir::hal::vulkan
