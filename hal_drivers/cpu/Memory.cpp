#include "hal_drivers/cpu/Memory.h"

#include <algorithm>
#include <cstdlib>

#include <sys/mman.h>
#include <unistd.h>

namespace weir::hal::cpu {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20U;

size_t roundUp(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

Memory takeFromHeap(size_t sizeBytes) {
  size_t size = roundUp(std::max<size_t>(sizeBytes, 1), kCacheLineBytes);
  return Memory(
      static_cast<std::byte *>(std::aligned_alloc(kCacheLineBytes, size)));
}

/// The tail that fills no huge page keeps small pages, so that nothing is
/// wasted.
Memory mapHugePages(size_t sizeBytes) {
  size_t size = roundUp(sizeBytes, ::sysconf(_SC_PAGESIZE));
  void *mapped = ::mmap(nullptr, size + kHugePageBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return {};
  auto address = reinterpret_cast<uintptr_t>(mapped);
  size_t head = roundUp(address, kHugePageBytes) - address;
  std::byte *start = static_cast<std::byte *>(mapped) + head;
  if (head > 0)
    ::munmap(mapped, head);
  ::munmap(start + size, kHugePageBytes - head);
  ::madvise(start, size, MADV_HUGEPAGE);
  return {start, {size}};
}

} // namespace

void MemoryDeleter::operator()(std::byte *start) const {
  if (mappedBytes > 0)
    ::munmap(start, mappedBytes);
  else
    std::free(start);
}

Result<Memory> allocateMemory(uint64_t sizeBytes) {
  Memory memory;
  if (sizeBytes < kHugePageBytes)
    memory = takeFromHeap(sizeBytes);
  else if (sizeBytes <= PTRDIFF_MAX)
    memory = mapHugePages(sizeBytes);
  if (!memory)
    return makeError(ErrorCode::OutOfMemory, "the system refused to allocate ",
                     sizeBytes, " bytes");
  return memory;
}

void avoidHugePages(const Memory &memory) {
  if (size_t size = memory.get_deleter().mappedBytes)
    ::madvise(memory.get(), size, MADV_NOHUGEPAGE);
}

Memory HugePagePacker::take(uint64_t sizeBytes) {
  constexpr size_t kSlabBytes = 16 * kHugePageBytes, kFewestPages = 8;
  size_t pageBytes = ::sysconf(_SC_PAGESIZE);
  if (sizeBytes < kFewestPages * pageBytes || sizeBytes >= kHugePageBytes)
    return {};
  size_t size = roundUp(sizeBytes, pageBytes);
  std::scoped_lock lock(mutex);
  if (unused.get_deleter().mappedBytes <= size)
    unused = mapHugePages(kSlabBytes);
  if (!unused)
    return {};
  std::byte *start = unused.release();
  unused = {start + size, {unused.get_deleter().mappedBytes - size}};
  return {start, {size}};
}

} // namespace weir::hal::cpu
