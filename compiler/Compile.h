//===- Compile.h - The whole compiler, as one function --------------------===//
// `Pipeline.cpp` lists the passes that it runs.

#pragma once

#include "runtime/io/NamedPath.h"

#include <string>
#include <vector>

namespace weir {

using io::NamedPath;

struct CompileOptions {
  std::vector<NamedPath> inputs;
  std::vector<NamedPath> weights;
  std::string weightsPrefix;
  /// The file of JSON that the Python package wants in the module, if any.
  std::string signatures;
  std::string output = "-";
  /// The file that `weir-topology` saved, if any.
  std::string topology;
  /// Each of these three is empty for the default, or for the topology's
  /// choice.
  std::vector<std::string> targets;
  std::string cpu, cudaArch;
  /// Each device's share of the weights, or empty to keep the program whole.
  std::vector<double> split;
  bool splitsByMemory = false;
  /// The text of `--mesh`, and of each `--shard`.
  std::string mesh;
  std::vector<std::string> shard;
  /// The text of each `--dim`.
  std::vector<std::string> dims;
  /// The text of each `--quantize`, and of each `--donate`.
  std::vector<std::string> quantize, donate;
  /// The text of each `--state`.
  std::vector<std::string> state;
  /// Whether f32 products may round their operands to TF32.
  bool tf32 = false;
  /// Where to save the weights as the module reads them, if anywhere.
  std::string saveWeights;
  /// The stage to print instead of writing a module, if any.
  std::string emit;
  /// Whether to describe each dispatch on standard error.
  bool explain = false;
};

/// What `emit` may name, in the order in which the stages run.
std::vector<std::string> getStages();

/// Writes `options.output`, or else reports errors on standard error, writes
/// nothing and returns false.
bool compile(CompileOptions options);

} // namespace weir
