//===- Quantization.h - Weights that `--quantize` rounds ------------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "runtime/io/Quantize.h"
#include "runtime/io/Safetensors.h"

namespace weir {

/// How a weight becomes two others, its words and its scales.
struct Quantization {
  /// From the attribute `weir.quantization`, which is on the wide weight until
  /// `raise-dequantize`, and then on the other two.
  static std::optional<Quantization> of(WeightOp weight);
  void attachTo(WeightOp weight) const;

  /// The format in which `checkpoint` holds the weight `key` quantized, if any.
  static std::optional<io::BlockFormat>
  findStored(const io::Checkpoint &checkpoint, StringRef key);

  /// `int4` or `int8`.
  std::string getName() const { return "int" + std::to_string(format.bits); }
  /// The keys and types in a file that holds the weight quantized.
  io::WantedWeight getWords() const;
  io::WantedWeight getScales() const;

  /// The wide weight, with the shape that it has before sharding.
  std::string key;
  RankedTensorType type;
  io::BlockFormat format;
  bool roundsActivations = false;
};

/// The files that weights are bound to, and all those weights, read or not.
struct BoundWeights {
  struct Weight {
    /// What the files hold of the weight: itself, or its words and scales.
    std::vector<io::WantedWeight> getStored(const std::string &key) const;

    io::TensorType type;
    std::optional<Quantization> quantization;
    /// Whether the files hold the weight quantized.
    bool isStoredNarrow = false;
    /// Why the weight has its format, for `--explain`.
    std::string reason;
  };

  std::vector<io::Checkpoint> checkpoints;
  std::map<std::string, Weight, std::less<>> byKey;
};

} // namespace weir
