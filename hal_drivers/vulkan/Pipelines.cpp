#include "hal_drivers/vulkan/Pipelines.h"

#include "hal_drivers/vulkan/Variants.h"
#include "runtime/base/WriteFile.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <future>
#include <sstream>

namespace weir::hal::vulkan {
namespace {

constexpr uint32_t kCopyCode[] = {
#include "hal_drivers/vulkan/Copy.inc"
};
constexpr uint32_t kGuardCode[] = {
#include "hal_drivers/vulkan/Guard.inc"
};
constexpr uint32_t kStridedCopyCode[] = {
#include "hal_drivers/vulkan/StridedCopy.inc"
};

struct EntryPoint {
  /// The workgroup's size along x, if the module states it as a literal.
  uint32_t width = 0;
  bool usesSubgroups = false;
};

/// Vulkan does not check that the SPIR-V has an entry point `name`, and a
/// driver may crash without one.
std::optional<EntryPoint> findEntryPoint(std::span<const uint32_t> code,
                                         const std::string &name) {
  constexpr uint32_t kMagic = 0x07230203, kOpEntryPoint = 15,
                     kOpExecutionMode = 16, kOpCapability = 17, kLocalSize = 17,
                     kGroupNonUniform = 61;
  constexpr size_t kHeaderWords = 5, kWordsBeforeName = 3;
  if (code.size() < kHeaderWords || code[0] != kMagic)
    return std::nullopt;
  EntryPoint entry;
  std::optional<uint32_t> id;
  for (code = code.subspan(kHeaderWords); !code.empty();) {
    uint32_t length = code[0] >> 16U, op = code[0] & 0xFFFFU;
    if (length == 0 || length > code.size())
      return std::nullopt;
    if (op == kOpCapability && length > 1 && code[1] == kGroupNonUniform)
      entry.usesSubgroups = true;
    if (op == kOpEntryPoint &&
        length > kWordsBeforeName + name.size() / sizeof(uint32_t) &&
        !std::memcmp(&code[kWordsBeforeName], name.c_str(), name.size() + 1))
      id = code[2];
    if (op == kOpExecutionMode && length > 3 && code[1] == id &&
        code[2] == kLocalSize)
      entry.width = code[3];
    code = code.subspan(length);
  }
  return id ? std::optional(entry) : std::nullopt;
}

/// Unless full subgroups are required, Intel's GPUs run narrower ones than they
/// report, and a kernel that finds this out does without subgroups. Letting the
/// size vary leaves the choice to the device's compiler, since the reported
/// size is the one with the fewest registers for each thread.
VkPipelineShaderStageCreateFlags
chooseSubgroupFlags(const PhysicalDevice &device, const EntryPoint &entry) {
  auto isMultipleOf = [&](uint32_t size) {
    return entry.width != 0 && size != 0 && entry.width % size == 0;
  };
  if (!entry.usesSubgroups || !device.subgroupControl.computeFullSubgroups)
    return 0;
  if (device.subgroupControl.subgroupSizeControl &&
      isMultipleOf(device.subgroupSizes.maxSubgroupSize))
    return VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT |
           VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT;
  return isMultipleOf(device.properties11.subgroupSize)
             ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
             : 0;
}

// A cache file is a hash and then Vulkan's data. A driver checks that the data
// is its own, but trusts it to be whole.

std::string hashOf(std::string_view data) {
  size_t hash = std::hash<std::string_view>()(data);
  return {reinterpret_cast<const char *>(&hash), sizeof(hash)};
}

std::string readCache(const std::filesystem::path &file) {
  std::ostringstream stream;
  stream << std::ifstream(file, std::ios::binary).rdbuf();
  std::string contents = std::move(stream).str();
  std::string data = contents.substr(std::min(contents.size(), sizeof(size_t)));
  return contents.starts_with(hashOf(data)) ? data : "";
}

/// Other processes may be reading or replacing the file.
Status writeCache(const std::filesystem::path &file, const std::string &data) {
  std::error_code ignored; // A failure shows when the file is written.
  std::filesystem::create_directories(file.parent_path(), ignored);
  std::string contents = hashOf(data) + data;
  return writeFile(file, std::array{std::as_bytes(std::span(contents))})
      .withContext("the pipeline cache");
}

} // namespace

Result<std::unique_ptr<Pipelines>>
Pipelines::create(Context &context, const std::filesystem::path &cacheFolder) {
  const Api &api = context.api;
  std::unique_ptr<Pipelines> self(new Pipelines(context));
  VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                sizeof(schema::VulkanPushConstants)};
  WEIR_ASSIGN(
      self->commonLayout,
      context.create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout,
                     {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                      .pushConstantRangeCount = 1,
                      .pPushConstantRanges = &constants},
                     "make a pipeline layout"));

  std::string data;
  if (!cacheFolder.empty()) {
    const VkPhysicalDeviceProperties &device = context.physical.properties;
    self->cacheFile =
        cacheFolder / concat("vulkan-", device.vendorID, "-", device.deviceID,
                             "-", device.driverVersion, ".cache");
    data = readCache(self->cacheFile);
    self->savedBytes = data.size();
  }
  WEIR_ASSIGN(
      self->cache,
      context.create(api.vkCreatePipelineCache, api.vkDestroyPipelineCache,
                     {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                      .initialDataSize = data.size(),
                      .pInitialData = data.data()},
                     "make a pipeline cache"));
  return self;
}

Result<Owned<VkPipeline>>
Pipelines::compile(std::span<const uint32_t> code, const std::string &name,
                   VkPipelineShaderStageCreateFlags flags,
                   uint32_t subgroupSize) const {
  const Api &api = context.api;
  std::string action = concat("compile kernel '", name, "'");
  WEIR_ASSIGN(
      Owned<VkShaderModule> module,
      context.create(api.vkCreateShaderModule, api.vkDestroyShaderModule,
                     {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                      .codeSize = code.size_bytes(),
                      .pCode = code.data()},
                     action));
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = flags,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = name.c_str()},
      .layout = layout()};
  const PhysicalDevice &device = context.physical;
  std::array<VkSpecializationMapEntry, sizeof(device.matrices) / 4> entries{};
  for (uint32_t i = 0; i < entries.size(); ++i)
    entries[i] = {i, 4 * i, 4};
  VkSpecializationInfo shapes{entries.size(), entries.data(),
                              sizeof(device.matrices), &device.matrices};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      nullptr, subgroupSize};
  if (subgroupSize != 0) {
    info.stage.flags =
        VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    info.stage.pSpecializationInfo = &shapes;
    if (device.subgroupSizes.minSubgroupSize !=
        device.subgroupSizes.maxSubgroupSize)
      info.stage.pNext = &size;
  }
  VkPipeline pipeline = nullptr;
  WEIR_TRY(check(api.vkCreateComputePipelines(context.device, cache.get(), 1,
                                              &info, nullptr, &pipeline),
                 action));
  return Owned<VkPipeline>(context.device, pipeline, api.vkDestroyPipeline);
}

Result<Pipeline>
Pipelines::loadOne(std::span<const schema::VulkanShader> shaders, size_t index,
                   const Kernel &kernel) const {
  const schema::VulkanShader &shader = shaders.front();
  std::vector<uint32_t> code(shader.code.size() / sizeof(uint32_t));
  std::ranges::copy(shader.code.first(std::span(code).size_bytes()),
                    std::as_writable_bytes(std::span(code)).begin());
  std::optional<EntryPoint> found = findEntryPoint(code, kernel.name);
  if (!found)
    return makeError(ErrorCode::Damaged,
                     "cannot load the Vulkan image: it has no kernel '",
                     kernel.name, "' at index ", index);
  Result<Owned<VkPipeline>> handle =
      compile(code, kernel.name, chooseSubgroupFlags(context.physical, *found),
              getSubgroupSize(context.physical, shader.variant));
  bool isVariant = !shader.variant.empty();
  // Which variant runs, and so a result's last bits, must not depend on memory.
  if (!handle.ok())
    return isVariant && handle.status().code() != ErrorCode::OutOfMemory
               ? loadOne(shaders.subspan(1), index, kernel)
               : handle.status();
  return Pipeline{*std::move(handle), shader.operationsPerWorkgroup,
                  isVariant ? std::array{shader.workgroups, 1U, 1U}
                            : kernel.grid};
}

Result<std::vector<Pipeline>>
Pipelines::load(std::span<const std::vector<schema::VulkanShader>> shaders,
                std::span<const Kernel> kernels) {
  // A driver compiles on the calling thread, for tens of milliseconds a kernel.
  std::vector<Pipeline> pipelines(kernels.size());
  std::atomic<size_t> next = 0;
  auto work = [&]() -> Status {
    for (size_t i = next++; i < kernels.size(); i = next++) {
      WEIR_ASSIGN(pipelines[i], loadOne(shaders[i], i, kernels[i]));
    }
    return {};
  };
  std::vector<std::future<Status>> workers;
  while (workers.size() + 1 <
         std::min<size_t>(kernels.size(), std::thread::hardware_concurrency()))
    workers.push_back(std::async(std::launch::async, work));
  WEIR_TRY(work());
  for (std::future<Status> &worker : workers)
    WEIR_TRY(worker.get());
  WEIR_TRY(saveCache());
  return pipelines;
}

Status Pipelines::saveCache() {
  if (cacheFile.empty())
    return {};
  std::scoped_lock lock(mutex);
  size_t size = 0;
  auto query = [&](void *data) {
    return check(context.api.vkGetPipelineCacheData(context.device, cache.get(),
                                                    &size, data),
                 "read the pipeline cache");
  };
  WEIR_TRY(query(nullptr));
  if (size == savedBytes)
    return {};
  std::string data(size, '\0');
  WEIR_TRY(query(data.data()));
  data.resize(size);
  WEIR_TRY(writeCache(cacheFile, data));
  savedBytes = size;
  return {};
}

Result<const Pipeline *> Pipelines::compileOnce(Pipeline &pipeline,
                                                std::span<const uint32_t> code,
                                                const char *name,
                                                uint64_t operations) {
  std::scoped_lock lock(mutex);
  if (!pipeline.handle.get()) {
    WEIR_ASSIGN(pipeline.handle, compile(code, name));
    pipeline.operationsPerWorkgroup = operations;
  }
  return &pipeline;
}

Result<const Pipeline *> Pipelines::copyKernel() {
  return compileOnce(copy, kCopyCode, "copy", kCopyBytesPerWorkgroup);
}

Result<const Pipeline *> Pipelines::stridedCopyKernel() {
  constexpr uint64_t kOperationsPerUnit = 32;
  return compileOnce(stridedCopy, kStridedCopyCode, "stridedcopy",
                     kOperationsPerUnit * kStridedUnitsPerWorkgroup);
}

Result<const Pipeline *> Pipelines::guardKernel() {
  return compileOnce(guard, kGuardCode, "guard", 0);
}

} // namespace weir::hal::vulkan
