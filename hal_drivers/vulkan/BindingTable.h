//===- BindingTable.h - The addresses that a recording's kernels read -----===//
// The addresses change from run to run, while the recording does not. Each run
// starts by copying its own from staging memory to the one table on the device,
// so any number of runs may be queued.

#pragma once

#include "hal_drivers/vulkan/Heap.h"

namespace weir::hal::vulkan {

/// Threading: one thread at a time. All uploads must go to one queue, of the
/// kernels' family.
class BindingTable {
public:
  static Result<BindingTable> create(Context &context, Heap &deviceHeap,
                                     Heap &uploadHeap, size_t entryCount);

  VkDeviceAddress deviceAddress() const { return onDevice.deviceAddress(); }
  const Allocation &memory() const { return onDevice; }

  /// Commands that fill the table with `entries`, between two barriers, for the
  /// submission that will signal `value`. The queue has reached `finished`.
  /// Records only when more different tables are in flight than ever before.
  Result<VkCommandBuffer> getUpload(std::vector<uint64_t> entries,
                                    uint64_t value, uint64_t finished);

private:
  struct Upload {
    Allocation staged;
    VkCommandBuffer commands = nullptr;
    /// What `staged` holds, which may be slow to read.
    std::vector<uint64_t> entries;
    uint64_t lastUse = 0;
  };

  BindingTable(Context &context, Heap &uploadHeap, uint64_t sizeBytes)
      : context(&context), uploadHeap(&uploadHeap), sizeBytes(sizeBytes) {}

  Status addUpload();

  Context *context;
  Heap *uploadHeap;
  uint64_t sizeBytes;
  Allocation onDevice;
  std::vector<Upload> uploads;
  Owned<VkCommandPool> pool;
};

} // namespace weir::hal::vulkan
