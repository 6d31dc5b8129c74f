//===- Safetensors.h - Weights, as they are saved -------------------------===//
// Any thread may call anything here. Errors name the file.

#pragma once

#include "runtime/io/File.h"
#include "runtime/io/TensorType.h"

#include <map>

namespace weir::io {

/// Named tensors in mapped files. After uploading one, let its pages go with
/// `tensor.file->release(tensor.bytes)`.
struct Checkpoint {
  using StringMap = std::map<std::string, std::string, std::less<>>;

  /// Opens a safetensors file, the `index.json` of a checkpoint in several
  /// files, or a folder that holds either. Only headers are read, and every
  /// tensor is checked to lie inside its file.
  static Result<Checkpoint> open(const std::string &path);

  /// Whether a tensor, usable or not, is stored under `key` rather than tied to
  /// it.
  bool stores(std::string_view key) const {
    return tensors.contains(key) || unusable.contains(key);
  }
  bool contains(std::string_view key) const {
    return stores(key) || ties.contains(key);
  }

  std::string path;
  /// The paths of the checkpoint's files, an index included.
  std::vector<std::string> files;
  std::map<std::string, HostTensor, std::less<>> tensors;
  /// Keys that are an error only if a module wants them, each with its problem,
  /// as in "is F4". Weir may lack the type, the shard may be absent, or two
  /// shards may have the key.
  StringMap unusable;
  /// For each tied weight, the key that its tensor is stored under.
  StringMap ties;
  /// With an index: the path of the shard that it gives for each key.
  StringMap weightMap;
};

struct WantedWeight {
  std::string key;
  TensorType type;
};

/// Finds each of `wanted`, in order. Otherwise, one error names those that are
/// missing, of another type, or in two checkpoints, and says so if the keys
/// differ by a prefix.
Result<std::vector<HostTensor>>
findWeights(std::span<const Checkpoint> checkpoints,
            std::span<const WantedWeight> wanted);

/// The format's name for `element`, such as `F32`, or nothing if it has none.
std::string_view getSafetensorsDtype(ElementType element);

/// The start of a safetensors file, up to its data, padded to a multiple of 8
/// bytes. The caller appends the bytes of `tensors`, in order and with no gaps.
/// Each element type must have a safetensors dtype.
Result<std::string>
encodeSafetensorsHeader(std::span<const WantedWeight> tensors,
                        const Checkpoint::StringMap &ties);

} // namespace weir::io
