#include "hal_drivers/cpu/CpuExecutable.h"

#include "runtime/base/Fork.h"
#include "runtime/base/System.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace weir::hal::cpu {
namespace {

constexpr const char *kFileName = "weir-kernels";

/// Held during `dlopen` and `dlclose`, since a child that is forked in the
/// middle of either can use neither.
std::mutex loaderMutex;
[[maybe_unused]] const int kRegistered = holdAcrossFork<loaderMutex>();

/// A path to an open file, that is spelt differently for each file. `dlopen`
/// returns the library that it has already loaded from the same path, and
/// descriptors' numbers are reused. So the bits of the inode's number are
/// written out as `./` and `/`.
std::string getUniquePath(int descriptor, ino_t inode) {
  std::string path = "/proc/self/fd/";
  for (; inode != 0; inode >>= 1U)
    path += inode & 1U ? "./" : "/";
  return concat(path, descriptor);
}

/// Keeps no descriptor, so the application may close any that it likes.
Result<void *> openLibrary(std::span<const std::byte> image) {
  Descriptor file(::memfd_create(kFileName, MFD_CLOEXEC));
  struct stat status{};
  if (!file || !file.writeAll(image) || ::fstat(file.get(), &status) != 0)
    return systemError("cannot make the memory file", kFileName);
  std::string path = getUniquePath(file.get(), status.st_ino);
  std::scoped_lock lock(loaderMutex);
  if (void *library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL))
    return library;
  return makeError(ErrorCode::Damaged,
                   "cannot load the CPU kernels: ", ::dlerror());
}

} // namespace

CpuExecutable::~CpuExecutable() {
  std::scoped_lock lock(loaderMutex);
  if (library)
    ::dlclose(library);
}

Result<Ref<Executable>> CpuExecutable::load(std::span<const std::byte> image,
                                            std::span<const Kernel> kernels) {
  Ref<CpuExecutable> self(new CpuExecutable);
  if (kernels.empty())
    return self;
  WEIR_ASSIGN(self->library, openLibrary(image));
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
