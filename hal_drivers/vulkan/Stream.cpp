#include "hal_drivers/vulkan/Stream.h"

#include <algorithm>

namespace weir::hal::vulkan {
namespace {

/// Against a watchdog: a byte over the bus takes as long as these operations.
constexpr double kOperationsPerByte = 64;

} // namespace

class Stream::TimelineFence final : public Fence {
public:
  TimelineFence(Ref<const Context> context, const DeviceQueue &queue)
      : context(std::move(context)), queue(queue) {}

  Status wait() const override {
    Status status = context->wait(queue, value);
    return failure.ok() ? status : failure;
  }
  std::string_view driver() const override { return "vulkan"; }

  Ref<const Context> context;
  const DeviceQueue &queue;
  uint64_t value = 0;
  /// Why the rest of the work was not submitted.
  Status failure;
};

/// Packs waits and command buffers into calls of `vkQueueSubmit`, each of which
/// signals the next value of the queue's timeline.
class Stream::Submitter {
public:
  Submitter(const Context &context, DeviceQueue &queue)
      : context(context), queue(queue) {}

  /// The value that will end what is added next.
  uint64_t value() const { return queue.submitted + 1; }

  void add(const Wait &wait);
  void add(VkCommandBuffer commands) {
    batches.back().commands.push_back(commands);
  }
  /// Call this before adding work. Flushes, if the work would not fit.
  Status makeRoom(double operations);
  Status flush();

private:
  /// Waits, and then commands.
  struct Batch {
    std::vector<VkSemaphore> semaphores;
    std::vector<uint64_t> values;
    std::vector<VkPipelineStageFlags> stages;
    std::vector<VkCommandBuffer> commands;
    VkTimelineSemaphoreSubmitInfo timelines;
  };

  const Context &context;
  DeviceQueue &queue;
  std::vector<Batch> batches = std::vector<Batch>(1);
  double operationCount = 0;
};

void Stream::Submitter::add(const Wait &wait) {
  if (!batches.back().commands.empty())
    batches.emplace_back();
  Batch &batch = batches.back();
  size_t index = std::ranges::find(batch.semaphores, wait.timeline) -
                 batch.semaphores.begin();
  if (index == batch.semaphores.size()) {
    batch.semaphores.push_back(wait.timeline);
    batch.values.push_back(0);
    batch.stages.push_back(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
  }
  batch.values[index] = std::max(batch.values[index], wait.value);
}

Status Stream::Submitter::makeRoom(double operations) {
  if (operationCount > 0 &&
      operationCount + operations > context.physical.operationsPerSubmission)
    WEIR_TRY(flush());
  operationCount += operations;
  return {};
}

Status Stream::Submitter::flush() {
  std::vector<VkSubmitInfo> infos;
  infos.reserve(batches.size());
  for (Batch &batch : batches) {
    uint32_t waitCount = batch.semaphores.size();
    batch.timelines = {.sType =
                           VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                       .waitSemaphoreValueCount = waitCount,
                       .pWaitSemaphoreValues = batch.values.data()};
    infos.push_back(
        {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
         .pNext = &batch.timelines,
         .waitSemaphoreCount = waitCount,
         .pWaitSemaphores = batch.semaphores.data(),
         .pWaitDstStageMask = batch.stages.data(),
         .commandBufferCount = static_cast<uint32_t>(batch.commands.size()),
         .pCommandBuffers = batch.commands.data()});
  }
  VkSemaphore timeline = queue.timeline.get();
  uint64_t signalled = value();
  infos.back().signalSemaphoreCount = 1;
  infos.back().pSignalSemaphores = &timeline;
  batches.back().timelines.signalSemaphoreValueCount = 1;
  batches.back().timelines.pSignalSemaphoreValues = &signalled;
  WEIR_TRY(check(context.api.vkQueueSubmit(queue.handle, infos.size(),
                                           infos.data(), nullptr),
                 "submit work"));
  queue.submitted = signalled;
  batches.clear();
  batches.emplace_back();
  operationCount = 0;
  return {};
}

bool Stream::canAwait(const Fence &fence) const {
  return fence.driver() == "vulkan" &&
         static_cast<const TimelineFence &>(fence).context.get() == &context;
}

Status Stream::await(const Fence &fence) {
  const auto &other = static_cast<const TimelineFence &>(fence);
  WEIR_TRY(other.failure);
  // On one queue, the barrier before the next step is enough.
  if (&other.queue == &queue)
    lastValue = std::max(lastValue, other.value);
  else if (other.value != 0)
    await(other.queue.timeline.get(), other.value);
  return {};
}

void Stream::await(VkSemaphore timeline, uint64_t value) {
  steps.emplace_back(Wait{timeline, value});
}

void Stream::start(Recording &recording, std::vector<uint64_t> table) {
  steps.emplace_back(Run{&recording, std::move(table)});
}

void Stream::copy(const Allocation &source, uint64_t sourceOffset,
                  const Allocation &destination, uint64_t destinationOffset,
                  uint64_t sizeBytes) {
  if (sizeBytes == 0)
    return;
  auto *list = steps.empty() ? nullptr : std::get_if<CopyList>(&steps.back());
  if (!list || (list->sizeBytes() + sizeBytes) * kOperationsPerByte >
                   context.physical.operationsPerSubmission)
    list = &std::get<CopyList>(steps.emplace_back(CopyList()));
  list->add(source, sourceOffset, destination, destinationOffset, sizeBytes);
}

Status Stream::submitSteps(std::span<Step> work) noexcept try {
  WEIR_ASSIGN(uint64_t finished, context.countFinished(queue));
  Submitter submitter(context, queue);
  for (Step &step : work) {
    if (const auto *wait = std::get_if<Wait>(&step)) {
      submitter.add(*wait);
    } else if (const auto *list = std::get_if<CopyList>(&step)) {
      WEIR_TRY(submitter.makeRoom(list->sizeBytes() * kOperationsPerByte));
      WEIR_ASSIGN(VkCommandBuffer commands,
                  copies.get(*list, submitter.value(), finished));
      submitter.add(commands);
    } else {
      auto &[recording, table] = std::get<Run>(step);
      WEIR_ASSIGN(VkCommandBuffer upload,
                  recording->table().getUpload(std::move(table),
                                               submitter.value(), finished));
      submitter.add(upload);
      for (const Recording::Part &part : recording->parts()) {
        WEIR_TRY(submitter.makeRoom(part.operationCount));
        submitter.add(part.commands);
      }
    }
  }
  return submitter.flush();
} catch (...) {
  return currentException();
}

Result<Ref<const Fence>> Stream::submit() {
  std::vector<Step> work = std::exchange(steps, {});
  auto fence =
      std::make_shared<TimelineFence>(context.shared_from_this(), queue);
  if (!work.empty()) {
    // The lock also keeps other runs from between a table and its kernels.
    std::scoped_lock lock(queue.mutex);
    uint64_t before = queue.submitted;
    fence->failure = submitSteps(work);
    if (queue.submitted == before)
      return fence->failure;
    lastValue = queue.submitted;
  }
  fence->value = lastValue;
  return fence;
}

} // namespace weir::hal::vulkan
