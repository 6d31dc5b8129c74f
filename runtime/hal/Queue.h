//===- Queue.h - Runs submissions in order, above the drivers -------------===//
// Work reaches a driver only when all that it waits for has finished, so no
// driver waits for another, and any mix of devices works alike. The exception
// is a driver with a `NativeQueue`, which `InFlight` gives work ahead of time.

#pragma once

#include "runtime/hal/Submission.h"

namespace weir::hal {

/// Runs submissions on one device, in the order in which they were submitted. A
/// submission that waits holds up those behind it, so there is no deadlock as
/// long as no submission waits for a later one, on any queue.
///
/// If a wait or a step fails, the remaining steps are skipped and the signal's
/// timeline fails with that cause. A submission whose signal has already
/// failed is skipped too, without waiting, which is how work is cancelled;
/// others go on. Failure is prompt, so when a point fails, work before it may
/// still be running elsewhere: drop its buffers rather than use them again.
///
/// Threading: any thread may call any method.
/// Ownership: work that is pending when the queue is destroyed still runs.
class Queue {
public:
  /// Create one queue of a kind for each device, and share it among the
  /// device's users. With several processes, `id` is the queue's number among
  /// all of theirs. The queue's threads start when they are first needed.
  static Result<Ref<Queue>> create(Ref<Device> device, uint32_t id = 0,
                                   QueueKind kind = QueueKind::Compute);
  ~Queue();

  Device &device() const;

  /// Never waits for other work. A tiny submission that can start at once runs
  /// on the calling thread, and so do the callbacks of its signal. On error,
  /// which is for bad steps or bindings, nothing is queued or signalled.
  Status submit(const Submission &submission);

  /// How many steps have finished, to tell slow work from stalled work.
  uint64_t progress() const;

private:
  class State;
  explicit Queue(Ref<State> state);

  Ref<State> state;
};

} // namespace weir::hal
