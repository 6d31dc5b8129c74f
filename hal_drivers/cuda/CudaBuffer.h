//===- CudaBuffer.h - Device memory, and the pool that it comes from ------===//

#pragma once

#include "hal_drivers/cuda/CopyStream.h"
#include "runtime/hal/Device.h"

namespace weir::hal::cuda {

using Allocation = Owned<CUdeviceptr, &Api::MemFree>;

/// Keeps freed memory, since `cuMemFree` waits for the whole GPU. Shapes are
/// static, so the same sizes come back, and only equal sizes are matched.
/// Threading: any thread may call any method.
class MemoryPool {
public:
  MemoryPool(Ref<const Context> context, uint64_t maxIdleBytes)
      : context(std::move(context)), maxIdleBytes(maxIdleBytes) {}

  /// Frees all idle memory before it gives up.
  Result<Allocation> take(uint64_t sizeBytes);
  void giveBack(Allocation memory, uint64_t sizeBytes) noexcept;

private:
  Result<Allocation> allocate(uint64_t sizeBytes) const;

  Ref<const Context> context;
  uint64_t maxIdleBytes;
  std::mutex mutex;
  std::multimap<uint64_t, Allocation> idle;
  uint64_t idleBytes = 0;
};

/// What a device's buffers share.
struct Memory {
  Ref<const Context> context;
  MemoryPool pool;
  CopyStream copies;
};

class CudaBuffer final : public Buffer {
public:
  CudaBuffer(Memory &memory, Allocation allocation, uint64_t sizeBytes)
      : Buffer(sizeBytes, nullptr), memory(memory),
        allocation(std::move(allocation)), start(this->allocation.get()) {}
  /// Memory that belongs to another library.
  CudaBuffer(Memory &memory, CUdeviceptr borrowed, uint64_t sizeBytes)
      : Buffer(sizeBytes, nullptr), memory(memory), start(borrowed) {}
  ~CudaBuffer() override;

  /// Null for a staging buffer, or one of another driver.
  static const CudaBuffer *from(const Buffer &buffer) {
    return !buffer.hostAddress() && buffer.device().isOf("cuda")
               ? static_cast<const CudaBuffer *>(&buffer)
               : nullptr;
  }

  CUdeviceptr address() const { return start; }
  const Context &context() const { return *memory.context; }

private:
  Status write(uint64_t offset, std::span<const std::byte> source) override;
  Status read(uint64_t offset, std::span<std::byte> destination) const override;
  std::optional<Status> sendTo(uint64_t offset, Buffer &destination,
                               uint64_t destinationOffset,
                               uint64_t sizeBytes) const override;

  Memory &memory;
  Allocation allocation;
  CUdeviceptr start;
};

} // namespace weir::hal::cuda
