#include "runtime/tools/common/Overwrites.h"

#include "runtime/base/WriteFile.h"
#include "runtime/io/Safetensors.h"

#include <filesystem>

#include <sys/stat.h>

namespace weir {
namespace {

namespace fs = std::filesystem;

/// Equal for two paths to one regular file, even if it is yet to be written.
/// Empty for anything else.
std::string identify(const std::string &path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0)
    return S_ISREG(status.st_mode) ? concat(status.st_dev, ":", status.st_ino)
                                   : "";
  constexpr int kMaxLinks = 40; // As in Linux.
  std::error_code ignored;
  fs::path target = fs::absolute(path, ignored);
  for (int i = 0; i < kMaxLinks && fs::is_symlink(target, ignored); ++i)
    target = target.parent_path() / fs::read_symlink(target, ignored);
  return fs::weakly_canonical(target, ignored);
}

} // namespace

void OverwriteCheck::addInput(std::string_view role, const std::string &path) {
  if (std::string identity = identify(path); !identity.empty())
    files.push_back(
        {identity, concat(role, " '", path, "', which is also an input")});
}

void OverwriteCheck::addWeights(const std::string &path) {
  // A pipe can be read only once.
  std::error_code ignored;
  if (fs::is_other(path, ignored))
    return;
  // A checkpoint that does not open ends the run before anything is written.
  if (Result<io::Checkpoint> checkpoint = io::Checkpoint::open(path);
      checkpoint.ok())
    for (const std::string &file : checkpoint->files)
      addInput("the weights", file);
}

Status OverwriteCheck::addOutput(std::string_view role,
                                 const std::string &path) {
  if (isStandardOutput(path))
    return {};
  std::string identity = identify(path);
  for (const File &file : files)
    if (file.identity == identity)
      return makeError(ErrorCode::InvalidArgument, role, " '", path,
                       "' would overwrite ", file.description,
                       "; choose another path");
  if (!identity.empty())
    files.push_back({identity, concat(role, " '", path, "'")});
  return {};
}

} // namespace weir
