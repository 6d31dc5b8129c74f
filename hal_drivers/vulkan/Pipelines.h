//===- Pipelines.h - From SPIR-V to pipelines, through a cache ------------===//

#pragma once

#include "hal_drivers/vulkan/Context.h"
#include "runtime/hal/Device.h"
#include "runtime/schema/VulkanImage.h"

#include <filesystem>

namespace weir::hal::vulkan {

struct Pipeline {
  Owned<VkPipeline> handle;
  uint64_t operationsPerWorkgroup = 0;
  /// For a module's kernel: its grid, or that of the variant that was taken.
  std::array<uint32_t, 3> grid{};
};

/// Threading: any thread may call any method.
class Pipelines {
public:
  /// What one workgroup of the copy kernel covers of its destination, counted
  /// from a multiple of `kCopyAlignment`.
  static constexpr uint64_t kCopyBytesPerWorkgroup = 16384, kCopyAlignment = 16;
  static constexpr uint64_t kStridedUnitsPerWorkgroup = 512;

  /// The cache is kept in `cacheFolder` between processes, unless that is
  /// empty. What is there may be missing, stale or damaged.
  static Result<std::unique_ptr<Pipelines>>
  create(Context &context, const std::filesystem::path &cacheFolder);

  /// All pipelines have this layout.
  VkPipelineLayout layout() const { return commonLayout.get(); }

  /// Returns a pipeline for each kernel, from the first of its shaders that the
  /// device can compile. `Damaged` if a shader lacks its kernel.
  Result<std::vector<Pipeline>>
  load(std::span<const std::vector<schema::VulkanShader>> shaders,
       std::span<const Kernel> kernels);

  /// The kernel of `Copy.comp`. The kernel replaces `vkCmdCopyBuffer`, which
  /// would tie a recording to its buffers.
  Result<const Pipeline *> copyKernel();
  /// The kernel of `StridedCopy.comp`.
  Result<const Pipeline *> stridedCopyKernel();
  /// The kernel of `Guard.comp`.
  Result<const Pipeline *> guardKernel();

private:
  explicit Pipelines(Context &context) : context(context) {}

  /// `subgroupSize` is zero unless the code has cooperative matrices.
  Result<Owned<VkPipeline>> compile(std::span<const uint32_t> code,
                                    const std::string &name,
                                    VkPipelineShaderStageCreateFlags flags = 0,
                                    uint32_t subgroupSize = 0) const;
  Result<Pipeline> loadOne(std::span<const schema::VulkanShader> shaders,
                           size_t index, const Kernel &kernel) const;
  Status saveCache();
  Result<const Pipeline *> compileOnce(Pipeline &pipeline,
                                       std::span<const uint32_t> code,
                                       const char *name, uint64_t operations);

  Context &context;
  Owned<VkPipelineLayout> commonLayout;
  Owned<VkPipelineCache> cache;
  std::filesystem::path cacheFile;

  std::mutex mutex;
  size_t savedBytes = 0;
  Pipeline copy, stridedCopy, guard;
};

} // namespace weir::hal::vulkan
