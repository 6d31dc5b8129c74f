//===- VulkanKernel.h - How the Vulkan driver launches a kernel -----------===//
// A Vulkan image is one `VulkanImageEntry` for each kernel, in the order of the
// target's kernels. Then come any `VulkanVariantEntry`s, up to the first
// kernel's SPIR-V module, and then the rest of what the entries point at.
//
// A module is SPIR-V 1.5 with PhysicalStorageBuffer64 addressing. Its one
// GLCompute entry point has the kernel's name and a fixed LocalSize. It has no
// descriptors, and a kernel has no scratch. Subgroups may have any size, and
// need not be full.

#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace weir::schema {

struct VulkanImageEntry {
  /// Where the module lies in the image. Both are multiples of 4.
  uint64_t offset;
  uint64_t sizeBytes;
  /// About how many scalar operations and loads one workgroup does in all. The
  /// driver adds these up, to end each submission before a watchdog fires.
  uint64_t operationsPerWorkgroup;
};

/// Another module for a kernel, with the same name, bindings and results. A
/// device takes the first variant whose needs it meets, or else the kernel's
/// own module.
struct VulkanVariantEntry {
  VulkanImageEntry module;
  uint32_t kernel;
  /// The variant's grid, along x.
  uint32_t workgroups;
  /// Where a text lies in the image: the variant's class, and then each of its
  /// requirements after a space.
  uint64_t textOffset, textBytes;
};

struct VulkanDeviceClass {
  std::string_view name;
  /// The threads that share a cooperative matrix, or zero if there are none.
  /// The driver asks for full subgroups of this size. On a device that has only
  /// smaller ones, several compute each matrix alike.
  uint32_t subgroupSize;
};

/// The classes of device that a kernel may have a variant for, best first.
inline constexpr auto kVulkanVariants = std::to_array<VulkanDeviceClass>(
    {{"matrices", 32}, {"intel_matrices", 16}, {"intel", 0}});

/// Null if no class has this name.
inline const VulkanDeviceClass *findVulkanClass(std::string_view name) {
  for (const VulkanDeviceClass &known : kVulkanVariants)
    if (known.name == name)
      return &known;
  return nullptr;
}

/// The push constants of every kernel, which need declare only those that it
/// reads.
struct VulkanPushConstants {
  /// The device address, aligned to 8, of one 64-bit device address for each of
  /// the kernel's bindings. An address points at the first byte of the
  /// binding's range.
  uint64_t bindingTable;
  /// The driver cuts a grid into boxes, along any axis, when it is too large
  /// for the device or for one submission. So a workgroup's place in the grid
  /// is this plus `WorkgroupId`, and a kernel must not read `NumWorkgroups` or
  /// `GlobalInvocationId`.
  std::array<uint32_t, 3> firstWorkgroup;
  /// A zero that the device's compiler cannot see, and so cannot fold wrongly.
  uint32_t zero = 0;
};
static_assert(sizeof(VulkanPushConstants) == 24);

/// A target's requirement is one of these features, or one of the limits below.
/// The driver needs Vulkan 1.2 and `bufferDeviceAddress` of every device, so no
/// target lists those.
inline constexpr auto kVulkanFeatures = std::to_array<std::string_view>({
    // Features and properties, as Vulkan spells them.
    "shaderInt8",
    "shaderInt16",
    "shaderInt64",
    "shaderFloat16",
    "shaderFloat64",
    "storageBuffer8BitAccess",
    "storageBuffer16BitAccess",
    "shaderBufferInt64Atomics",
    "shaderSubgroupExtendedTypes",
    "shaderSignedZeroInfNanPreserveFloat16",
    "shaderSignedZeroInfNanPreserveFloat32",
    "shaderSignedZeroInfNanPreserveFloat64",
    "shaderRoundingModeRTEFloat16",
    "shaderRoundingModeRTEFloat32",
    "shaderRoundingModeRTEFloat64",
    "shaderDenormPreserveFloat16",
    // The bits of `VkSubgroupFeatureFlags`, in compute shaders.
    "subgroupBasic",
    "subgroupVote",
    "subgroupArithmetic",
    "subgroupBallot",
    "subgroupShuffle",
    "subgroupShuffleRelative",
    "subgroupClustered",
});

/// Further features, for variants: cooperative matrices of one type of operand,
/// with sums in f32 or i32. Each implies the Vulkan memory model, and explicit
/// layouts in shared memory.
///
/// A kernel multiplies fragments of 16 x 16, and 32 bytes along K. It cuts them
/// into the device's own matrices, whose M, N and K are the specialization
/// constants from 3 times the feature's index on.
inline constexpr auto kVulkanMatrixFeatures = std::to_array<std::string_view>(
    {"cooperativeMatrixFloat16", "cooperativeMatrixBFloat16",
     "cooperativeMatrixInt8"});

/// A limit is required as `NAME>=N`, as in `maxComputeSharedMemorySize>=32768`.
inline constexpr auto kVulkanLimits = std::to_array<std::string_view>({
    "maxComputeSharedMemorySize",
    "maxComputeWorkGroupInvocations",
    "maxComputeWorkGroupSize[0]",
    "maxComputeWorkGroupSize[1]",
    "maxComputeWorkGroupSize[2]",
    // The total iterations of all loops in one invocation. Vulkan has no such
    // limit, but lavapipe does.
    "maxLoopIterations",
});

} // namespace weir::schema
