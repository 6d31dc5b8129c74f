//===- VulkanDriver.h - GPUs, through Vulkan 1.2 or later -----------------===//

#pragma once

#include "runtime/hal/Driver.h"

namespace weir::hal::vulkan {

Driver driver();

struct PhysicalDevice;

/// What the driver does with an ordinal's device. Tests pass altered ones.
Result<Ref<Device>> openDevice(const PhysicalDevice &physical, DeviceInfo info,
                               std::span<const DeviceOption> options);

} // namespace weir::hal::vulkan
