//===- CpuExecutable.h - An ELF image, loaded without a file --------------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/schema/CpuKernel.h"

namespace weir::hal::cpu {

class CpuExecutable final : public Executable {
public:
  static Result<Ref<Executable>> load(std::span<const std::byte> image,
                                      std::span<const Kernel> kernels);
  ~CpuExecutable() override;

  schema::CpuKernel entry(uint32_t kernel) const { return entries[kernel]; }

private:
  CpuExecutable() = default;

  void *library = nullptr;
  std::vector<schema::CpuKernel> entries;
};

} // namespace weir::hal::cpu
