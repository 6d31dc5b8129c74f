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
  /// Opens a safetensors file, or the `index.json` of a checkpoint in several
  /// files. Only headers are read, and every tensor is checked to lie inside
  /// its file.
  static Result<Checkpoint> open(const std::string &path);

  std::string path;
  std::map<std::string, HostTensor, std::less<>> tensors;
  /// The `dtype` of each tensor whose elements Weir has no type for. These are
  /// not in `tensors`, and are an error only if they are wanted.
  std::map<std::string, std::string, std::less<>> unsupported;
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

} // namespace weir::io
