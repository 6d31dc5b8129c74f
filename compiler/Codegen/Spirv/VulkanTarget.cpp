//===- VulkanTarget.cpp - A SPIR-V module for each GPU kernel -------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Products/MatrixUnit.h"
#include "compiler/Codegen/Spirv/Spirv.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "runtime/schema/VulkanKernel.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::codegen::spirv {
namespace {

/// What a kernel asks of a device. The last two are bounds for one thread: the
/// iterations of all its loops, and its scalar operations.
struct Usage {
  uint64_t threads = 0, sharedBytes = 0, iterations = 0, operations = 0;
};

uint64_t getTrips(Operation *loop) {
  // The math library's loops run at most once for each bit of an element.
  constexpr uint64_t kMaxMathTrips = 64;
  APInt bound;
  if (auto counted = dyn_cast<scf::ForOp>(loop);
      counted && matchPattern(counted.getUpperBound(), m_ConstantInt(&bound)))
    return bound.getZExtValue();
  auto stated = loop->getAttrOfType<IntegerAttr>(kTripsAttr);
  return stated ? stated.getInt() : kMaxMathTrips;
}

void countWork(Region &region, uint64_t runs, Usage &usage) {
  for (Operation &op : region.getOps()) {
    uint64_t innerRuns = runs;
    if (isa<LoopLikeOpInterface>(op)) {
      // The test that ends a loop counts as one more iteration.
      innerRuns *= getTrips(&op);
      usage.iterations += innerRuns + runs;
    } else if (op.getNumOperands() != 0) {
      usage.operations += runs * getLanes(op.getOperand(0));
    }
    for (Region &inner : op.getRegions())
      countWork(inner, innerRuns, usage);
  }
}

Usage getUsage(const Kernel &kernel) {
  ModuleOp module = *kernel.ir;
  Usage usage;
  usage.threads = gpu::getThreads(module);
  for (LLVM::GlobalOp shared : module.getOps<LLVM::GlobalOp>())
    usage.sharedBytes += llvm::alignTo(
        DataLayout().getTypeSize(shared.getType()), gpu::kAccessBytes);
  countWork(gpu::getFunction(module).getBody(), 1, usage);
  return usage;
}

template <typename T>
void appendBytes(std::string &image, const std::vector<T> &items) {
  image.append(reinterpret_cast<const char *>(items.data()),
               items.size() * sizeof(T));
}

std::vector<std::string> listRequirements(ArrayRef<Usage> kernels,
                                          ArrayRef<Shader> shaders) {
  std::set<std::string> features;
  for (const Shader &shader : shaders)
    features.insert(shader.features.begin(), shader.features.end());
  std::vector<std::string> requirements(features.begin(), features.end());
  auto addLimit = [&](StringRef name, auto Usage::*member) {
    uint64_t most = 0;
    for (const Usage &kernel : kernels)
      most = std::max<uint64_t>(most, kernel.*member);
    if (most != 0)
      requirements.push_back((name + ">=" + Twine(most)).str());
  };
  addLimit("maxComputeSharedMemorySize", &Usage::sharedBytes);
  addLimit("maxComputeWorkGroupInvocations", &Usage::threads);
  addLimit("maxComputeWorkGroupSize[0]", &Usage::threads);
  addLimit("maxLoopIterations", &Usage::iterations);
  return requirements;
}

/// `all` has the target's kernels, and then each one's variants in turn.
std::string buildImage(ArrayRef<Kernel> kernels, ArrayRef<Usage> all,
                       ArrayRef<Shader> shaders) {
  std::vector<schema::VulkanImageEntry> entries;
  std::vector<schema::VulkanVariantEntry> variants;
  uint64_t start = kernels.size() * sizeof(entries[0]) +
                   (all.size() - kernels.size()) * sizeof(variants[0]);
  std::string rest;
  for (auto [usage, shader] : llvm::zip_equal(all, shaders)) {
    entries.push_back({start + rest.size(),
                       shader.words.size() * sizeof(uint32_t),
                       usage.operations * usage.threads});
    appendBytes(rest, shader.words);
  }
  for (auto [index, kernel] : llvm::enumerate(kernels))
    for (const Kernel &other : kernel.variants) {
      size_t i = kernels.size() + variants.size();
      std::string text = other.variant.str() + " " +
                         llvm::join(listRequirements(all[i], shaders[i]), " ");
      variants.push_back({entries[i], static_cast<uint32_t>(index),
                          other.grid[0], start + rest.size(), text.size()});
      rest += text;
    }
  entries.resize(kernels.size());
  std::string image;
  appendBytes(image, entries);
  appendBytes(image, variants);
  return image + rest;
}

} // namespace

LogicalResult emitKernels(Target &target) {
  ModuleOp module = *target.program;
  module->setAttr(kLimitsBuffersAttr, UnitAttr::get(module.getContext()));
  auto adapt = [](ModuleOp kernel) {
    flattenBranches(kernel);
    packAccesses(kernel);
    legalize(kernel);
  };
  return gpu::emitKernels(target, adapt, {makeMatrixUnit});
}

LogicalResult lowerKernels(Target &target) {
  auto all = llvm::to_vector(llvm::make_pointer_range(target.kernels));
  for (Kernel &kernel : target.kernels)
    llvm::append_range(all, llvm::make_pointer_range(kernel.variants));
  auto shaders =
      compileEach<Shader>(*target.program, all.size(),
                          [&](size_t i) { return translate(*all[i]->ir); });
  if (failed(shaders))
    return failure();
  auto usages = llvm::map_to_vector(llvm::make_pointee_range(all), getUsage);
  target.image = buildImage(target.kernels, usages, *shaders);
  size_t count = target.kernels.size();
  target.requirements = listRequirements(ArrayRef(usages).take_front(count),
                                         ArrayRef(*shaders).take_front(count));
  return success();
}

} // namespace weir::codegen::spirv
