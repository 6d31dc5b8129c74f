#include "runtime/hal/InFlight.h"

#include <algorithm>

namespace weir::hal {

bool InFlight::accepts(const Submission &submission) const {
  if (submission.timings || !submission.steps || submission.steps->empty())
    return false;
  const Bindings &bindings = *submission.bindings;
  return std::ranges::all_of(*submission.steps, [&](const Step &step) {
    if (const auto *copy = std::get_if<Transfer>(&step))
      return queue.canCopy(*bindings[copy->source.slot],
                           *bindings[copy->destination.slot]);
    return std::holds_alternative<Ref<const CommandBuffer>>(step);
  });
}

bool InFlight::canAwait(const TimePoint &point) const {
  Ref<const Fence> fence = point.timeline->fenceFor(point.value);
  return fence && queue.canAwait(*fence);
}

Status InFlight::issue(const Submission &submission) noexcept try {
  for (const TimePoint &wait : submission.waits) {
    // Without a fence the point has been settled, if only a moment ago.
    if (auto fence =
            wait.timeline ? wait.timeline->fenceFor(wait.value) : nullptr)
      WEIR_TRY(queue.await(*fence));
    else
      WEIR_TRY(wait.wait());
  }
  const Bindings &bindings = *submission.bindings;
  for (const Step &step : *submission.steps) {
    const auto *copy = std::get_if<Transfer>(&step);
    Status status =
        copy ? queue.copy(*bindings[copy->source.slot], copy->source.offset,
                          *bindings[copy->destination.slot],
                          copy->destination.offset, copy->source.size)
             : queue.start(*std::get<Ref<const CommandBuffer>>(step), bindings);
    WEIR_TRY(locateFailure(status, device, submission));
  }
  return {};
} catch (...) {
  return currentException();
}

Status InFlight::start(Submission &submission) try {
  Status status = issue(submission);
  Result<Ref<const Fence>> fence = queue.makeFence();
  if (!status.ok() || !fence.ok()) {
    // Steps that did start must let go of their buffers first.
    if (fence.ok())
      (void)(*fence)->wait();
    drain();
    return status.ok() ? locateFailure(fence.status(), device, submission)
                       : status;
  }
  if (submission.signal.timeline)
    submission.signal.timeline->promise(submission.signal.value, *fence);
  std::scoped_lock lock(mutex);
  entries.push_back({{},
                     *fence,
                     {submission.waits.begin(), submission.waits.end()},
                     std::move(submission)});
  ++unsettled;
  changed.notify_all();
  return {};
} catch (...) {
  return currentException();
}

Status InFlight::finish(const Entry &entry) noexcept try {
  Status own = entry.fence->wait();
  // If a wait has failed since the start, the steps have read invalid data.
  for (const TimePoint &wait : entry.waits)
    WEIR_TRY(wait.wait());
  WEIR_TRY(locateFailure(own, device, entry.submission));
  finishedSteps += entry.submission.steps->size();
  return {};
} catch (...) {
  return currentException();
}

void InFlight::serve() {
  std::unique_lock lock(mutex);
  while (true) {
    changed.wait(lock, [&] { return isClosed || !entries.empty(); });
    if (entries.empty())
      return;
    ExitDelay delay; // Outlasts `entry`, since callbacks may submit more.
    std::optional<Entry> entry = std::move(entries.front());
    entries.pop_front();
    lock.unlock();
    Status outcome = finish(*entry);
    TimePoint signal = std::move(entry->submission.signal);
    entry.reset();
    std::exchange(signal, {}).settle(outcome);
    lock.lock();
    --unsettled;
    changed.notify_all();
  }
}

void InFlight::drain() {
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return isIdle(); });
}

void InFlight::close() {
  std::scoped_lock lock(mutex);
  isClosed = true;
  changed.notify_all();
}

} // namespace weir::hal
