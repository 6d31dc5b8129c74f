//===- Executor.h - One device's threads, and what each needs to work -----===//

#pragma once

#include "hal_drivers/cpu/ThreadPool.h"
#include "runtime/hal/Random.h"

#include <mutex>
#include <span>

namespace weir::hal::cpu {

/// Copies are cut into workgroups of this size.
inline constexpr uint64_t kCopyChunkBytes = uint64_t{64} << 10U;

inline uint64_t countChunks(uint64_t sizeBytes) {
  return sizeBytes / kCopyChunkBytes + (sizeBytes % kCopyChunkBytes ? 1 : 0);
}

/// Copies chunks `[begin, end)` of `source` to the same place in `destination`.
void copyChunks(std::span<const std::byte> source, std::byte *destination,
                uint64_t begin, uint64_t end);

/// Memory that one thread has to itself.
struct Workspace {
  /// Room for the addresses of a kernel's bindings.
  Memory arguments;
  Memory scratch;
};

/// Hold `mutex` to use any member but `copy` and `packer`.
class Executor {
public:
  Executor(uint32_t threadCount, uint32_t coreCount,
           std::optional<uint64_t> stressSeed);

  /// Grows every workspace to at least this much.
  Status reserve(uint64_t bindingCount, uint64_t scratchBytes);

  /// Uses the pool if the copy is large and the pool is free. Never waits.
  void copy(std::span<const std::byte> source, std::byte *destination);

  std::mutex mutex;
  std::vector<Workspace> workspaces;
  /// Set if the device has the `stress` option.
  std::optional<Random> random;
  ThreadPool pool;
  HugePagePacker packer;

private:
  uint64_t reservedBindings = 0;
  uint64_t reservedScratchBytes = 0;
};

} // namespace weir::hal::cpu
