#include "hal_drivers/cpu/Executor.h"

#include <algorithm>
#include <cstring>

namespace weir::hal::cpu {

void copyChunks(std::span<const std::byte> source, std::byte *destination,
                uint64_t begin, uint64_t end) {
  uint64_t offset = begin * kCopyChunkBytes;
  std::memcpy(destination + offset, source.data() + offset,
              std::min(end * kCopyChunkBytes, source.size()) - offset);
}

Executor::Executor(uint32_t threadCount, uint32_t coreCount,
                   std::optional<uint64_t> stressSeed)
    : workspaces(threadCount), random(stressSeed),
      pool(threadCount, coreCount) {}

Status Executor::reserve(uint64_t bindingCount, uint64_t scratchBytes) {
  if (bindingCount > reservedBindings) {
    for (Workspace &workspace : workspaces) {
      WEIR_ASSIGN(workspace.arguments,
                  allocateMemory(bindingCount * sizeof(void *)));
    }
    reservedBindings = bindingCount;
  }
  if (scratchBytes > reservedScratchBytes) {
    for (Workspace &workspace : workspaces) {
      WEIR_ASSIGN(workspace.scratch, allocateMemory(scratchBytes));
    }
    reservedScratchBytes = scratchBytes;
  }
  return {};
}

void Executor::copy(std::span<const std::byte> source, std::byte *destination) {
  // A smaller copy is done before a sleeping worker could join in.
  constexpr uint64_t kMinParallelBytes = uint64_t{1} << 20U;
  std::unique_lock lock(mutex, std::defer_lock);
  if (source.size() < kMinParallelBytes || pool.threadCount() == 1 ||
      !lock.try_lock()) {
    std::memcpy(destination, source.data(), source.size());
    return;
  }
  ThreadPool::Activity activity(pool);
  pool.forEach(countChunks(source.size()),
               [&](uint32_t, uint32_t begin, uint32_t end) {
                 copyChunks(source, destination, begin, end);
               });
}

} // namespace weir::hal::cpu
