//===- Machine.h - The device that decisions are made for -----------------===//
// A module runs on any device that has its instructions. The sizes and rates
// here only steer the compiler's choices. The sizes start as those of a typical
// device of the target, and `--topology` replaces those that it lists.

#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace weir {

struct Machine {
  enum Target : uint8_t { Cpu, Vulkan, Cuda };

  /// `target` is as in `--target`. `cpu` and `cudaArch` are as in their flags,
  /// or empty for the defaults: this host's CPU, and `sm_80`.
  static llvm::Expected<Machine>
  find(llvm::StringRef target, llvm::StringRef cpu, llvm::StringRef cudaArch);

  /// The name that `--target` and the HAL driver share.
  llvm::StringRef getTargetName() const;
  std::unique_ptr<llvm::TargetMachine> createLlvmCpu() const;

  Target target = Cpu;

  /// A CPU's instruction set: `x86_64` or `aarch64`, and features as LLVM
  /// spells them. Code is tuned for `model`, but uses only `features`.
  std::string architecture, model;
  std::vector<std::string> features;
  int64_t vectorBytes = 16, vectorRegisters = 32;

  /// An NVIDIA GPU's instruction set, as in 80 for sm_80 and 70 for PTX 7.0.
  int computeCapability = 0, ptxVersion = 0;

  /// A CPU's cores, or a GPU's multiprocessors. An A100 has 108.
  int64_t cores = 108;
  /// The L2 cache of one CPU core, or of a whole GPU.
  int64_t l2Bytes = 40 << 20;
  /// The shared memory that one workgroup may use, and the threads of a warp.
  int64_t sharedMemoryBytes = 48 << 10, subgroupSize = 32;

  /// An A100's rates, for all targets, since those share one schedule.
  double operationsPerSecond = 19.2e12, memoryBytesPerSecond = 1.5e12;
  double linkBytesPerSecond = 150e9, launchSeconds = 2.7e-6;

  /// For tests: `chooseCheapest` picks any valid candidate, from this seed.
  std::optional<uint64_t> stressSeed;
};

} // namespace weir
