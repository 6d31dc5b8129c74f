//===- Folder.h - A fixture with a temporary folder -----------------------===//

#pragma once

#include "runtime/io/File.h"
#include "tests/runtime/StatusMatchers.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace weir::io {

class Folder : public ::testing::Test {
protected:
  Folder() {
    if (!::mkdtemp(root.data()))
      throw std::runtime_error("cannot make " + root);
  }
  ~Folder() override { std::filesystem::remove_all(root); }

  std::string path(std::string_view name) const {
    return concat(root, "/", name);
  }
  /// Returns the file's path.
  std::string save(std::string_view name, std::string_view contents) const {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }
  static std::string contentsOf(const std::string &file) {
    return std::string(asText(must(MappedFile::open(file))->bytes()));
  }

  std::string root = ::testing::TempDir() + "weir données XXXXXX";
};

/// The first `count` bytes of `value`.
inline std::string littleEndian(uint64_t value, size_t count) {
  return std::string(asText(std::as_bytes(std::span(&value, 1)).first(count)));
}

} // namespace weir::io
