#include "hal_drivers/cuda/CudaExecutable.h"

namespace weir::hal::cuda {

Status CudaExecutable::compile(const Ref<const Context> &context,
                               std::span<const std::byte> image) {
  // PTX is passed as a C string.
  std::string text(reinterpret_cast<const char *>(image.data()), image.size());
  std::array<char, 2048> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): how CUDA takes a number.
  auto *logSize = reinterpret_cast<void *>(log.size() - 1);
  std::array<void *, 2> values = {log.data(), logSize};
  CUmodule loaded = nullptr;
  Status status = WEIR_CU(ModuleLoadDataEx, &loaded, text.c_str(),
                          options.size(), options.data(), values.data());
  if (!status.ok())
    return makeError(status.code(),
                     "cannot load the CUDA kernels: ", status.message(),
                     log[0] ? "\n" : "", log.data());
  module = {context, loaded};
  return {};
}

Status CudaExecutable::addKernel(const Context &context, const Kernel &kernel) {
  constexpr uint32_t kMaxBlockSize = 1024;
  if (kernel.workgroupSize == 0 || kernel.workgroupSize > kMaxBlockSize)
    return makeError(ErrorCode::Damaged, "kernel '", kernel.name,
                     "' has a block of ", kernel.workgroupSize,
                     " threads, expected from 1 to ", kMaxBlockSize);
  CUfunction function = nullptr;
  CUresult found =
      api().ModuleGetFunction(&function, module.get(), kernel.name.c_str());
  if (found == CUDA_ERROR_NOT_FOUND)
    return makeError(ErrorCode::Damaged, "the CUDA image has no kernel '",
                     kernel.name, "'");
  WEIR_TRY(check(found, "cuModuleGetFunction"));

  WEIR_ASSIGN(
      uint64_t maxScratch,
      context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  if (kernel.scratchBytes > maxScratch)
    return makeError(ErrorCode::Unsupported, "kernel '", kernel.name,
                     "' needs ", kernel.scratchBytes,
                     " bytes of shared memory, but this GPU has ", maxScratch);
  auto scratch = static_cast<unsigned>(kernel.scratchBytes);
  if (scratch > 0)
    WEIR_TRY(WEIR_CU(FuncSetAttribute, function,
                     CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, scratch));
  launches.push_back({.func = function,
                      .gridDimX = kernel.grid[0],
                      .gridDimY = kernel.grid[1],
                      .gridDimZ = kernel.grid[2],
                      .blockDimX = kernel.workgroupSize,
                      .blockDimY = 1,
                      .blockDimZ = 1,
                      .sharedMemBytes = scratch});
  return {};
}

Result<Ref<Executable>> CudaExecutable::load(const Ref<const Context> &context,
                                             std::span<const std::byte> image,
                                             std::span<const Kernel> kernels) {
  auto self = std::make_shared<CudaExecutable>();
  if (kernels.empty())
    return self;
  WEIR_ASSIGN(
      self->products,
      readProducts({reinterpret_cast<const char *>(image.data()), image.size()},
                   kernels));
  WEIR_TRY(context->with([&] {
    WEIR_TRY(self->compile(context, image));
    for (const Kernel &kernel : kernels)
      WEIR_TRY(self->addKernel(*context, kernel));
    return Status();
  }));
  return self;
}

} // namespace weir::hal::cuda
