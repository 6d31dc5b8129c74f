#include "hal_drivers/vulkan/BindingTable.h"

#include <algorithm>

namespace weir::hal::vulkan {

Result<BindingTable> BindingTable::create(Context &context, Heap &deviceHeap,
                                          Heap &uploadHeap, size_t entryCount) {
  BindingTable self(context, uploadHeap,
                    std::max<size_t>(entryCount, 1) * sizeof(uint64_t));
  WEIR_ASSIGN(self.onDevice, deviceHeap.allocate(self.sizeBytes));
  WEIR_ASSIGN(self.pool, context.createCommandPool(context.computeQueue(), 0));
  WEIR_TRY(self.addUpload());
  return self;
}

Status BindingTable::addUpload() {
  WEIR_ASSIGN(Allocation staged, uploadHeap->allocate(sizeBytes));
  WEIR_ASSIGN(VkCommandBuffer commands, context->allocateCommands(pool.get()));
  Context::Copy copy{staged.buffer(),
                     onDevice.buffer(),
                     {staged.offset(), onDevice.offset(), sizeBytes}};
  WEIR_TRY(context->recordCopies(commands, {&copy, 1}));
  uploads.push_back({std::move(staged), commands});
  return {};
}

Result<VkCommandBuffer> BindingTable::getUpload(std::vector<uint64_t> entries,
                                                uint64_t value,
                                                uint64_t finished) {
  // The steps of a loop repeat a few tables, however far the host runs ahead.
  auto upload = std::ranges::find(uploads, entries, &Upload::entries);
  if (upload == uploads.end()) {
    upload = std::ranges::min_element(uploads, {}, &Upload::lastUse);
    if (upload->lastUse > finished) {
      WEIR_TRY(addUpload());
      upload = uploads.end() - 1;
    }
    upload->entries.clear(); // In case the flush fails.
    std::ranges::copy(
        entries, reinterpret_cast<uint64_t *>(upload->staged.hostAddress()));
    WEIR_TRY(upload->staged.flush(sizeBytes));
    upload->entries = std::move(entries);
  }
  upload->lastUse = value;
  return upload->commands;
}

} // namespace weir::hal::vulkan
