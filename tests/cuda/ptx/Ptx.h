//===- Ptx.h - Runs PTX on the host, strictly -----------------------------===//
// Whatever the PTX ISA leaves undefined, and whatever is not implemented here,
// ends the process with a message.

#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace weir::emulator {

[[noreturn]] void abortWith(const std::string &message);

/// Ends the process, because the program under test has broken a rule.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void violation(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  abortWith(message.str());
}

// Global memory. An address is no host pointer, so the host cannot use it.

inline constexpr int kPoison = 0xFF;

/// Aligned to 256 bytes and no more. Zero if there is no room. Memory that is
/// not poisoned is zeros, and takes no room until it is used.
uint64_t allocateGlobal(int device, uint64_t sizeBytes, bool isPoisoned = true);
/// The device whose memory `address` is in, or -1.
int findHolder(uint64_t address);
/// Frees an allocation, and returns its size.
uint64_t freeGlobal(int device, uint64_t address);
/// The bytes at `address`, which must lie in one allocation of `device`.
std::byte *locateGlobal(int device, uint64_t address, uint64_t sizeBytes);
/// The ranges must not overlap.
void copyGlobal(int fromDevice, uint64_t from, int toDevice, uint64_t to,
                uint64_t sizeBytes);

// Kernels.

struct Code;
class Counters;

struct Kernel {
  std::string name;
  /// The offset and the size of each parameter.
  std::vector<std::pair<uint32_t, uint32_t>> parameters;
  uint32_t parameterBytes = 0;
  uint32_t maxThreads = 1024;
  uint32_t staticSharedBytes = 0;
  std::shared_ptr<const Code> code;
};

struct Program {
  /// As in 70 for PTX 7.0, and 80 for sm_80.
  int version = 0, architecture = 0;
  std::map<std::string, Kernel, std::less<>> kernels;
  /// Allocations that hold its variables, for the caller to free.
  std::vector<uint64_t> variables;
};

Program parseProgram(std::string_view text, int device);

struct Launch {
  const Kernel *kernel = nullptr;
  std::array<uint32_t, 3> grid{}, block{};
  uint32_t dynamicSharedBytes = 0;
  std::vector<std::byte> parameters;
  /// A bit for each device whose memory it may touch.
  uint32_t reachableDevices = 0;
  /// What `cudaGraphSetConditional` does. Null outside a graph.
  std::function<void(uint64_t handle, uint32_t value)> setCondition;
  /// Is told of every instruction and access, unless null.
  Counters *counters = nullptr;
};

/// `backwards` reverses the order of blocks, and of the warps in a block.
void runKernel(const Launch &launch, bool backwards);
/// Runs the middle block of each of `blocks` equal parts of the grid.
void runSample(const Launch &launch, uint64_t blocks);

} // namespace weir::emulator
