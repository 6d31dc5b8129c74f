//===- Matrices.h - A device's cooperative matrices -----------------------===//
// Debian 12's headers are older than VK_KHR_cooperative_matrix and
// VK_KHR_shader_bfloat16, so what the driver needs of them is declared here.

#pragma once

#include "hal_drivers/vulkan/Loader.h"

namespace weir::hal::vulkan {

inline constexpr const char *kMatrixExtension = "VK_KHR_cooperative_matrix";
inline constexpr const char *kBfloat16Extension = "VK_KHR_shader_bfloat16";
inline constexpr const char *kListMatricesFunction =
    "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";

/// `VkPhysicalDeviceCooperativeMatrixFeaturesKHR`.
struct MatrixFeatures {
  uint32_t sType = 1000506000;
  void *pNext = nullptr;
  VkBool32 cooperativeMatrix = 0, cooperativeMatrixRobustBufferAccess = 0;
};

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
struct Bfloat16Features {
  uint32_t sType = 1000141000;
  void *pNext = nullptr;
  VkBool32 type = 0, dotProduct = 0, cooperativeMatrix = 0;
};

/// `VkCooperativeMatrixPropertiesKHR`.
struct MatrixProperties {
  /// Of `VkComponentTypeKHR` and `VkScopeKHR`.
  static constexpr uint32_t kFloat16 = 0, kFloat32 = 1, kInt8 = 3, kInt32 = 5,
                            kBfloat16 = 1000141000, kSubgroup = 3;

  uint32_t sType = 1000506001;
  void *pNext = nullptr;
  MatrixShape shape{};
  uint32_t aType = 0, bType = 0, cType = 0, resultType = 0;
  VkBool32 saturatingAccumulation = 0;
  uint32_t scope = 0;
};
using ListMatrices = VkResult(VkPhysicalDevice, uint32_t *, MatrixProperties *);

/// The best of the `listed` shapes for each type, as in `device.matrices`.
std::array<MatrixShape, 3>
chooseShapes(std::span<const MatrixProperties> listed);

/// Fills in `device.matrices`, once the rest of `device` is known. `list` is
/// null if the loader lacks it.
void describeMatrices(PhysicalDevice &device, ListMatrices *list);

} // namespace weir::hal::vulkan
