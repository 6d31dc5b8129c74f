//===- InexactLoader.cpp - Makes lavapipe as inexact as a GPU may be ------===//
// A test double for libvulkan.so.1, which passes every call on to the real one.
// Lavapipe's arithmetic is the host's, and so is better than Vulkan promises.
// Behind this double it flushes subnormals, and its shaders are rewritten:
//
//   x / y  =>  x * (1 / y) * (1 + e)        sqrt(x)  =>  sqrt(x) * (1 + e)
//
// in f32 and f64 alike. WEIR_VULKAN_DOUBLE_ERROR gives the relative error e.

#include "hal_drivers/cpu/Machine.h"

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.hpp11>
#include <vulkan/vulkan_core.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include <dlfcn.h>

namespace {

using spv::Op;
using Id = uint32_t;
using Words = std::span<const uint32_t>;

constexpr size_t kHeaderWords = 5, kBoundWord = 3;

class ShaderRewriter {
public:
  explicit ShaderRewriter(double error) : error(error) {}

  std::vector<uint32_t> run(Words shader) && {
    words.assign(shader.begin(), shader.begin() + kHeaderWords);
    for (Words rest = shader.subspan(kHeaderWords); !rest.empty();) {
      size_t length = rest[0] >> spv::WordCountShift;
      rewrite(static_cast<Op>(rest[0] & spv::OpCodeMask),
              rest.subspan(1, length - 1));
      rest = rest.subspan(length);
    }
    return std::move(words);
  }

private:
  struct Constants {
    Id one, factor;
  };

  Id newId() { return words[kBoundWord]++; }

  void append(Op op, const std::vector<uint32_t> &operands) {
    words.push_back((operands.size() + 1) << spv::WordCountShift |
                    static_cast<uint32_t>(op));
    words.insert(words.end(), operands.begin(), operands.end());
  }

  Id compute(Op op, Id type, std::vector<uint32_t> operands) {
    Id result = newId();
    operands.insert(operands.begin(), {type, result});
    append(op, operands);
    return result;
  }

  Id declare(Id type, uint32_t width, double value) {
    if (width == 32)
      return compute(Op::OpConstant, type,
                     {std::bit_cast<uint32_t>(static_cast<float>(value))});
    auto bits = std::bit_cast<uint64_t>(value);
    return compute(
        Op::OpConstant, type,
        {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)});
  }

  void rewrite(Op op, Words operands) {
    bool isRoot = op == Op::OpExtInst && operands[3] == GLSLstd450Sqrt;
    if (!isRoot && op != Op::OpFDiv) {
      append(op, {operands.begin(), operands.end()});
      if (op == Op::OpTypeFloat)
        constants[operands[0]] = {declare(operands[0], operands[1], 1),
                                  declare(operands[0], operands[1], 1 + error)};
      return;
    }
    Id type = operands[0];
    auto [one, factor] = constants.at(type);
    Id estimate =
        isRoot ? compute(op, type, {operands.begin() + 2, operands.end()})
               : compute(Op::OpFMul, type,
                         {operands[2], compute(op, type, {one, operands[3]})});
    append(Op::OpFMul, {type, operands[1], estimate, factor});
  }

  double error;
  std::vector<uint32_t> words;
  /// By their float type.
  std::map<Id, Constants> constants;
};

PFN_vkCreateShaderModule realCreateShaderModule;
PFN_vkCreateDevice realCreateDevice;

VkResult createShaderModule(VkDevice device,
                            const VkShaderModuleCreateInfo *info,
                            const VkAllocationCallbacks *allocator,
                            VkShaderModule *shader) {
  const char *error = std::getenv("WEIR_VULKAN_DOUBLE_ERROR");
  std::vector<uint32_t> words =
      ShaderRewriter(error ? std::strtod(error, nullptr) : 0)
          .run({info->pCode, info->codeSize / sizeof(uint32_t)});
  VkShaderModuleCreateInfo rewritten = *info;
  rewritten.pCode = words.data();
  rewritten.codeSize = words.size() * sizeof(uint32_t);
  return realCreateShaderModule(device, &rewritten, allocator, shader);
}

/// Lavapipe starts its threads here, and they inherit the caller's float mode.
VkResult createDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                      const VkAllocationCallbacks *allocator,
                      VkDevice *device) {
  weir::hal::cpu::KernelFloatMode flushSubnormals;
  return realCreateDevice(physical, info, allocator, device);
}

template <typename Function>
PFN_vkVoidFunction intercept(PFN_vkVoidFunction found, Function &real,
                             Function replacement) {
  real = reinterpret_cast<Function>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(replacement);
}

} // namespace

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance,
                                         const char *pName) {
  static auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(WEIR_VULKAN_LOADER, RTLD_NOW), "vkGetInstanceProcAddr"));
  PFN_vkVoidFunction found = find(instance, pName);
  std::string_view name = pName;
  if (name == "vkCreateShaderModule")
    return intercept(found, realCreateShaderModule, createShaderModule);
  if (name == "vkCreateDevice")
    return intercept(found, realCreateDevice, createDevice);
  return found;
}
