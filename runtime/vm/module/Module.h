//===- Module.h - A module file, verified ---------------------------------===//

#pragma once

#include "runtime/collectives/Sharding.h"
#include "runtime/io/File.h"
#include "runtime/io/ModuleSizes.h"

#include <vector>

namespace weir::vm {

/// Loading checks every index, range, size, device and instruction, so users of
/// `metadata()` check nothing.
/// Threading: immutable.
class Module {
public:
  /// `Damaged` if the file is not a whole module, and `Unsupported` if its
  /// format is newer than this build's.
  static Result<Ref<const Module>> load(const std::string &path);
  /// The same, from a copy of the file's bytes.
  static Result<Ref<const Module>> load(std::span<const std::byte> bytes);

  /// The file's format version. `metadata()` is always in the current format.
  uint32_t formatVersion() const { return version; }
  const schema::Module &metadata() const { return *root; }
  const io::MappedFile &file() const { return *contents; }
  std::span<const std::byte> blob(const schema::Blob &blob) const {
    return blobs.subspan(blob.offset(), blob.size());
  }

  std::vector<uint64_t>
  peakBytes(uint32_t function, const schema::Target *target = nullptr) const {
    return io::peakBytes(*root, function, target);
  }

private:
  Module() = default;
  static Result<Ref<const Module>> parse(Ref<const io::MappedFile> file);

  Ref<const io::MappedFile> contents;
  /// Empty unless the file has an older format.
  flatbuffers::DetachedBuffer migrated;
  /// Points into `migrated`, or else into the file.
  const schema::Module *root = nullptr;
  std::span<const std::byte> blobs;
  uint32_t version = 0;
};

using io::sizeBytes;

/// How many replicas run a module's program: one for each device if it is
/// sharded, and otherwise one. Replica `i` of the device `d` that the module
/// names is logical device `d + i`; either `d` or `i` is always zero.
inline uint32_t countReplicas(const schema::Module &module) {
  return module.is_sharded() ? module.device_count() : 1;
}
/// How many devices the module names.
inline uint32_t countNamedDevices(const schema::Module &module) {
  return module.is_sharded() ? 1 : module.device_count();
}

inline std::span<const int16_t> getDeviceList(const schema::Module &module,
                                              uint32_t index) {
  const auto &entries = *module.device_lists()->Get(index)->entries();
  return {entries.data(), entries.size()};
}

collectives::Sharding getSharding(const schema::Module &module,
                                  const schema::Sharding &sharding);

/// The bytes that one device loads of a source.
uint64_t sourceBytes(const schema::Module &module,
                     const schema::Source &source);

/// Whether an initializer computes anything. If not, its one source is itself
/// the global.
inline bool hasCommands(const schema::Initializer &initializer) {
  const schema::CommandList *list = initializer.commands();
  return list && list->commands()->size() > 0;
}

} // namespace weir::vm
