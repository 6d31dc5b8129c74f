#include "hal_drivers/vulkan/Requirements.h"

#include "hal_drivers/vulkan/Matrices.h"
#include "runtime/schema/VulkanKernel.h"

namespace weir::hal::vulkan {
namespace {

struct Capability {
  std::string_view name;
  uint32_t value;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it names a member.
#define WEIR_MEMBER(owner, name)                                               \
  Capability { #name, device.owner.name }

auto featuresOf(const PhysicalDevice &device) {
  bool inCompute = (device.properties11.subgroupSupportedStages &
                    VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  VkFlags subgroup =
      inCompute ? device.properties11.subgroupSupportedOperations : 0;
  std::array features = {
      WEIR_MEMBER(features12, shaderInt8),
      WEIR_MEMBER(features, shaderInt16),
      WEIR_MEMBER(features, shaderInt64),
      WEIR_MEMBER(features12, shaderFloat16),
      WEIR_MEMBER(features, shaderFloat64),
      WEIR_MEMBER(features12, storageBuffer8BitAccess),
      WEIR_MEMBER(features11, storageBuffer16BitAccess),
      WEIR_MEMBER(features12, shaderBufferInt64Atomics),
      WEIR_MEMBER(features12, shaderSubgroupExtendedTypes),
      WEIR_MEMBER(properties12, shaderSignedZeroInfNanPreserveFloat16),
      WEIR_MEMBER(properties12, shaderSignedZeroInfNanPreserveFloat32),
      WEIR_MEMBER(properties12, shaderSignedZeroInfNanPreserveFloat64),
      WEIR_MEMBER(properties12, shaderRoundingModeRTEFloat16),
      WEIR_MEMBER(properties12, shaderRoundingModeRTEFloat32),
      WEIR_MEMBER(properties12, shaderRoundingModeRTEFloat64),
      WEIR_MEMBER(properties12, shaderDenormPreserveFloat16),
      Capability{"subgroupBasic", subgroup & VK_SUBGROUP_FEATURE_BASIC_BIT},
      Capability{"subgroupVote", subgroup & VK_SUBGROUP_FEATURE_VOTE_BIT},
      Capability{"subgroupArithmetic",
                 subgroup & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT},
      Capability{"subgroupBallot", subgroup & VK_SUBGROUP_FEATURE_BALLOT_BIT},
      Capability{"subgroupShuffle", subgroup & VK_SUBGROUP_FEATURE_SHUFFLE_BIT},
      Capability{"subgroupShuffleRelative",
                 subgroup & VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT},
      Capability{"subgroupClustered",
                 subgroup & VK_SUBGROUP_FEATURE_CLUSTERED_BIT}};
  static_assert(features.size() == schema::kVulkanFeatures.size());
  return features;
}

auto limitsOf(const PhysicalDevice &device) {
  // Older versions of lavapipe silently leave all loops after 65,535
  // iterations.
  bool countsLoops =
      device.properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE &&
      VK_API_VERSION_MAJOR(device.properties.driverVersion) < 26;
  std::array limits = {
      WEIR_MEMBER(properties.limits, maxComputeSharedMemorySize),
      WEIR_MEMBER(properties.limits, maxComputeWorkGroupInvocations),
      WEIR_MEMBER(properties.limits, maxComputeWorkGroupSize[0]),
      WEIR_MEMBER(properties.limits, maxComputeWorkGroupSize[1]),
      WEIR_MEMBER(properties.limits, maxComputeWorkGroupSize[2]),
      Capability{"maxLoopIterations", countsLoops ? 65535 : UINT32_MAX}};
  static_assert(limits.size() == schema::kVulkanLimits.size());
  return limits;
}

#undef WEIR_MEMBER

} // namespace

std::vector<std::string> capabilitiesOf(const PhysicalDevice &device) {
  std::vector<std::string> capabilities;
  for (auto [name, isPresent] : featuresOf(device))
    if (isPresent)
      capabilities.emplace_back(name);
  for (size_t i = 0; i < device.matrices.size(); ++i)
    if (device.matrices[i] != MatrixShape{})
      capabilities.emplace_back(schema::kVulkanMatrixFeatures[i]);
  for (auto [name, limit] : limitsOf(device))
    capabilities.push_back(concat(name, "=", limit));
  return capabilities;
}

Result<VkDevice>
createWithFeatures(const PhysicalDevice &device,
                   std::span<const VkDeviceQueueCreateInfo> queues) {
  // Other features stay off: some, such as robust buffer access, slow every
  // kernel.
  const VkPhysicalDeviceVulkan12Features &has = device.features12;
  VkPhysicalDeviceVulkan12Features features12{
      .sType = has.sType,
      .storageBuffer8BitAccess = has.storageBuffer8BitAccess,
      .shaderBufferInt64Atomics = has.shaderBufferInt64Atomics,
      .shaderFloat16 = has.shaderFloat16,
      .shaderInt8 = has.shaderInt8,
      .shaderSubgroupExtendedTypes = has.shaderSubgroupExtendedTypes,
      .timelineSemaphore = VK_TRUE,
      .bufferDeviceAddress = VK_TRUE,
      .vulkanMemoryModel = device.hasMatrices(),
      // With that model on, every kernel's atomics need this too.
      .vulkanMemoryModelDeviceScope = device.hasMatrices()};
  VkPhysicalDeviceVulkan11Features features11{
      .sType = device.features11.sType,
      .pNext = &features12,
      .storageBuffer16BitAccess = device.features11.storageBuffer16BitAccess};
  VkPhysicalDeviceFeatures features{.shaderFloat64 =
                                        device.features.shaderFloat64,
                                    .shaderInt64 = device.features.shaderInt64,
                                    .shaderInt16 = device.features.shaderInt16};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .pNext = &features11,
                          .queueCreateInfoCount =
                              static_cast<uint32_t>(queues.size()),
                          .pQueueCreateInfos = queues.data(),
                          .pEnabledFeatures = &features};
  VkPhysicalDeviceSubgroupSizeControlFeatures control = device.subgroupControl;
  std::vector<const char *> extensions;
  if (control.computeFullSubgroups) {
    features12.pNext = &control;
    if (device.properties.apiVersion < VK_API_VERSION_1_3)
      extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  }
  Bfloat16Features bfloat16{.type = VK_TRUE, .cooperativeMatrix = VK_TRUE};
  MatrixFeatures matrices{.cooperativeMatrix = VK_TRUE};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR layout{
      .sType =
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR,
      .pNext = &matrices,
      .workgroupMemoryExplicitLayout = VK_TRUE,
      .workgroupMemoryExplicitLayout8BitAccess = VK_TRUE,
      .workgroupMemoryExplicitLayout16BitAccess = VK_TRUE};
  if (device.hasMatrices()) {
    control.pNext = &layout;
    extensions.push_back(kMatrixExtension);
    extensions.push_back(
        VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME);
  }
  if (auto [halves, bfloats, bytes] = device.matrices;
      bfloats != MatrixShape{}) {
    matrices.pNext = &bfloat16;
    extensions.push_back(kBfloat16Extension);
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  VkDevice handle = nullptr;
  WEIR_TRY(
      check(device.api.vkCreateDevice(device.handle, &info, nullptr, &handle),
            "open the device"));
  return handle;
}

} // namespace weir::hal::vulkan
