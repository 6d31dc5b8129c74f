//===- Memory.h - Aligned memory for buffers and scratch ------------------===//

#pragma once

#include "runtime/base/Status.h"

#include <cstddef>
#include <mutex>

namespace weir::hal::cpu {

inline constexpr size_t kCacheLineBytes = 64;

struct MemoryDeleter {
  /// Zero if the memory came from the heap.
  size_t mappedBytes = 0;
  void operator()(std::byte *start) const;
};

using Memory = std::unique_ptr<std::byte, MemoryDeleter>;

/// Allocates whole cache lines, and at least one. Large blocks get huge pages
/// where the system has them, and are unmapped when they are freed.
Result<Memory> allocateMemory(uint64_t sizeBytes);
/// Gives untouched memory small pages, so that only what is used is resident.
void avoidHugePages(const Memory &memory);

/// Packs blocks of less than a huge page side by side into huge pages, from
/// which weights stream faster. Each block is still unmapped when it is freed.
/// Threading: any thread may call `take`.
class HugePagePacker {
public:
  /// Null if blocks of this size gain nothing, or if the system refuses.
  Memory take(uint64_t sizeBytes);

private:
  std::mutex mutex;
  Memory unused;
};

} // namespace weir::hal::cpu
