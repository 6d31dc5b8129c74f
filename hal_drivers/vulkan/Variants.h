//===- Variants.h - Which of a kernel's modules a device takes ------------===//

#pragma once

#include "hal_drivers/vulkan/Loader.h"
#include "runtime/hal/Device.h"
#include "runtime/schema/VulkanImage.h"

namespace weir::hal::vulkan {

/// The capabilities, such as `variants=intel`, that name the device's classes.
/// `wanted` is the value of the option `variants`.
Result<std::vector<std::string>> listClasses(const PhysicalDevice &device,
                                             std::string_view wanted);

/// The size of the subgroups that run `variant`, or zero if any will do.
uint32_t getSubgroupSize(const PhysicalDevice &device,
                         std::string_view variant);

/// For each kernel, the modules whose needs `device` meets, best first.
/// `Damaged` if the image lacks a kernel.
Result<std::vector<std::vector<schema::VulkanShader>>>
chooseShaders(const DeviceInfo &device, std::span<const std::byte> image,
              std::span<const Kernel> kernels);

} // namespace weir::hal::vulkan
