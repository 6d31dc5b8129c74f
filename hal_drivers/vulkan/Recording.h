//===- Recording.h - Launches and barriers, as Vulkan command buffers -----===//

#pragma once

#include "hal_drivers/vulkan/BindingTable.h"
#include "hal_drivers/vulkan/Pipelines.h"

namespace weir::hal::vulkan {

/// A dispatch or a copy that has something to do, or a guard.
struct Launch {
  const Pipeline *pipeline;
  std::array<uint32_t, 3> grid;
  /// Where the launch's bindings start in the table, in entries.
  size_t firstEntry;
  /// The launch's index among the commands.
  uint32_t command;
  bool followsBarrier;
  bool isGuard = false;
  /// Behind a guard: the entry at which the grids of the launch's boxes start.
  std::optional<size_t> firstGridEntry;
};

/// The part of a launch's grid that one dispatch covers.
struct Box {
  /// The entries of the table that a box's grid takes, behind a guard.
  static constexpr size_t kEntryCount = 2;

  std::array<uint32_t, 3> first, size;
};

std::vector<Box> cutIntoBoxes(const PhysicalDevice &device,
                              const Launch &launch);

/// Launches for one queue, on which their runs take turns.
/// Threading: one thread at a time.
class Recording {
public:
  /// A command buffer that is short enough for a watchdog.
  struct Part {
    VkCommandBuffer commands;
    double operationCount = 0;
  };

  /// A timed recording runs one launch at a time, between timestamps.
  static Result<Recording> create(Context &context, VkPipelineLayout layout,
                                  BindingTable table,
                                  std::span<const Launch> launches,
                                  bool isTimed);

  /// A run is an upload to the table, and then each part.
  BindingTable &table() { return bindingTable; }
  std::span<const Part> parts() const { return recorded; }

  /// After a timed run that lasted from `beginNs` to `endNs` on the host,
  /// appends a timing for each launch.
  Status readTimings(std::span<const Launch> launches, int64_t beginNs,
                     int64_t endNs, std::vector<Timing> &timings) const;

private:
  Recording(Context &context, VkPipelineLayout layout, BindingTable table)
      : context(&context), layout(layout), bindingTable(std::move(table)) {}

  /// The part that is being recorded.
  VkCommandBuffer current() const { return recorded.back().commands; }
  Status startPart();
  /// `box` is the one at `index` among the launch's.
  Status recordBox(const Launch &launch, const Box &box, size_t index);
  void recordTimestamp(uint32_t index);
  uint32_t timestampBits() const;

  Context *context;
  VkPipelineLayout layout;
  BindingTable bindingTable;
  Owned<VkQueryPool> timestamps;
  Owned<VkCommandPool> pool;
  std::vector<Part> recorded;
  /// The pipeline that is bound in the current part.
  const Pipeline *bound = nullptr;
};

} // namespace weir::hal::vulkan
