//===- Timeline.h - Progress and failure, as the host sees them -----------===//
// Timelines belong to the host rather than to a driver, so the same mechanism
// orders work between any two devices.

#pragma once

#include "runtime/base/Status.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace weir::hal {

class Fence;

inline constexpr auto kForever = std::chrono::nanoseconds::max();

/// A counter that starts at zero and only rises, until it fails. A value is
/// settled once it is reached, which is permanent, or once the timeline fails
/// before reaching it. Writes made before a signal are visible after a wait for
/// it.
/// Threading: any thread may call any method. Only `wait` blocks.
/// Ownership: hold a reference throughout each call. Callbacks that are left
/// when the timeline is destroyed are called with a `Cancelled` error.
class Timeline {
public:
  using Callback = std::function<void(const Status &)>;

  ~Timeline();

  /// Raises the counter to `value`, unless it is higher or has failed.
  void signal(uint64_t value);
  /// Fails every value not yet reached. The first cause is the one kept.
  void fail(const Status &cause);

  bool hasReached(uint64_t value) const { return counter.load() >= value; }
  /// The outcome of `value`, or nothing while it is not settled.
  std::optional<Status> poll(uint64_t value) const;
  /// The outcome of `value`, or a `Timeout` error, which changes nothing.
  Status wait(uint64_t value,
              std::chrono::nanoseconds timeout = kForever) const;
  /// Calls `callback` once, with the outcome of `value`: now if it is settled,
  /// or else on the thread that settles it. That may be a queue's thread, so
  /// the callback may submit work but must not wait for any. What the callback
  /// throws is dropped.
  void whenSettled(uint64_t value, Callback callback);

  /// Says that `value` will be signalled once `fence` is done, if all is well.
  /// A promise is only a hint, and is dropped if memory runs out.
  void promise(uint64_t value, Ref<const Fence> fence) noexcept;
  /// The first fence that was promised for `value` or more. Null if there is
  /// none, or if `value` is settled.
  Ref<const Fence> fenceFor(uint64_t value) const;
  /// Calls `callback` once `value` has a fence, which may be now or never.
  void whenPromised(uint64_t value, Callback callback);

private:
  struct Listener {
    uint64_t value;
    Callback callback;
  };

  void notify(std::unique_lock<std::mutex> &lock);

  std::atomic<uint64_t> counter = 0;
  /// `failure` is written once, before this is set.
  std::atomic<bool> failed = false;
  Status failure;
  mutable std::mutex mutex;
  mutable std::condition_variable changed;
  /// The callbacks of `whenSettled`, by falling value.
  std::vector<Listener> listeners;
  /// The fences of values that are not yet settled, by rising value.
  std::vector<std::pair<uint64_t, Ref<const Fence>>> promises;
  std::vector<Listener> promiseListeners;
};

/// A value of a timeline. A point with a null timeline counts as reached.
struct TimePoint {
  Ref<Timeline> timeline;
  uint64_t value = 0;

  std::optional<Status> poll() const {
    return timeline ? timeline->poll(value) : Status();
  }
  Status wait(std::chrono::nanoseconds timeout = kForever) const {
    return timeline ? timeline->wait(value, timeout) : Status();
  }
  /// Reaches the point, or fails its timeline.
  void settle(const Status &outcome) const;
};

} // namespace weir::hal
