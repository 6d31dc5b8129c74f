//===- Join.h - One point that stands for several -------------------------===//

#pragma once

#include "runtime/hal/NativeQueue.h"
#include "runtime/hal/Timeline.h"

namespace weir::hal {

/// Done when all its parts are. No part is itself joined.
struct JoinedFence final : Fence {
  Status wait() const override;
  std::string_view driver() const override { return {}; }

  std::vector<Ref<const Fence>> parts;
};

/// The drivers' fences that `fence`, which may be null, stands for.
std::span<const Ref<const Fence>> getParts(const Ref<const Fence> &fence);

/// Signals 1 on `result` when all of `points` are reached, or fails it with the
/// first of them that fails. Promises it as soon as each point has a fence or
/// is reached. All points must have timelines.
void join(std::span<const TimePoint> points, Ref<Timeline> result);

/// Waits until `point` has a fence, and returns that, or null if the point has
/// been reached. Fails as `TimePoint::wait` does.
Result<Ref<const Fence>> waitForFence(const TimePoint &point,
                                      std::chrono::nanoseconds timeout);

} // namespace weir::hal
