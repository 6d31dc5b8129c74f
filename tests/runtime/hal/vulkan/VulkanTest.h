//===- VulkanTest.h - A Vulkan device that tests may alter ----------------===//
// To show what a software device cannot, the driver is given an altered copy of
// it: other limits, and functions that watch, or play a part that it lacks.

#pragma once

#include "hal_drivers/vulkan/Loader.h"
#include "hal_drivers/vulkan/VulkanDriver.h"
#include "runtime/schema/VulkanKernel.h"
#include "tests/runtime/hal/HalTest.h"
#include "tests/runtime/io/Folder.h"

namespace weir::hal {

using vulkan::PhysicalDevice;

inline constexpr uint64_t kOperationsPerWorkgroup = 1000;

inline std::string makeImage(std::span<const std::byte> module,
                             size_t kernelCount) {
  std::vector<schema::VulkanImageEntry> entries(
      kernelCount, {kernelCount * sizeof(schema::VulkanImageEntry),
                    module.size(), kOperationsPerWorkgroup});
  std::string image;
  for (std::span part : {std::as_bytes(std::span(entries)), module})
    image.append(reinterpret_cast<const char *>(part.data()), part.size());
  return image;
}

inline DriverUnderTest named(const char *deviceName) {
  return {deviceName, WEIR_VULKAN_TEST_KERNELS, makeImage};
}

inline const vulkan::Api &real() {
  return must(vulkan::physicalDevices())[0].api;
}

/// Counts calls of one function, and has them fail from some call on.
template <auto Member>
struct Spy {
  static inline std::atomic<size_t> calls, firstFailure;
  static inline VkResult failure;

  static void watch(PhysicalDevice &device) {
    calls = 0;
    firstFailure = SIZE_MAX;
    device.api.*Member = [](auto... arguments) {
      using Returned = decltype((real().*Member)(arguments...));
      if (calls++ >= firstFailure)
        return static_cast<Returned>(failure);
      return (real().*Member)(arguments...);
    };
  }
  static void failAfter(size_t further, VkResult result) {
    firstFailure = calls + further;
    failure = result;
  }
};
using Allocations = Spy<&vulkan::Api::vkAllocateMemory>;
using Barriers = Spy<&vulkan::Api::vkCmdPipelineBarrier>;
using Recordings = Spy<&vulkan::Api::vkBeginCommandBuffer>;
using Submissions = Spy<&vulkan::Api::vkQueueSubmit>;

class VulkanTest : public io::Folder, public Bench {
protected:
  VulkanTest() : Bench(named("vulkan")) {}

  Result<Ref<Device>> openAltered(std::vector<DeviceOption> options = {}) {
    return vulkan::openDevice(physical, {"vulkan", "altered"}, options);
  }
  void useAltered(std::vector<DeviceOption> options = {}) {
    device = must(openAltered(std::move(options)));
    queue = must(Queue::create(device));
  }

  PhysicalDevice physical = must(vulkan::physicalDevices())[0];
};

} // namespace weir::hal
