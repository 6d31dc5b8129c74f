//===- InFlight.h - Submissions that a native queue is running ------------===//

#pragma once

#include "runtime/base/Exit.h"
#include "runtime/hal/NativeQueue.h"
#include "runtime/hal/Queue.h"

#include <deque>

namespace weir::hal {

/// Hands submissions to a native queue, and settles their signals in order.
/// Threading: one thread calls `serve`, and one other `start` and `drain`.
class InFlight {
public:
  InFlight(NativeQueue &queue, const Device &device,
           std::atomic<uint64_t> &finishedSteps)
      : queue(queue), device(device), finishedSteps(finishedSteps) {}

  /// Whether the native queue can run all of the submission's steps.
  bool accepts(const Submission &submission) const;
  /// Whether the native queue can wait for a point that is not yet settled.
  bool canAwait(const TimePoint &point) const;

  /// Starts an accepted submission, each of whose waits is settled or can be
  /// awaited, and takes it over. On error the submission stays with the caller,
  /// nothing is signalled, and nothing is left in flight.
  Status start(Submission &submission);
  /// Returns when all that was started has been settled.
  void drain();
  bool isIdle() const { return unsettled == 0; }

  /// Settles submissions as they end, until `close`.
  void serve();
  void close();

private:
  struct Entry {
    ExitDelay delay;
    Ref<const Fence> fence;
    std::vector<TimePoint> waits;
    Submission submission;
  };

  Status issue(const Submission &submission) noexcept;
  Status finish(const Entry &entry) noexcept;

  NativeQueue &queue;
  const Device &device;
  std::atomic<uint64_t> &finishedSteps;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Entry> entries;
  std::atomic<size_t> unsettled = 0;
  bool isClosed = false;
};

} // namespace weir::hal
