//===- ShaderStats.cpp - What a Vulkan device's compiler makes of kernels -===//
// weir-shader-stats MODULE FOLDER KERNEL...
//
// Loads a module through Weir's own driver, so the variants and the flags of
// the pipelines are those of a real run. For each KERNEL it prints the entry
// point and a file in FOLDER, which has a `NAME=VALUE` line for each of the
// device's statistics, an empty line, and the assembly. The file is named by a
// hash of the pipeline, and one that is there already is kept.

#include "hal_drivers/vulkan/Loader.h"
#include "hal_drivers/vulkan/VulkanDriver.h"
#include "runtime/base/WriteFile.h"
#include "runtime/vm/module/Module.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <map>
#include <mutex>

#include <dlfcn.h>

namespace weir {
namespace {

hal::vulkan::Api real;
std::filesystem::path folder;
std::vector<std::string> wantedKernels;
/// The driver compiles each shader on the thread that made its module.
thread_local size_t latestCodeHash = 0;

template <typename Function>
Function findFunction(VkDevice device, const char *name) {
  auto find = reinterpret_cast<PFN_vkGetDeviceProcAddr>(
      ::dlsym(::dlopen("libvulkan.so.1", RTLD_NOW), "vkGetDeviceProcAddr"));
  return reinterpret_cast<Function>(find(device, name));
}
#define WEIR_FIND(name) findFunction<PFN_##name>(device, #name)

std::string describe(VkDevice device, VkPipeline pipeline) {
  VkPipelineExecutableInfoKHR info{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
      .pipeline = pipeline};
  uint32_t count = 64;
  std::vector<VkPipelineExecutableStatisticKHR> statistics(
      count, {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
  WEIR_FIND(vkGetPipelineExecutableStatisticsKHR)
  (device, &info, &count, statistics.data());
  std::string text;
  for (const auto &statistic : std::span(statistics).first(count))
    text += concat(statistic.name, "=", statistic.value.u64, "\n");

  auto getListings =
      WEIR_FIND(vkGetPipelineExecutableInternalRepresentationsKHR);
  std::vector<VkPipelineExecutableInternalRepresentationKHR> listings(
      count = 8,
      {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR});
  getListings(device, &info, &count, listings.data());
  // The last listing is the lowest in level.
  std::string assembly(count > 0 ? listings[count - 1].dataSize : 0, '\0');
  if (count > 0)
    listings[count - 1].pData = assembly.data();
  getListings(device, &info, &count, listings.data());
  return text + "\n" + assembly.substr(0, assembly.find('\0'));
}

VkResult createDevice(VkPhysicalDevice physical,
                      const VkDeviceCreateInfo *given,
                      const VkAllocationCallbacks *allocator,
                      VkDevice *device) {
  std::vector<const char *> extensions(given->ppEnabledExtensionNames,
                                       given->ppEnabledExtensionNames +
                                           given->enabledExtensionCount);
  extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      const_cast<void *>(given->pNext), VK_TRUE};
  VkDeviceCreateInfo info = *given;
  info.pNext = &feature;
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  return real.vkCreateDevice(physical, &info, allocator, device);
}

/// RADV has no timeline semaphores without a GPU, and nothing is submitted.
VkResult createSemaphore(VkDevice, const VkSemaphoreCreateInfo *,
                         const VkAllocationCallbacks *,
                         VkSemaphore *semaphore) {
  *semaphore = nullptr;
  return VK_SUCCESS;
}

VkResult createShader(VkDevice device, const VkShaderModuleCreateInfo *info,
                      const VkAllocationCallbacks *allocator,
                      VkShaderModule *shader) {
  latestCodeHash = std::hash<std::string_view>()(
      {reinterpret_cast<const char *>(info->pCode), info->codeSize});
  return real.vkCreateShaderModule(device, info, allocator, shader);
}

VkResult createPipeline(VkDevice device, VkPipelineCache, uint32_t,
                        const VkComputePipelineCreateInfo *given,
                        const VkAllocationCallbacks *allocator,
                        VkPipeline *pipeline) {
  VkComputePipelineCreateInfo info = *given;
  *pipeline = nullptr;
  if (std::ranges::count(wantedKernels, info.stage.pName) == 0)
    return VK_SUCCESS;
  std::string path = folder / concat(latestCodeHash, "-", info.stage.flags);
  std::printf("%s %s\n", info.stage.pName, path.c_str());
  if (std::filesystem::exists(path))
    return VK_SUCCESS;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  if (VkResult result = real.vkCreateComputePipelines(device, nullptr, 1, &info,
                                                      allocator, pipeline))
    return result;
  std::string text = describe(device, *pipeline);
  return writeFile(path, std::array{std::as_bytes(std::span(text))}).ok()
             ? VK_SUCCESS
             : VK_ERROR_UNKNOWN;
}

Status load(const std::string &path) {
  WEIR_ASSIGN(auto module, vm::Module::load(path));
  const schema::Target &target = *module->metadata().targets()->Get(0);
  if (target.name()->str() != "vulkan")
    return makeError(ErrorCode::Unsupported, "found the target '",
                     target.name()->str(), "', expected 'vulkan'");
  std::vector<std::string> requirements;
  for (const flatbuffers::String *requirement : *target.requirements())
    requirements.push_back(requirement->str());
  std::vector<hal::Kernel> kernels;
  for (const schema::Kernel *kernel : *target.kernels()) {
    const auto &grid = *kernel->grid();
    kernels.push_back({.name = kernel->name()->str(),
                       .grid = {grid[0], grid[1], grid[2]},
                       .bindingCount = kernel->binding_count()});
  }

  WEIR_ASSIGN(auto devices, hal::vulkan::physicalDevices());
  hal::vulkan::PhysicalDevice physical = devices.front();
  real = physical.api;
  physical.api.vkCreateDevice = createDevice;
  physical.api.vkCreateSemaphore = createSemaphore;
  physical.api.vkCreateShaderModule = createShader;
  physical.api.vkCreateComputePipelines = createPipeline;
  WEIR_ASSIGN(auto device,
              hal::vulkan::openDevice(
                  physical, {.driver = "vulkan", .name = "vulkan"}, {}));
  return device->load(module->blob(*target.image()), requirements, kernels)
      .status();
}

} // namespace
} // namespace weir

int main(int argc, char **argv) {
  if (argc < 3) {
    std::fputs("usage: weir-shader-stats MODULE FOLDER KERNEL...\n", stderr);
    return 2;
  }
  weir::folder = argv[2];
  weir::wantedKernels.assign(argv + 3, argv + argc);
  weir::Status status = weir::load(argv[1]);
  if (!status.ok())
    std::fprintf(stderr, "weir-shader-stats: error: %s\n",
                 status.message().c_str());
  return status.ok() ? 0 : 1;
}
