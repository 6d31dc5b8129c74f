//===- CudaExecutable.h - PTX, compiled by the driver at load -------------===//
// A kernel takes the address of each binding as a parameter. Its workgroup is a
// block along x, and its scratch is dynamic shared memory.

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "hal_drivers/cuda/cublas/Products.h"

namespace weir::hal::cuda {

class CudaExecutable final : public Executable {
public:
  static Result<Ref<Executable>> load(const Ref<const Context> &context,
                                      std::span<const std::byte> image,
                                      std::span<const Kernel> kernels);

  /// A kernel's launch parameters, except for `kernelParams`.
  const CUDA_KERNEL_NODE_PARAMS_v1 &launchOf(uint32_t kernel) const {
    return launches[kernel];
  }
  /// Null unless the image describes the kernel as a product.
  const CudaProduct *productOf(uint32_t kernel) const {
    auto found = products.find(kernel);
    return found == products.end() ? nullptr : &found->second;
  }

private:
  Status compile(const Ref<const Context> &context,
                 std::span<const std::byte> image);
  Status addKernel(const Context &context, const Kernel &kernel);

  Owned<CUmodule, &Api::ModuleUnload> module;
  std::vector<CUDA_KERNEL_NODE_PARAMS_v1> launches;
  std::map<uint32_t, CudaProduct> products;
};

} // namespace weir::hal::cuda
