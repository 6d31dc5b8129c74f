//===- CpuExecutable.h - An ELF image, loaded without a file --------------===//

#pragma once

#include "runtime/base/System.h"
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
  CpuExecutable();

  /// Stays open while the library is loaded: the loader knows a library by its
  /// path, and would mistake another one with this number for this one.
  Descriptor file;
  void *library = nullptr;
  std::vector<schema::CpuKernel> entries;
};

} // namespace weir::hal::cpu
