//===- BufferPool.h - Keeps device memory that will be needed again -------===//

#pragma once

#include "runtime/hal/Device.h"

#include <map>
#include <mutex>

namespace weir::vm {

/// One device's idle buffers. Only sizes that someone has reserved are kept, so
/// the pool is bounded, and empties as instances are released.
/// Threading: any thread may call any method.
/// Ownership: a buffer comes back when its last reference is dropped.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
public:
  /// Room in a pool for `count` more buffers of one size, while it lives.
  class Reservation {
  public:
    Reservation(Ref<BufferPool> pool, uint64_t sizeBytes, size_t count);
    Reservation(Reservation &&) = default;
    ~Reservation();

  private:
    Ref<BufferPool> pool;
    uint64_t sizeBytes;
    size_t count;
  };

  /// Whether to free the idle buffers of other sizes when memory is short.
  enum class Eviction : uint8_t { Allowed, Forbidden };

  explicit BufferPool(Ref<hal::Device> device) : device(std::move(device)) {}

  /// An idle buffer, or else a new one. Its contents are undefined.
  Result<Ref<hal::Buffer>> take(uint64_t sizeBytes,
                                Eviction eviction = Eviction::Allowed);

private:
  struct Bin {
    size_t capacity = 0;
    /// Has room for `capacity`, so that giving back cannot fail.
    std::vector<Ref<hal::Buffer>> idle;
  };

  Ref<hal::Buffer> takeIdle(uint64_t sizeBytes);
  Result<Ref<hal::Buffer>> allocate(uint64_t sizeBytes, Eviction eviction);
  void giveBack(Ref<hal::Buffer> buffer);

  Ref<hal::Device> device;
  std::mutex mutex;
  std::map<uint64_t, Bin> bins;
};

} // namespace weir::vm
