#include "hal_drivers/vulkan/Variants.h"

#include "runtime/base/System.h"
#include "runtime/hal/Requirements.h"

#include <algorithm>
#include <functional>

namespace weir::hal::vulkan {
namespace {

using schema::VulkanDeviceClass;

std::string toCapability(std::string_view variant) {
  return concat("variants=", variant);
}

/// Whether the class's variants are the ones that were tuned for `device`.
bool isOfClass(const PhysicalDevice &device, const VulkanDeviceClass &kind) {
  constexpr uint32_t kIntel = 0x8086;
  if (kind.name.starts_with("intel") != (device.properties.vendorID == kIntel))
    return false;
  // Before Xe2, Intel's GPUs have subgroups of 8 and registers of half the
  // size, from which matrices spill.
  return kind.subgroupSize == 0 ||
         (device.hasMatrices() && device.subgroupSizes.minSubgroupSize >= 16 &&
          device.subgroupSizes.maxSubgroupSize >= kind.subgroupSize);
}

/// Whether the device can make subgroups no larger than the class allows.
bool canRun(const PhysicalDevice &device, const VulkanDeviceClass &kind) {
  const auto &sizes = device.subgroupSizes;
  bool canChoose =
      (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  return kind.subgroupSize == 0 ||
         (sizes.minSubgroupSize <= kind.subgroupSize &&
          (canChoose || sizes.minSubgroupSize == sizes.maxSubgroupSize));
}

} // namespace

Result<std::vector<std::string>> listClasses(const PhysicalDevice &device,
                                             std::string_view wanted) {
  std::vector<std::string_view> names = split(wanted, '+');
  auto isKnown = [](std::string_view name) {
    return schema::findVulkanClass(name) != nullptr;
  };
  if (wanted != "auto" && wanted != "none" &&
      !std::ranges::all_of(names, isKnown)) {
    std::string known;
    for (const VulkanDeviceClass &kind : schema::kVulkanVariants)
      known += concat(known.empty() ? "" : ", ", kind.name);
    return makeError(ErrorCode::InvalidArgument, "found variants=", wanted,
                     ", expected auto, none, or some of ", known,
                     " with '+' between them");
  }
  std::vector<std::string> capabilities;
  for (const VulkanDeviceClass &kind : schema::kVulkanVariants)
    if (canRun(device, kind) &&
        (wanted == "auto" ? isOfClass(device, kind)
                          : std::ranges::count(names, kind.name) != 0))
      capabilities.push_back(toCapability(kind.name));
  return capabilities;
}

uint32_t getSubgroupSize(const PhysicalDevice &device,
                         std::string_view variant) {
  const VulkanDeviceClass *kind = schema::findVulkanClass(variant);
  return std::min(kind ? kind->subgroupSize : 0,
                  device.subgroupSizes.maxSubgroupSize);
}

Result<std::vector<std::vector<schema::VulkanShader>>>
chooseShaders(const DeviceInfo &device, std::span<const std::byte> image,
              std::span<const Kernel> kernels) {
  std::vector<std::vector<schema::VulkanShader>> chosen;
  for (const Kernel &kernel : kernels) {
    auto shaders =
        schema::readVulkanShaders(image, kernels.size(), chosen.size());
    if (shaders.empty())
      return makeError(ErrorCode::Damaged,
                       "cannot load the Vulkan image: it has no kernel '",
                       kernel.name, "' at index ", chosen.size());
    auto isMet = [&](const schema::VulkanShader &shader) {
      return shader.variant.empty() ||
             (std::ranges::count(device.capabilities,
                                 toCapability(shader.variant)) != 0 &&
              listUnmet(shader.requirements, device.capabilities).empty());
    };
    std::erase_if(shaders, std::not_fn(isMet));
    chosen.push_back(std::move(shaders));
  }
  return chosen;
}

} // namespace weir::hal::vulkan
