//===- Recording.h - Launches and barriers, as Vulkan command buffers -----===//

#pragma once

#include "hal_drivers/vulkan/Heap.h"
#include "hal_drivers/vulkan/Pipelines.h"

namespace weir::hal::vulkan {

/// A dispatch or a copy that has something to do.
struct Launch {
  const Pipeline *pipeline;
  std::array<uint32_t, 3> grid;
  /// Where the launch's bindings start in the table, in entries.
  size_t firstEntry;
  /// The launch's index among the commands.
  uint32_t command;
  bool followsBarrier;
};

/// The device addresses of all launches' bindings, which change from run to run
/// while the recording does not.
struct BindingTable {
  uint64_t sizeBytes = 0;
  /// The table that kernels read.
  Allocation onDevice;
  /// The copy that the host writes, unless it can write `onDevice` directly.
  std::optional<Allocation> staged;
};

/// Threading: one thread at a time.
class Recording {
public:
  /// A timed recording runs one launch at a time, between timestamps.
  static Result<Recording> create(Context &context, VkPipelineLayout layout,
                                  const BindingTable &table,
                                  std::span<const Launch> launches,
                                  bool isTimed);

  /// Returns when the work is done.
  Status run(Submitter &submitter) const;
  /// After a timed run that lasted from `beginNs` to `endNs` on the host,
  /// appends a timing for each launch.
  Status readTimings(std::span<const Launch> launches, int64_t beginNs,
                     int64_t endNs, std::vector<Timing> &timings) const;

private:
  Recording(Context &context, VkPipelineLayout layout)
      : context(&context), layout(layout) {}

  Status startPart();
  void recordTableCopy(const BindingTable &table);
  Status recordLaunch(const Launch &launch, VkDeviceAddress table);
  Status recordBox(const Launch &launch, VkDeviceAddress table,
                   std::array<uint32_t, 3> first, std::array<uint32_t, 3> box);
  void recordTimestamp(uint32_t index);
  uint32_t timestampBits() const;

  Context *context;
  VkPipelineLayout layout;
  Owned<VkQueryPool> timestamps;
  Owned<VkCommandPool> pool;
  /// Each part is one submission, short enough for a watchdog.
  std::vector<VkCommandBuffer> parts;
  /// The operations so far, and the bound pipeline, of the part that is being
  /// recorded.
  double operationCount = 0;
  const Pipeline *bound = nullptr;
};

} // namespace weir::hal::vulkan
