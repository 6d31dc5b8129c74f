#include "runtime/hal/Join.h"

namespace weir::hal {
namespace {

struct Join {
  /// Notes that the point at `index` has been reached, or has `fence`.
  void start(size_t index, const Ref<const Fence> &fence);

  Ref<Timeline> result;
  std::atomic<size_t> unreached;

  std::mutex mutex;
  std::vector<bool> isStarted;
  size_t unstarted;
  std::vector<Ref<const Fence>> fences;
};

void Join::start(size_t index, const Ref<const Fence> &fence) {
  std::unique_lock lock(mutex);
  if (isStarted[index])
    return;
  isStarted[index] = true;
  for (const Ref<const Fence> &part : getParts(fence))
    fences.push_back(part);
  if (--unstarted > 0 || fences.empty())
    return;
  lock.unlock();
  auto joined = std::make_shared<JoinedFence>();
  joined->parts = std::move(fences);
  result->promise(1, joined->parts.size() > 1 ? joined : joined->parts[0]);
}

} // namespace

Status JoinedFence::wait() const {
  for (const Ref<const Fence> &part : parts)
    WEIR_TRY(part->wait());
  return {};
}

std::span<const Ref<const Fence>> getParts(const Ref<const Fence> &fence) {
  if (fence && fence->driver().empty())
    return static_cast<const JoinedFence &>(*fence).parts;
  return {&fence, fence ? size_t{1} : 0};
}

void join(std::span<const TimePoint> points, Ref<Timeline> result) {
  if (points.empty())
    return result->signal(1);
  auto join = std::make_shared<Join>();
  join->result = std::move(result);
  join->unreached = join->unstarted = points.size();
  join->isStarted.resize(points.size());
  for (size_t index = 0; index < points.size(); ++index) {
    // A timeline is alive while it calls back, and must not own itself.
    Timeline *timeline = points[index].timeline.get();
    uint64_t value = points[index].value;
    timeline->whenSettled(value, [join, index](const Status &outcome) {
      if (!outcome.ok())
        join->result->fail(outcome);
      else if (--join->unreached == 0)
        join->result->signal(1);
      else
        join->start(index, nullptr);
    });
    timeline->whenPromised(value, [=](const Status &) {
      if (Ref<const Fence> fence = timeline->fenceFor(value))
        join->start(index, fence);
    });
  }
}

Result<Ref<const Fence>> waitForFence(const TimePoint &point,
                                      std::chrono::nanoseconds timeout) {
  if (!point.poll() && !point.timeline->fenceFor(point.value)) {
    auto woken = std::make_shared<Timeline>();
    auto wake = [woken](const Status &) { woken->signal(1); };
    point.timeline->whenSettled(point.value, wake);
    point.timeline->whenPromised(point.value, wake);
    WEIR_TRY(woken->wait(1, timeout));
  }
  if (point.timeline)
    if (Ref<const Fence> fence = point.timeline->fenceFor(point.value))
      return fence;
  WEIR_TRY(point.wait());
  return nullptr;
}

} // namespace weir::hal
