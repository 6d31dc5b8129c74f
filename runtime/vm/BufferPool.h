//===- BufferPool.h - Keeps device memory that will be needed again -------===//
// Idle buffers lie in bins. A buffer can serve any smaller request of its bin,
// and a buffer that is too small is replaced by a larger one, so a bin
// converges to the few buffers that its largest users need at once. All arenas
// share one bin. Tensors may be held for long, so they have a bin for each
// power of two, and waste less than half of a buffer. Each small size has a bin
// to itself.
//
// The tensors that a caller makes for an input whose size varies have a new
// size each time. A few of them at a time get a buffer of the input's capacity,
// which the pool keeps and a call binds without a copy.

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/hal/Timeline.h"
#include "runtime/io/TensorType.h"

#include <list>
#include <map>

namespace weir::vm {

/// One device's idle buffers, which all functions and instances on it share.
/// Only what someone has reserved is kept, so the pool is bounded, and empties
/// as instances are released.
/// Threading: any thread may call any method.
/// Ownership: a buffer comes back when its last reference is dropped.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
public:
  /// `Load` is for globals and what they are made from, which are never kept.
  enum class Use : uint8_t { Arena, Tensor, Load };
  struct Request {
    Use use;
    uint64_t sizeBytes;
    /// Whether the size is a capacity, of which a call may touch little.
    bool isSparse = false;
  };
  /// An input whose size varies, or its tile.
  struct VaryingInput {
    bool admits(const io::TensorType &type) const;

    io::TensorType capacity;
    /// A bit for each axis that varies.
    uint64_t axes;
    uint64_t sizeBytes;
    /// How many tensors at a time may have a buffer of the capacity.
    size_t count;
  };

  /// What one instance needs of a pool, for as long as it can be called.
  class Reservation {
  public:
    /// The instance's globals take `globalBytes` until `globalsFreed`.
    Reservation(Ref<BufferPool> pool, uint64_t globalBytes,
                hal::TimePoint globalsFreed);
    Reservation(Reservation &&) = default;
    ~Reservation();

    /// Room for `count` idle sets of the buffers that one function's call uses.
    void addFunction(std::span<const Request> requests, size_t count);
    /// Lets `takeCapacity` serve an input that `addFunction` has made room for.
    void addInput(VaryingInput input);

  private:
    Ref<BufferPool> pool;
    uint64_t globalBytes, largestCallBytes = 0;
    std::vector<std::pair<Request, size_t>> entries;
    std::list<const VaryingInput *> inputs;
    /// The point at which the globals are freed. It is in a list so that
    /// handing it to the pool allocates nothing.
    std::list<hal::TimePoint> globalsFreed;
  };

  /// Memory pressure. Under `High`, no buffer is larger than was asked for, and
  /// idle buffers are freed if there is no other room.
  enum class Pressure : uint8_t { Low, High };

  explicit BufferPool(Ref<hal::Device> device);
  ~BufferPool();

  /// An idle buffer, or else a new one. Its contents are undefined.
  Result<Ref<hal::Buffer>> take(Request request, Pressure pressure) {
    return lend(request, pressure, nullptr);
  }

  /// For a tensor of `type`: a buffer as large as any varying input that it may
  /// be passed to. Null if there is no such input, or no memory to spare.
  Ref<hal::Buffer> takeCapacity(const io::TensorType &type);

  /// Fails if that many bytes would not fit even after all calls had ended and
  /// all tensors had been released.
  Status checkCouldFit(uint64_t sizeBytes);

  /// Tells the pool that lent `buffer`, if one did, that it may come back at
  /// `point`, which must not fail. This is for a buffer that a call on another
  /// set of devices holds.
  static void expectBack(const Ref<hal::Buffer> &buffer,
                         const hal::TimePoint &point);
  /// A point, not yet reached, at which a call on other devices or a released
  /// instance gives memory back.
  std::optional<hal::TimePoint> findExpectedReturn();

private:
  struct Bin {
    /// How many buffers of each size are reserved, and how many in all.
    std::map<uint64_t, size_t> reserved;
    size_t capacity = 0;
    /// The idle buffers, by rising capacity. The vector has room for
    /// `capacity`, so giving a buffer back cannot fail.
    std::vector<Ref<hal::Buffer>> idle;
  };

  /// The deleter of a buffer that is lent.
  struct Loan {
    Ref<BufferPool> pool;
    uint64_t bin;
    Ref<hal::Buffer> buffer;
    /// Set by `takeCapacity`, which counts an input's loans by its owners.
    Ref<const VaryingInput> input;
    void operator()(hal::Buffer *) {
      input = nullptr;
      pool->giveBack(bin, std::move(buffer));
    }
  };

  Result<Ref<hal::Buffer>> lend(Request request, Pressure pressure,
                                Ref<const VaryingInput> input);
  /// The caller must hold the mutex.
  bool isAmple() const;
  Ref<hal::Buffer> takeIdle(uint64_t key, Request request, Pressure pressure);
  Result<Ref<hal::Buffer>> allocate(uint64_t sizeBytes, Pressure pressure);
  /// Frees all idle buffers, and returns whether there were any.
  bool freeIdle();
  void giveBack(uint64_t key, Ref<hal::Buffer> buffer);
  void forgetPastReturns();

  const Ref<hal::Device> device;
  std::mutex mutex;
  std::map<uint64_t, Bin> bins;
  /// Sums over the reservations.
  uint64_t globalBytes = 0, callBytes = 0;
  std::list<hal::TimePoint> returns;
  std::list<Ref<const VaryingInput>> varyingInputs;
  /// Lets `takeCapacity` skip the mutex.
  std::atomic<bool> hasVaryingInputs = false;
};

} // namespace weir::vm
