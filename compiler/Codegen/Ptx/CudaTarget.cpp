//===- CudaTarget.cpp - One file of PTX with all GPU kernels --------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Codegen/Ptx/Nvvm.h"
#include "compiler/Codegen/Ptx/TensorCores.h"

namespace weir::codegen {
namespace ptx {
namespace {

/// A kernel's parameters may take 4 KiB, or from PTX 8.1 on nearly 32 KiB.
constexpr unsigned kMostOldBindings = 512, kMostBindings = 4095;
constexpr int kManyBindingsVersion = 81;

class CudaTarget : public gpu::Backend {
public:
  explicit CudaTarget(Isa isa) : least(isa) {}

  LogicalResult compile(Target &executable) {
    ModuleOp module = *executable.program;
    loadKernelDialects(*module.getContext());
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
    return success();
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

LogicalResult emitKernels(Target &target) { return success(); }

LogicalResult lowerKernels(Target &target) {
  return CudaTarget(
             {target.machine.computeCapability, target.machine.ptxVersion})
      .compile(target);
}

} // namespace ptx
} // namespace weir::codegen
