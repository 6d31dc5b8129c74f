#include "runtime/base/WriteFile.h"

#include "runtime/base/System.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weir {
namespace {

using Parts = std::span<const std::span<const std::byte>>;

Status writeAndClose(Descriptor &file, Parts parts, const std::string &path) {
  if (!file)
    return systemError("cannot write", path);
  for (std::span<const std::byte> part : parts)
    if (!file.writeAll(part))
      return systemError("cannot write", path);
  return file.close() ? Status() : systemError("cannot write", path);
}

/// The path with links resolved, so that a rename does not replace a link.
std::string followLinks(const std::string &path) {
  std::array<char, PATH_MAX> resolved;
  return ::realpath(path.c_str(), resolved.data()) ? resolved.data() : path;
}

/// A name beside `path` that no other thread or process would choose.
std::string temporaryBeside(std::string_view path) {
  static std::atomic<uint64_t> counter = 0;
  return concat(path.substr(0, path.rfind('/') + 1), ".weir-", ::getpid(), "-",
                counter++, ".tmp");
}

} // namespace

Status writeFile(const std::string &path, Parts parts) {
  if (isStandardOutput(path)) {
    Descriptor file(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    return writeAndClose(file, parts, path);
  }
  struct stat existing{};
  bool exists = ::stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    Descriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return writeAndClose(file, parts, path);
  }

  std::string target = followLinks(path);
  std::string temporary = temporaryBeside(target);
  Descriptor file(
      ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file)
    return systemError("cannot write", path);
  if (exists)
    ::fchmod(file.get(), existing.st_mode & 0777);
  Status status = writeAndClose(file, parts, path);
  if (status.ok() && std::rename(temporary.c_str(), target.c_str()) != 0)
    status = systemError("cannot write", path);
  if (!status.ok())
    ::unlink(temporary.c_str());
  return status;
}

} // namespace weir
