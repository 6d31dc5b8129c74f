#include "runtime/tools/common/Overwrites.h"

#include "runtime/base/WriteFile.h"
#include "runtime/io/Safetensors.h"

#include <filesystem>

#include <sys/stat.h>

namespace weir {
namespace {

namespace fs = std::filesystem;

/// A folder that has this file gives no other.
constexpr std::string_view kWholeFile = "model.safetensors";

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
  Result<io::Checkpoint> checkpoint = io::Checkpoint::open(path);
  if (!checkpoint.ok())
    return;
  for (const std::string &file : checkpoint->files)
    addInput("the weights", file);
  bool hasIndex = !checkpoint->weightMap.empty();
  if (fs::is_directory(path, ignored))
    folders.push_back(
        {path, !hasIndex && !fs::exists(fs::path(path) / kWholeFile, ignored)});
  else if (hasIndex)
    folders.push_back({fs::absolute(path, ignored).parent_path(), false});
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
  if (identity.empty())
    return {};
  // A file that is yet to be written is identified by its path.
  fs::path file = identity;
  std::error_code ignored;
  for (const Folder &folder : folders)
    if (identity == identify(fs::path(folder.path) / kWholeFile) ||
        (folder.takesAllFiles && file.extension() == ".safetensors" &&
         fs::equivalent(file.parent_path(), folder.path, ignored)))
      return makeError(ErrorCode::InvalidArgument, role, " '", path,
                       "' would be taken for the weights in '", folder.path,
                       "', which are also an input; choose another folder");
  files.push_back({identity, concat(role, " '", path, "'")});
  return {};
}

} // namespace weir
