#include "hal_drivers/vulkan/Matrices.h"

namespace weir::hal::vulkan {
namespace {

/// The largest of the `listed` shapes that a fragment can be cut into, or
/// zeros.
MatrixShape chooseShape(std::span<const MatrixProperties> listed,
                        uint32_t operand, uint32_t sum, uint32_t fragmentK) {
  auto cuts = [](uint32_t size, uint32_t whole) {
    return size != 0 && whole % size == 0;
  };
  MatrixShape best{};
  for (const MatrixProperties &offer : listed) {
    auto [m, n, k] = offer.shape;
    if (offer.aType == operand && offer.bType == operand &&
        offer.cType == sum && offer.resultType == sum &&
        !offer.saturatingAccumulation &&
        offer.scope == MatrixProperties::kSubgroup && cuts(m, 16) &&
        cuts(n, 16) && cuts(k, fragmentK) &&
        m * n * k > best[0] * best[1] * best[2])
      best = offer.shape;
  }
  return best;
}

} // namespace

std::array<MatrixShape, 3>
chooseShapes(std::span<const MatrixProperties> listed) {
  using Types = MatrixProperties;
  return {chooseShape(listed, Types::kFloat16, Types::kFloat32, 16),
          chooseShape(listed, Types::kBfloat16, Types::kFloat32, 16),
          chooseShape(listed, Types::kInt8, Types::kInt32, 32)};
}

void describeMatrices(PhysicalDevice &device, ListMatrices *list) {
  if (!list || !hasExtension(device, kMatrixExtension) ||
      !hasExtension(device,
                    VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME))
    return;
  Bfloat16Features bfloat16;
  MatrixFeatures matrices{
      .pNext = hasExtension(device, kBfloat16Extension) ? &bfloat16 : nullptr};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR layout{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR,
      &matrices};
  VkPhysicalDeviceFeatures2 features{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &layout};
  device.api.vkGetPhysicalDeviceFeatures2(device.handle, &features);

  // Kernels also choose their subgroups' size, and keep the subnormals of f16.
  const VkPhysicalDeviceVulkan12Features &has = device.features12;
  uint32_t count = 0;
  if (!matrices.cooperativeMatrix || !has.vulkanMemoryModel ||
      !has.vulkanMemoryModelDeviceScope || !has.shaderFloat16 ||
      !has.shaderInt8 || !layout.workgroupMemoryExplicitLayout8BitAccess ||
      !layout.workgroupMemoryExplicitLayout16BitAccess ||
      !device.subgroupControl.computeFullSubgroups ||
      !device.subgroupControl.subgroupSizeControl ||
      device.properties12.denormBehaviorIndependence ==
          VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE ||
      list(device.handle, &count, nullptr) < 0)
    return;
  std::vector<MatrixProperties> listed(count);
  if (list(device.handle, &count, listed.data()) < 0)
    return;
  device.matrices = chooseShapes(listed);
  if (!bfloat16.cooperativeMatrix)
    device.matrices[1] = {};
}

} // namespace weir::hal::vulkan
