//===- StagingBuffer.h - Pinned host memory, as a buffer ------------------===//

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "runtime/hal/Device.h"

#include <cstring>

namespace weir::hal::cuda {

/// The streams of every GPU can copy to and from the buffer.
class StagingBuffer final : public Buffer {
public:
  StagingBuffer(PinnedMemory memory, uint64_t sizeBytes)
      : Buffer(sizeBytes, static_cast<std::byte *>(memory.get())),
        memory(std::move(memory)) {}

  static bool isOne(const Buffer &buffer) {
    return buffer.hostAddress() && buffer.device().isOf("cuda");
  }

private:
  Status write(uint64_t offset, std::span<const std::byte> source) override {
    std::memcpy(hostAddress() + offset, source.data(), source.size());
    return {};
  }
  Status read(uint64_t offset,
              std::span<std::byte> destination) const override {
    std::memcpy(destination.data(), hostAddress() + offset, destination.size());
    return {};
  }

  PinnedMemory memory;
};

} // namespace weir::hal::cuda
