//===- Overwrites.h - Keeps outputs from replacing inputs -----------------===//

#pragma once

#include "runtime/base/Status.h"

#include <vector>

namespace weir {

/// The files of one run of a tool. Paths are compared by the files that they
/// lead to, so links and other spellings make no difference. Pipes, devices and
/// standard output hold nothing to lose, and may be named any number of times.
class OverwriteCheck {
public:
  /// `role` is what messages call the file, as in "the module".
  void addInput(std::string_view role, const std::string &path);
  /// Adds every file of a checkpoint: its index and its shards too.
  void addWeights(const std::string &path);
  /// Fails if `path` is a file that was added before, as an input or an output,
  /// or one that would change what a checkpoint's folder gives.
  Status addOutput(std::string_view role, const std::string &path);

private:
  struct File {
    std::string identity, description;
  };
  struct Folder {
    std::string path;
    /// Whether the checkpoint is every safetensors file in the folder.
    bool takesAllFiles;
  };
  std::vector<File> files;
  std::vector<Folder> folders;
};

} // namespace weir
