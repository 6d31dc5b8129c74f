//===- CudaTarget.cpp - One file of PTX with all GPU kernels --------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Codegen/Ptx/Nvvm.h"
#include "compiler/Codegen/Ptx/TensorCores.h"

namespace weir::codegen {
namespace ptx {
namespace {

/// Each architecture, with the first version of PTX that has both it and all
/// the instructions that its kernels use.
constexpr auto kIsas = std::to_array<Isa>({{75, 65},
                                           {80, 70},
                                           {86, 71},
                                           {87, 74},
                                           {89, 78},
                                           {90, 78},
                                           {100, 86},
                                           {103, 88},
                                           {110, 90},
                                           {120, 87},
                                           {121, 88}});

/// A kernel's parameters may take 4 KiB, or from PTX 8.1 on nearly 32 KiB.
constexpr unsigned kMostOldBindings = 512, kMostBindings = 4095;
constexpr int kManyBindingsVersion = 81;

class CudaTarget : public Target, gpu::Backend {
public:
  explicit CudaTarget(Isa isa) : least(isa) {}

  StringRef getName() const override { return "cuda"; }

  FailureOr<Executable> compile(ModuleOp module) override {
    loadKernelDialects(*module.getContext());
    Executable executable;
    std::vector<gpu::KernelCode> kernels =
        gpu::emitKernels(module, *this, executable);
    for (auto [entry, code] : llvm::zip_equal(executable.kernels, kernels))
      entry.workgroupSize = code.threads;
    FailureOr<Isa> isa = chooseIsa(kernels);
    if (failed(isa))
      return failure();
    auto texts =
        compileEach<std::string>(module, kernels.size(), [&](size_t i) {
          return compileToPtx(kernels[i], *isa);
        });
    if (failed(texts))
      return failure();
    executable.image = getHeader(*isa) + llvm::join(*texts, "");
    executable.requirements = {"sm_" + std::to_string(isa->architecture)};
    return executable;
  }

private:
  bool emitProduct(gpu::GpuBuilder &b, Evaluator &evaluator,
                   const gpu::Product &product) const override {
    return emitTensorCoreProduct(b, evaluator, product, least.architecture);
  }

  FailureOr<Isa> chooseIsa(ArrayRef<gpu::KernelCode> kernels) const {
    Isa isa = least;
    for (const gpu::KernelCode &kernel : kernels) {
      auto function = *kernel.module.get().getOps<LLVM::LLVMFuncOp>().begin();
      unsigned bindings = function.getNumArguments();
      if (bindings > kMostBindings)
        return emitError(function.getLoc())
               << "this op uses " << bindings
               << " tensors at once, but target 'cuda' allows "
               << kMostBindings;
      if (bindings > kMostOldBindings)
        isa.version = std::max(isa.version, kManyBindingsVersion);
    }
    return isa;
  }

  Isa least;
};

} // namespace
} // namespace ptx

llvm::Expected<std::unique_ptr<Target>> createCudaTarget(StringRef arch) {
  SmallVector<std::string> names;
  for (ptx::Isa isa : ptx::kIsas) {
    names.push_back("sm_" + std::to_string(isa.architecture));
    if (names.back() == arch)
      return std::make_unique<ptx::CudaTarget>(isa);
  }
  return llvm::createStringError(
      "unknown CUDA architecture '" + arch + "'; expected one of " +
      llvm::join(names, ", ") + ". Each also serves all later GPUs");
}

} // namespace weir::codegen
