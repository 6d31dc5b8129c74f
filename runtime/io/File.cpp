#include "runtime/io/File.h"

#include "runtime/base/System.h"

#include <algorithm>
#include <cerrno>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weir::io {
namespace {

Result<std::string> readToEnd(const Descriptor &file, const std::string &path) {
  constexpr size_t kChunkBytes = 1 << 16;
  std::string text;
  while (true) {
    size_t size = text.size();
    text.resize(size + kChunkBytes);
    ssize_t count = ::read(file.get(), &text[size], kChunkBytes);
    if (count < 0 && errno != EINTR)
      return systemError("cannot read", path);
    text.resize(size + std::max<ssize_t>(count, 0));
    if (count == 0)
      return text;
  }
}

} // namespace

Result<Ref<const MappedFile>> MappedFile::open(const std::string &path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0)
    return systemError("cannot open", path);

  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    Ref<MappedFile> mapped(new MappedFile);
    auto size = static_cast<size_t>(status.st_size);
    void *start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start == MAP_FAILED)
      return systemError("cannot map", path);
    mapped->contents = {static_cast<std::byte *>(start), size};
    mapped->isBackedByFile = true;
    return mapped;
  }
  WEIR_ASSIGN(std::string text, readToEnd(file, path));
  return copyOf(asBytes(text));
}

Result<Ref<const MappedFile>>
MappedFile::copyOf(std::span<const std::byte> bytes) {
  std::byte *start = nullptr;
  Result<Ref<const MappedFile>> copy = allocate(bytes.size(), start);
  if (start)
    std::ranges::copy(bytes, start);
  return copy;
}

Result<Ref<const MappedFile>> MappedFile::allocate(size_t sizeBytes,
                                                   std::byte *&start) {
  Ref<MappedFile> zeros(new MappedFile);
  if (sizeBytes == 0)
    return zeros;
  void *pages = ::mmap(nullptr, sizeBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    return makeError(ErrorCode::OutOfMemory, "cannot allocate ", sizeBytes,
                     " bytes of host memory");
  start = static_cast<std::byte *>(pages);
  zeros->contents = {start, sizeBytes};
  return zeros;
}

MappedFile::~MappedFile() {
  if (!contents.empty())
    ::munmap(contents.data(), contents.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (!isBackedByFile || part.empty())
    return;
  // Other tensors may share the first and last pages, which are simply read
  // from the file again when they are touched.
  size_t offset = part.data() - contents.data();
  size_t slack = offset % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(&contents[offset - slack], part.size() + slack, MADV_DONTNEED);
}

} // namespace weir::io
