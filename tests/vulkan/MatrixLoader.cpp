//===- MatrixLoader.cpp - Lets lavapipe take every variant of a kernel ----===//
// A test double for libvulkan.so.1, which passes every call on to the real one.
// Behind it, lavapipe has the 48 KiB of shared memory that GPUs with matrices
// have. If it has matrices of f16, it has those of bf16 too: their bits are
// loaded as integers, and are widened to f32 for each product.
//
// Each shader is saved, as it came, in the folder WEIR_VULKAN_DOUBLE_SHADERS.
// The first WEIR_VULKAN_DOUBLE_FAILURES shaders fail to compile.

#include "hal_drivers/vulkan/Matrices.h"

#include <spirv/unified1/spirv.hpp11>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <map>

#include <dlfcn.h>
#include <unistd.h>

namespace {

using namespace weir::hal::vulkan;
using spv::Op;
using Id = uint32_t;
using Words = std::vector<uint32_t>;

constexpr size_t kHeaderWords = 5, kBoundWord = 3;
constexpr Op kOpTypeMatrix{4456}, kOpMatrixMulAdd{4459};
constexpr uint32_t kBfloat16Capability = 5116, kBfloat16MatrixCapability = 5118;

class Bfloat16Rewriter {
public:
  Words run(std::span<const uint32_t> shader) && {
    words.assign(shader.begin(), shader.begin() + kHeaderWords);
    for (auto rest = shader.subspan(kHeaderWords); !rest.empty();) {
      size_t length = rest[0] >> spv::WordCountShift;
      rewrite(static_cast<Op>(rest[0] & spv::OpCodeMask),
              {rest.begin() + 1, rest.begin() + length});
      rest = rest.subspan(length);
    }
    return std::move(words);
  }

private:
  /// The types of a matrix's shape and use, with elements of 32 bits.
  struct Wide {
    Id integers, floats;
  };

  void append(Op op, const Words &operands) {
    words.push_back((operands.size() + 1) << spv::WordCountShift |
                    static_cast<uint32_t>(op));
    words.insert(words.end(), operands.begin(), operands.end());
  }

  /// An instruction whose result is its operand at `place`.
  Id define(Op op, size_t place, Words operands) {
    Id result = words[kBoundWord]++;
    operands.insert(operands.begin() + place, result);
    append(op, operands);
    return result;
  }

  Id widen(Id matrix) {
    auto [integers, floats] = loaded.at(matrix);
    Id low = define(Op::OpUConvert, 1, {integers, matrix});
    Id high = define(Op::OpMatrixTimesScalar, 1, {integers, low, shifter});
    return define(Op::OpBitcast, 1, {floats, high});
  }

  void rewrite(Op op, Words operands) {
    if (op == Op::OpCapability && operands[0] == kBfloat16MatrixCapability)
      return;
    if (op == Op::OpCapability && operands[0] == kBfloat16Capability)
      operands[0] = static_cast<uint32_t>(spv::Capability::Int16);
    if (op == Op::OpTypeInt && operands[1] == 32 && operands[2] == 0)
      u32 = operands[0];
    if (op == Op::OpTypeFloat && operands[1] == 32)
      f32 = operands[0];
    // Only bf16 names its encoding.
    if (op == Op::OpTypeFloat && operands.size() == 3) {
      bfloat16 = operands[0];
      append(Op::OpTypeInt, {bfloat16, 16, /*signedness=*/1});
      shifter = define(Op::OpConstant, 1, {u32, 1U << 16U});
      return;
    }
    if (op == kOpTypeMatrix && operands[1] == bfloat16) {
      auto declare = [&](Id element) {
        return define(
            op, 0,
            {element, operands[2], operands[3], operands[4], operands[5]});
      };
      types[operands[0]] = {declare(u32), declare(f32)};
    }
    if (op == Op::OpLoad && types.contains(operands[0]))
      loaded[operands[1]] = types.at(operands[0]);
    if (op == kOpMatrixMulAdd && bfloat16 != 0)
      for (size_t i : {2, 3})
        operands[i] = widen(operands[i]);
    append(op, operands);
  }

  Words words;
  Id u32 = 0, f32 = 0, bfloat16 = 0, shifter = 0;
  std::map<Id, Wide> types, loaded;
};

template <auto &Replacement>
std::decay_t<decltype(Replacement)> real;

VkResult createShaderModule(VkDevice device,
                            const VkShaderModuleCreateInfo *info,
                            const VkAllocationCallbacks *allocator,
                            VkShaderModule *shader) {
  static std::atomic<int> count, failed;
  if (const char *failures = std::getenv("WEIR_VULKAN_DOUBLE_FAILURES");
      failures && failed++ < std::stoi(failures))
    return VK_ERROR_UNKNOWN;
  if (const char *folder = std::getenv("WEIR_VULKAN_DOUBLE_SHADERS"))
    std::ofstream(weir::concat(folder, "/", getpid(), "-", count++, ".spv"))
        .write(reinterpret_cast<const char *>(info->pCode), info->codeSize);
  Words words =
      Bfloat16Rewriter().run({info->pCode, info->codeSize / sizeof(uint32_t)});
  VkShaderModuleCreateInfo rewritten = *info;
  rewritten.pCode = words.data();
  rewritten.codeSize = words.size() * sizeof(uint32_t);
  return real<createShaderModule>(device, &rewritten, allocator, shader);
}

void getProperties(VkPhysicalDevice physical,
                   VkPhysicalDeviceProperties *properties) {
  real<getProperties>(physical, properties);
  properties->limits.maxComputeSharedMemorySize = 48U << 10U;
}

/// Null if the chain from `first` has no such structure.
template <typename Link>
Link *findLink(const void *first, uint32_t type) {
  auto *link = static_cast<VkBaseOutStructure *>(const_cast<void *>(first));
  while (link && static_cast<uint32_t>(link->sType) != type)
    link = link->pNext;
  return reinterpret_cast<Link *>(link);
}

Bfloat16Features *findBfloat16(const void *first) {
  return findLink<Bfloat16Features>(first, Bfloat16Features().sType);
}

void getFeatures(VkPhysicalDevice physical,
                 VkPhysicalDeviceFeatures2 *features) {
  real<getFeatures>(physical, features);
  if (Bfloat16Features *bfloat16 = findBfloat16(features))
    bfloat16->type = bfloat16->cooperativeMatrix = VK_TRUE;
}

VkResult listExtensions(VkPhysicalDevice physical, const char *layer,
                        uint32_t *count, VkExtensionProperties *extensions) {
  VkResult result = real<listExtensions>(physical, layer, count, extensions);
  if (extensions) {
    std::string_view name = kBfloat16Extension;
    name.copy((extensions[*count] = {}).extensionName, name.size());
  }
  ++*count;
  return result;
}

VkResult listMatrices(VkPhysicalDevice physical, uint32_t *count,
                      MatrixProperties *listed) {
  VkResult result = real<listMatrices>(physical, count, listed);
  for (uint32_t i = 0; listed && i < *count; ++i)
    if (listed[i].cType == MatrixProperties::kFloat32) {
      MatrixProperties &added = listed[*count] = listed[i];
      added.aType = added.bType = MatrixProperties::kBfloat16;
    }
  ++*count;
  return result;
}

VkResult createDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                      const VkAllocationCallbacks *allocator,
                      VkDevice *device) {
  std::vector<const char *> extensions(info->ppEnabledExtensionNames,
                                       info->ppEnabledExtensionNames +
                                           info->enabledExtensionCount);
  bool isEnabled =
      std::erase(extensions, std::string_view(kBfloat16Extension)) != 0;
  Bfloat16Features *bfloat16 = findBfloat16(info);
  // Atomics have the device's scope, which the memory model makes a feature.
  auto *core = findLink<VkPhysicalDeviceVulkan12Features>(
      info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  if (isEnabled != (bfloat16 != nullptr) ||
      core->vulkanMemoryModel != core->vulkanMemoryModelDeviceScope)
    return VK_ERROR_FEATURE_NOT_PRESENT;
  if (bfloat16)
    bfloat16->type = bfloat16->cooperativeMatrix = VK_FALSE;
  VkDeviceCreateInfo reduced = *info;
  reduced.ppEnabledExtensionNames = extensions.data();
  reduced.enabledExtensionCount = extensions.size();
  return real<createDevice>(physical, &reduced, allocator, device);
}

template <auto &Replacement>
PFN_vkVoidFunction intercept(PFN_vkVoidFunction found) {
  real<Replacement> = reinterpret_cast<decltype(&Replacement)>(found);
  return found ? reinterpret_cast<PFN_vkVoidFunction>(Replacement) : nullptr;
}

} // namespace

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                                    const char *pName) {
  static auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(WEIR_VULKAN_LOADER, RTLD_NOW), "vkGetInstanceProcAddr"));
  PFN_vkVoidFunction found = find(instance, pName);
  std::string_view name = pName;
  if (name == "vkCreateShaderModule")
    return intercept<createShaderModule>(found);
  if (name == "vkGetPhysicalDeviceProperties")
    return intercept<getProperties>(found);
  if (name == "vkGetPhysicalDeviceFeatures2")
    return intercept<getFeatures>(found);
  if (name == "vkEnumerateDeviceExtensionProperties")
    return intercept<listExtensions>(found);
  if (name == kListMatricesFunction)
    return intercept<listMatrices>(found);
  if (name == "vkCreateDevice")
    return intercept<createDevice>(found);
  return found;
}
