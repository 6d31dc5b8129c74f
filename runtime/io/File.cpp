#include "runtime/io/File.h"

#include "runtime/base/System.h"

#include <algorithm>
#include <array>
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
  Ref<MappedFile> copy(new MappedFile);
  if (bytes.empty())
    return copy;
  void *start = ::mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return makeError(ErrorCode::OutOfMemory, "cannot allocate ", bytes.size(),
                     " bytes of host memory");
  copy->contents = {static_cast<std::byte *>(start), bytes.size()};
  std::ranges::copy(bytes, copy->contents.begin());
  return copy;
}

MappedFile::~MappedFile() {
  if (!contents.empty())
    ::munmap(contents.data(), contents.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (!isBackedByFile || part.empty())
    return;
  // Neighbours that share the first and last pages just read them in again.
  size_t offset = part.data() - contents.data();
  size_t slack = offset % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(&contents[offset - slack], part.size() + slack, MADV_DONTNEED);
}

std::string describeContents(std::span<const std::byte> bytes) {
  using namespace std::string_view_literals;
  static constexpr auto kSignatures =
      std::to_array<std::pair<std::string_view, std::string_view>>({
          {"version https://git-lfs",
           "a Git LFS pointer (fetch the real file with `git lfs pull`)"},
          {"\x93NUMPY", "a .npy file"},
          {"WEIR", "a Weir module"},
          {"GGUF", "a GGUF file"},
          {"\x89HDF", "an HDF5 file"},
          {"ML\xefR", "MLIR bytecode"},
          {"PK\3\4", "a zip archive, such as a PyTorch pickle or a .npz file"},
          {"\x1f\x8b\x08", "a gzip file"},
          {"#loc", "MLIR text"},
          {"module ", "MLIR text"},
      });
  std::string_view text = asText(bytes);
  if (text.empty())
    return "an empty file";
  for (auto [signature, name] : kSignatures)
    if (text.starts_with(signature))
      return std::string(name);
  if (text.size() > 8 && text.substr(4, 5) == "\0\0\0\0{"sv)
    return "a safetensors file";
  // A pickle starts with its protocol, and an ONNX model with its IR version.
  if (text.size() > 2 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5)
    return "a Python pickle";
  if (text.size() > 2 && text[0] == 8 && text[1] >= 3 && text[1] <= 20)
    return "what looks like an ONNX file";
  return concat(text.size(), " bytes in an unknown format");
}

} // namespace weir::io
