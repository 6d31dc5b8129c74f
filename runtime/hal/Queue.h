//===- Queue.h - Runs submissions in order, above the drivers -------------===//
// Work reaches a driver only when all that it waits for has finished, so no
// driver waits for another, and any mix of devices works alike. The exception
// is a wait that a driver's `NativeQueue` offers to do itself.

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/hal/Timeline.h"

#include <thread>
#include <variant>

namespace weir::hal {

/// A copy between slots, whose buffers may be on any devices.
struct Transfer {
  Range source;
  Range destination;
};

struct Collective;

using Step =
    std::variant<Ref<const CommandBuffer>, Transfer, Ref<const Collective>>;

/// A unit of queued work: waits, then steps one after another, then a signal.
/// Whatever a submission shares by reference must not change until the queue
/// has settled `signal`. By then the queue has released those references.
struct Submission {
  /// Read only during `submit`.
  std::span<const TimePoint> waits;
  /// `steps` and `bindings` may be null if there are no steps.
  Ref<const std::vector<Step>> steps;
  Ref<const Bindings> bindings;
  /// Only one queue should signal a timeline, and with rising values.
  TimePoint signal;
  /// If given, receives a timing for each dispatch, copy and transfer.
  Ref<std::vector<Timing>> timings;
  /// The submission's name in errors, such as `partition 3 of 'main'`. Kept by
  /// `steps`.
  std::string_view label;
};

/// Prefixes a step's error with its device and the submission's label.
Status locateFailure(const Status &status, const Device &device,
                     const Submission &submission);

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
  /// Create one queue for each device, and share it among the device's users.
  /// With several processes, `id` is the device's number among all of theirs.
  static Result<Ref<Queue>> create(Ref<Device> device, uint32_t id = 0);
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
  std::thread thread;
};

} // namespace weir::hal
