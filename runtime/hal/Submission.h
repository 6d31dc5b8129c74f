//===- Submission.h - A unit of queued work -------------------------------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/hal/Timeline.h"

#include <variant>

namespace weir::hal {

/// A copy between slots, whose buffers may be on any devices.
struct Transfer {
  Range source;
  Range destination;
};

struct Collective;
class Quorum;

using Step =
    std::variant<Ref<const CommandBuffer>, Transfer, Ref<const Collective>>;

/// Waits, then steps one after another, then a signal.
/// Whatever a submission shares by reference must not change until the queue
/// has settled `signal`. By then the queue has released those references.
struct Submission {
  /// Read only during `Queue::submit`.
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
  /// Needed if any step is a collective.
  Ref<Quorum> quorum;

  std::span<const Step> allSteps() const {
    return steps ? *steps : std::span<const Step>();
  }
  /// Fails unless the steps suit `device` and the bindings.
  Status check(Device &device) const;
  /// Prefixes an error with its device and the submission's label.
  Status locate(const Status &status, const Device &device) const noexcept;

  /// Calls `run` with the index of each step, and returns the first failure,
  /// which may be `status`. After a failure only the collectives run, on
  /// whatever data there is, since the other ranks wait for them.
  Status runSteps(const Device &device, Status status,
                  const std::function<Status(uint32_t)> &run) const noexcept;
  /// For a device that may never do its part of the collectives.
  void abortCollectives(const Status &cause) const noexcept;
  /// Fails if one of the collectives may have been aborted.
  Status checkCollectives() const;
};

} // namespace weir::hal
