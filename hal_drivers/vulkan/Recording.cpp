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

Result<Recording> Recording::create(Context &context, VkPipelineLayout layout,
                                    const BindingTable &table,
                                    std::span<const Launch> launches,
                                    bool isTimed) {
  const Api &api = context.api;
  Recording self(context, layout);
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
    api.vkCmdResetQueryPool(self.parts.back(), self.timestamps.get(), 0, count);
  }
  if (table.staged)
    self.recordTableCopy(table);

  // What came before has been waited for, so the start needs no barrier.
  self.recordTimestamp(0);
  for (uint32_t i = 0; i < launches.size(); ++i) {
    if (i > 0 && (isTimed || launches[i].followsBarrier))
      context.recordBarrier(self.parts.back(), kKernelWrites, kKernelUses);
    WEIR_TRY(self.recordLaunch(launches[i], table.onDevice.deviceAddress()));
    self.recordTimestamp(i + 1);
  }
  if (!table.staged)
    context.recordBarrier(self.parts.back(), kKernelWrites,
                          {VK_PIPELINE_STAGE_HOST_BIT,
                           VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT});
  WEIR_TRY(context.end(self.parts.back()));
  return self;
}

/// Barriers reach across the submissions of a queue, so starting a new part
/// needs no barrier.
Status Recording::startPart() {
  if (!parts.empty())
    WEIR_TRY(context->end(parts.back()));
  WEIR_ASSIGN(VkCommandBuffer part, context->allocateCommands(pool.get()));
  parts.push_back(part);
  operationCount = 0;
  bound = nullptr;
  return context->begin(part);
}

void Recording::recordTableCopy(const BindingTable &table) {
  VkBufferCopy region{table.staged->offset(), table.onDevice.offset(),
                      table.sizeBytes};
  context->api.vkCmdCopyBuffer(parts.back(), table.staged->buffer(),
                               table.onDevice.buffer(), 1, &region);
  context->recordBarrier(
      parts.back(),
      {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_WRITE_BIT},
      {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT});
}

Status Recording::recordLaunch(const Launch &launch, VkDeviceAddress table) {
  const std::array<uint32_t, 3> &grid = launch.grid;
  std::array<uint32_t, 3> box = largestBox(context->physical, launch);
  for (uint32_t z = 0; z < grid[2]; z += box[2])
    for (uint32_t y = 0; y < grid[1]; y += box[1])
      for (uint32_t x = 0; x < grid[0]; x += box[0])
        WEIR_TRY(recordBox(launch, table, {x, y, z},
                           {std::min(box[0], grid[0] - x),
                            std::min(box[1], grid[1] - y),
                            std::min(box[2], grid[2] - z)}));
  return {};
}

Status Recording::recordBox(const Launch &launch, VkDeviceAddress table,
                            std::array<uint32_t, 3> first,
                            std::array<uint32_t, 3> box) {
  double operations =
      static_cast<double>(launch.pipeline->operationsPerWorkgroup) * box[0] *
      box[1] * box[2];
  if (operationCount > 0 &&
      operationCount + operations > context->physical.operationsPerSubmission)
    WEIR_TRY(startPart());
  operationCount += operations;

  const Api &api = context->api;
  if (std::exchange(bound, launch.pipeline) != launch.pipeline)
    api.vkCmdBindPipeline(parts.back(), VK_PIPELINE_BIND_POINT_COMPUTE,
                          bound->handle.get());
  schema::VulkanPushConstants constants{
      table + launch.firstEntry * sizeof(VkDeviceAddress), first};
  api.vkCmdPushConstants(parts.back(), layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof(constants), &constants);
  api.vkCmdDispatch(parts.back(), box[0], box[1], box[2]);
  return {};
}

void Recording::recordTimestamp(uint32_t index) {
  if (timestamps.get())
    context->api.vkCmdWriteTimestamp(parts.back(),
                                     VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                     timestamps.get(), index);
}

uint32_t Recording::timestampBits() const {
  return context->physical.families[context->computeQueue().family]
      .timestampValidBits;
}

Status Recording::run(Submitter &submitter) const {
  Status status;
  for (size_t i = 0; status.ok() && i < parts.size(); ++i) {
    status = submitter.await(i % Submitter::kSlotCount);
    if (status.ok())
      status = submitter.submit(i % Submitter::kSlotCount, parts[i]);
  }
  return submitter.finish(status);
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
