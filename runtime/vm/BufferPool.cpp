#include "runtime/vm/BufferPool.h"

namespace weir::vm {

BufferPool::Reservation::Reservation(Ref<BufferPool> owner, uint64_t sizeBytes,
                                     size_t count)
    : pool(std::move(owner)), sizeBytes(sizeBytes), count(count) {
  std::scoped_lock lock(pool->mutex);
  Bin &bin = pool->bins[sizeBytes];
  bin.idle.reserve(bin.capacity + count);
  bin.capacity += count;
}

BufferPool::Reservation::~Reservation() {
  if (!pool)
    return;
  std::scoped_lock lock(pool->mutex);
  auto place = pool->bins.find(sizeBytes);
  Bin &bin = place->second;
  bin.capacity -= count;
  while (bin.idle.size() > bin.capacity)
    bin.idle.pop_back();
  if (bin.capacity == 0)
    pool->bins.erase(place);
}

Result<Ref<hal::Buffer>> BufferPool::take(uint64_t sizeBytes,
                                          Eviction eviction) {
  Ref<hal::Buffer> buffer = takeIdle(sizeBytes);
  if (buffer) {
    WEIR_TRY(buffer->discard());
  } else {
    WEIR_ASSIGN(buffer, allocate(sizeBytes, eviction));
  }
  hal::Buffer *lent = buffer.get();
  return Ref<hal::Buffer>(
      lent, [pool = shared_from_this(), buffer = std::move(buffer)](
                hal::Buffer *) mutable { pool->giveBack(std::move(buffer)); });
}

Ref<hal::Buffer> BufferPool::takeIdle(uint64_t sizeBytes) {
  std::scoped_lock lock(mutex);
  auto place = bins.find(sizeBytes);
  if (place == bins.end() || place->second.idle.empty())
    return nullptr;
  // The one used last is the likeliest to be in a cache.
  Ref<hal::Buffer> buffer = std::move(place->second.idle.back());
  place->second.idle.pop_back();
  return buffer;
}

Result<Ref<hal::Buffer>> BufferPool::allocate(uint64_t sizeBytes,
                                              Eviction eviction) {
  auto buffer = device->allocate(sizeBytes);
  if (buffer.ok() || eviction == Eviction::Forbidden)
    return buffer;
  {
    std::scoped_lock lock(mutex);
    for (auto &[size, bin] : bins)
      bin.idle.clear();
  }
  return device->allocate(sizeBytes);
}

void BufferPool::giveBack(Ref<hal::Buffer> buffer) {
  std::scoped_lock lock(mutex);
  auto place = bins.find(buffer->sizeBytes());
  if (place != bins.end() && place->second.idle.size() < place->second.capacity)
    place->second.idle.push_back(std::move(buffer));
}

} // namespace weir::vm
