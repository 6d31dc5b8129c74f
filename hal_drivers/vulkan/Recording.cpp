#include "hal_drivers/vulkan/Recording.h"

#include "runtime/schema/VulkanKernel.h"

#include <algorithm>

namespace weir::hal::vulkan {
namespace {

constexpr Context::Access kKernelWrites{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                        VK_ACCESS_SHADER_WRITE_BIT};
constexpr Context::Access kKernelUses{VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                      VK_ACCESS_SHADER_READ_BIT |
                                          VK_ACCESS_SHADER_WRITE_BIT};

constexpr Context::Access kGuardedUses{
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT,
    VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT |
        VK_ACCESS_INDIRECT_COMMAND_READ_BIT};

/// A GPU runs about this many workgroups at once, so a smaller box would end no
/// sooner.
constexpr uint64_t kMinWorkgroupsPerBox = 64;

/// The largest part of the launch's grid that one dispatch may cover.
std::array<uint32_t, 3> largestBox(const PhysicalDevice &device,
                                   const Launch &launch) {
  uint64_t room = std::max(
      kMinWorkgroupsPerBox,
      device.operationsPerSubmission /
          std::max<uint64_t>(launch.pipeline->operationsPerWorkgroup, 1));
  std::array<uint32_t, 3> box{};
  for (size_t axis = 0; axis < box.size(); ++axis) {
    box[axis] = std::min<uint64_t>(
        {launch.grid[axis],
         device.properties.limits.maxComputeWorkGroupCount[axis], room});
    room /= box[axis];
  }
  return box;
}

} // namespace

std::vector<Box> cutIntoBoxes(const PhysicalDevice &device,
                              const Launch &launch) {
  const std::array<uint32_t, 3> &grid = launch.grid;
  std::array<uint32_t, 3> size = largestBox(device, launch);
  std::vector<Box> boxes;
  for (uint32_t z = 0; z < grid[2]; z += size[2])
    for (uint32_t y = 0; y < grid[1]; y += size[1])
      for (uint32_t x = 0; x < grid[0]; x += size[0])
        boxes.push_back(
            {{x, y, z},
             {std::min(size[0], grid[0] - x), std::min(size[1], grid[1] - y),
              std::min(size[2], grid[2] - z)}});
  return boxes;
}

Result<Recording> Recording::create(Context &context, VkPipelineLayout layout,
                                    BindingTable table,
                                    std::span<const Launch> launches,
                                    bool isTimed) {
  const Api &api = context.api;
  Recording self(context, layout, std::move(table));
  WEIR_ASSIGN(self.pool, context.createCommandPool(context.computeQueue(), 0));
  WEIR_TRY(self.startPart());
  if (isTimed && self.timestampBits() != 0) {
    uint32_t count = launches.size() + 1;
    WEIR_ASSIGN(
        self.timestamps,
        context.create(api.vkCreateQueryPool, api.vkDestroyQueryPool,
                       {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                        .queryCount = count},
                       "make timestamps"));
    api.vkCmdResetQueryPool(self.current(), self.timestamps.get(), 0, count);
  }

  // The table's upload has the barrier after what came before.
  self.recordTimestamp(0);
  for (uint32_t i = 0; i < launches.size(); ++i) {
    if (i > 0 && launches[i - 1].isGuard)
      context.recordBarrier(self.current(), kKernelWrites, kGuardedUses);
    else if (i > 0 && (isTimed || launches[i].followsBarrier))
      context.recordBarrier(self.current(), kKernelWrites, kKernelUses);
    size_t index = 0;
    for (const Box &box : cutIntoBoxes(context.physical, launches[i]))
      WEIR_TRY(self.recordBox(launches[i], box, index++));
    self.recordTimestamp(i + 1);
  }
  context.recordBarrier(self.current(), kKernelWrites,
                        {VK_PIPELINE_STAGE_HOST_BIT,
                         VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT});
  WEIR_TRY(context.end(self.current()));
  return self;
}

/// Barriers reach across the submissions of a queue, so starting a new part
/// needs no barrier.
Status Recording::startPart() {
  if (!recorded.empty())
    WEIR_TRY(context->end(current()));
  WEIR_ASSIGN(VkCommandBuffer part, context->allocateCommands(pool.get()));
  recorded.push_back({part});
  bound = nullptr;
  return context->begin(part);
}

Status Recording::recordBox(const Launch &launch, const Box &box,
                            size_t index) {
  auto [x, y, z] = box.size;
  double operations =
      static_cast<double>(launch.pipeline->operationsPerWorkgroup) * x * y * z;
  if (double before = recorded.back().operationCount;
      before > 0 &&
      before + operations > context->physical.operationsPerSubmission)
    WEIR_TRY(startPart());
  recorded.back().operationCount += operations;

  const Api &api = context->api;
  if (std::exchange(bound, launch.pipeline) != launch.pipeline)
    api.vkCmdBindPipeline(current(), VK_PIPELINE_BIND_POINT_COMPUTE,
                          bound->handle.get());
  schema::VulkanPushConstants constants{
      bindingTable.deviceAddress() + launch.firstEntry * sizeof(uint64_t),
      box.first};
  api.vkCmdPushConstants(current(), layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof(constants), &constants);
  if (launch.firstGridEntry) {
    size_t entry = *launch.firstGridEntry + index * Box::kEntryCount;
    const Allocation &memory = bindingTable.memory();
    api.vkCmdDispatchIndirect(current(), memory.buffer(),
                              memory.offset() + entry * sizeof(uint64_t));
  } else {
    api.vkCmdDispatch(current(), x, y, z);
  }
  return {};
}

void Recording::recordTimestamp(uint32_t index) {
  if (timestamps.get())
    context->api.vkCmdWriteTimestamp(current(),
                                     VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                     timestamps.get(), index);
}

uint32_t Recording::timestampBits() const {
  return context->physical.families[context->computeQueue().family]
      .timestampValidBits;
}

Status Recording::readTimings(std::span<const Launch> launches, int64_t beginNs,
                              int64_t endNs,
                              std::vector<Timing> &timings) const {
  if (!timestamps.get())
    return makeError(ErrorCode::Unsupported,
                     "cannot trace: the device has no timestamps");
  std::vector<uint64_t> ticks(launches.size() + 1);
  WEIR_TRY(
      check(context->api.vkGetQueryPoolResults(
                context->device, timestamps.get(), 0, ticks.size(),
                std::span(ticks).size_bytes(), ticks.data(), sizeof(uint64_t),
                VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
            "read timestamps"));
  // The device's clock has no known origin, so its last tick is put at the end.
  double tickNs = context->physical.properties.limits.timestampPeriod;
  auto timeOf = [&](size_t index) {
    uint64_t before =
        (ticks.back() - ticks[index]) & UINT64_MAX >> (64 - timestampBits());
    return endNs - static_cast<int64_t>(
                       std::min<double>(before * tickNs, endNs - beginNs));
  };
  for (size_t i = 0; i < launches.size(); ++i)
    timings.push_back({.command = launches[i].command,
                       .beginNs = timeOf(i),
                       .endNs = timeOf(i + 1)});
  return {};
}

} // namespace weir::hal::vulkan
