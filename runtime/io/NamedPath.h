//===- NamedPath.h - Arguments of the form [NAME=]PATH --------------------===//
// The one rule for weir-compile's inputs and `--weights`, and for Python's
// `weights=`.

#pragma once

#include <string>

namespace weir::io {

struct NamedPath {
  /// Splits `argument` at its first `=` outside brackets, as in
  /// `params['mlp/linear']=w.safetensors`. The whole argument is the path if a
  /// `/` comes first, as in `runs/lr=0.1/model.mlir`, or if it names a file
  /// that exists.
  static NamedPath parse(const std::string &argument);

  /// Empty if the argument is only a path.
  std::string name;
  std::string path;
};

} // namespace weir::io
