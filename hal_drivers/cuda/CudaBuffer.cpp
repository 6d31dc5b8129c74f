#include "hal_drivers/cuda/CudaBuffer.h"

namespace weir::hal::cuda {

Result<Allocation> MemoryPool::allocate(uint64_t sizeBytes) const {
  return context->with([&]() -> Result<Allocation> {
    CUdeviceptr address = 0;
    WEIR_TRY(WEIR_CU(MemAlloc, &address, sizeBytes));
    return Allocation(context, address);
  });
}

Result<Allocation> MemoryPool::take(uint64_t sizeBytes) {
  if (sizeBytes == 0) // CUDA refuses an empty allocation.
    return Allocation();
  std::unique_lock lock(mutex);
  if (auto found = idle.extract(sizeBytes)) {
    idleBytes -= sizeBytes;
    return std::move(found.mapped());
  }
  lock.unlock();
  Result<Allocation> fresh = allocate(sizeBytes);
  if (fresh.ok() || fresh.status().code() != ErrorCode::OutOfMemory)
    return fresh;
  lock.lock();
  idle.clear();
  idleBytes = 0;
  return allocate(sizeBytes);
}

void MemoryPool::giveBack(Allocation memory, uint64_t sizeBytes) noexcept try {
  std::scoped_lock lock(mutex);
  if (!memory || sizeBytes > maxIdleBytes - idleBytes)
    return;
  idle.emplace(sizeBytes, std::move(memory));
  idleBytes += sizeBytes;
} catch (...) { // NOLINT(bugprone-empty-catch): the memory is freed instead.
}

CudaBuffer::~CudaBuffer() {
  memory.pool.giveBack(std::move(allocation), capacityBytes());
}

Status CudaBuffer::write(uint64_t offset, std::span<const std::byte> source) {
  return memory.copies.upload(source, address() + offset);
}

Status CudaBuffer::read(uint64_t offset,
                        std::span<std::byte> destination) const {
  return memory.copies.download(address() + offset, destination);
}

std::optional<Status> CudaBuffer::sendTo(uint64_t offset, Buffer &destination,
                                         uint64_t destinationOffset,
                                         uint64_t sizeBytes) const {
  const CudaBuffer *to = from(destination);
  if (!to)
    return std::nullopt;
  return memory.copies.send(address() + offset, to->memory.copies,
                            to->address() + destinationOffset, sizeBytes);
}

} // namespace weir::hal::cuda
