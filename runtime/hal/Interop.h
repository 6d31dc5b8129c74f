//===- Interop.h - GPU memory and streams that other libraries share ------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/hal/Timeline.h"

namespace weir::hal {

/// What DLPack needs of a CUDA device. A stream is a `CUstream` of the device's
/// GPU, and need last only until the method returns.
/// Threading: any thread may call any method. None waits for the device.
class Interop {
public:
  using Stream = intptr_t;

  /// What kernels assume of the address of a buffer.
  static constexpr uint64_t kAlignment = 16;

  enum class MemoryKind : uint8_t {
    Plain,
    /// From a memory pool or a virtual mapping, which peer access leaves out.
    Private,
    /// Migrates between the host and the GPUs.
    Managed,
  };

  virtual ~Interop() = default;

  /// Fails unless the first and the last byte are memory that this GPU can use.
  virtual Result<MemoryKind> classify(uint64_t address, uint64_t sizeBytes) = 0;
  /// As `Device::borrow`, for the GPU's memory at an aligned address.
  virtual Ref<Buffer> borrow(uint64_t address, uint64_t sizeBytes,
                             Ref<const void> lender) = 0;
  virtual uint64_t addressOf(const Buffer &buffer) const = 0;

  /// A stream that does no work, but only waits for the producers of arrays.
  virtual Result<Stream> importStream() = 0;
  /// A point, with a fence, at the end of all that `stream` has been given.
  virtual Result<TimePoint> mark(Stream stream) = 0;
  /// Has `stream` wait for `fence`. False if that is another driver's.
  virtual Result<bool> holdUp(Stream stream, const Fence &fence) = 0;
  /// Queues a copy of the first `sizeBytes`, and holds both buffers, which are
  /// this device's, until it has ended.
  virtual Status copy(Stream stream, const Ref<Buffer> &source,
                      const Ref<Buffer> &destination, uint64_t sizeBytes) = 0;
  /// Holds `buffer` until all streams of the GPU, whoever's they are, have done
  /// what they were given so far. Then reaches `freed`.
  virtual void retire(Ref<Buffer> buffer, TimePoint freed) noexcept = 0;
};

} // namespace weir::hal
