//===- VulkanTarget.cpp - A SPIR-V module for each GPU kernel -------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Spirv/Spirv.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "runtime/schema/VulkanKernel.h"

namespace weir::codegen::spirv {
namespace {

template <typename T>
void appendBytes(std::string &image, const std::vector<T> &items) {
  image.append(reinterpret_cast<const char *>(items.data()),
               items.size() * sizeof(T));
}

std::string buildImage(ArrayRef<gpu::KernelCode> kernels,
                       ArrayRef<Shader> shaders) {
  std::vector<schema::VulkanImageEntry> entries;
  uint64_t offset = kernels.size() * sizeof(schema::VulkanImageEntry);
  for (auto [kernel, shader] : llvm::zip_equal(kernels, shaders)) {
    entries.push_back({offset, shader.words.size() * sizeof(uint32_t),
                       kernel.operations * kernel.threads});
    offset += entries.back().sizeBytes;
  }
  std::string image;
  appendBytes(image, entries);
  for (const Shader &shader : shaders)
    appendBytes(image, shader.words);
  return image;
}

std::vector<std::string> listRequirements(ArrayRef<gpu::KernelCode> kernels,
                                          ArrayRef<Shader> shaders) {
  std::set<std::string> features;
  for (const Shader &shader : shaders)
    features.insert(shader.features.begin(), shader.features.end());
  std::vector<std::string> requirements(features.begin(), features.end());
  auto addLimit = [&](StringRef name, auto gpu::KernelCode::*member) {
    uint64_t most = 0;
    for (const gpu::KernelCode &kernel : kernels)
      most = std::max<uint64_t>(most, kernel.*member);
    if (most != 0)
      requirements.push_back((name + ">=" + Twine(most)).str());
  };
  addLimit("maxComputeSharedMemorySize", &gpu::KernelCode::sharedBytes);
  addLimit("maxComputeWorkGroupInvocations", &gpu::KernelCode::threads);
  addLimit("maxComputeWorkGroupSize[0]", &gpu::KernelCode::threads);
  addLimit("maxLoopIterations", &gpu::KernelCode::iterations);
  return requirements;
}

} // namespace

LogicalResult emitKernels(Target &target) { return success(); }

LogicalResult lowerKernels(Target &executable) {
  ModuleOp module = *executable.program;
  module->setAttr(kLimitsBuffersAttr, UnitAttr::get(module.getContext()));
  std::vector<gpu::KernelCode> kernels =
      gpu::emitKernels(module, gpu::Backend(), executable);
  auto shaders = compileEach<Shader>(module, kernels.size(), [&](size_t i) {
    flattenBranches(*kernels[i].module);
    packAccesses(*kernels[i].module);
    legalize(*kernels[i].module);
    return translate(kernels[i]);
  });
  if (failed(shaders))
    return failure();
  executable.image = buildImage(kernels, *shaders);
  executable.requirements = listRequirements(kernels, *shaders);
  return success();
}

} // namespace weir::codegen::spirv
