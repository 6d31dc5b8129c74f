#include "hal_drivers/cpu/CpuExecutable.h"

#include <dlfcn.h>
#include <sys/mman.h>

namespace weir::hal::cpu {

static constexpr const char *kFileName = "weir-kernels";

CpuExecutable::CpuExecutable() : file(::memfd_create(kFileName, MFD_CLOEXEC)) {}

CpuExecutable::~CpuExecutable() {
  if (library)
    ::dlclose(library);
}

Result<Ref<Executable>> CpuExecutable::load(std::span<const std::byte> image,
                                            std::span<const Kernel> kernels) {
  Ref<CpuExecutable> self(new CpuExecutable);
  if (kernels.empty())
    return self;
  if (!self->file || !self->file.writeAll(image))
    return systemError("cannot make the memory file", kFileName);

  std::string path = concat("/proc/self/fd/", self->file.get());
  self->library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!self->library)
    return makeError(ErrorCode::Damaged,
                     "cannot load the CPU kernels: ", ::dlerror());

  for (const Kernel &kernel : kernels) {
    void *symbol = ::dlsym(self->library, kernel.name.c_str());
    if (!symbol)
      return makeError(ErrorCode::Damaged, "the CPU image has no kernel '",
                       kernel.name, "'");
    self->entries.push_back(reinterpret_cast<schema::CpuKernel>(symbol));
  }
  return self;
}

} // namespace weir::hal::cpu
