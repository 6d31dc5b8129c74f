//===- Scheduler.h - Puts the calls on a set of devices in one order ------===//
// A queue runs its submissions in order, so one that waited for a later one
// would wait for ever. Here a call submits nothing until every earlier call on
// these devices has submitted all that it will, and it waits only for earlier
// calls. The devices still overlap, since submitting runs far ahead of them.
//
// The scheduler has no thread. The oldest call is advanced by whichever thread
// started it, or ended the wait that it was suspended on.

#pragma once

#include "runtime/vm/Call.h"

#include <condition_variable>
#include <list>

namespace weir::vm {

/// Marks the time for which this thread runs a user's callback. A callback may
/// hold up a call, so `Scheduler::takeBuffer` does not wait for calls
/// meanwhile.
class CallbackScope {
public:
  CallbackScope();
  CallbackScope(const CallbackScope &) = delete;
  CallbackScope &operator=(const CallbackScope &) = delete;
  ~CallbackScope();

private:
  bool outer;
};

/// Threading: any thread may call any method.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
public:
  /// Enough frames for every stage of a pipeline to have its next call ready.
  explicit Scheduler(size_t deviceCount) : maxFrames(2 * deviceCount + 1) {}

  size_t maxFrameCount() const { return maxFrames; }

  /// Queues a call whose inputs have the right types, which give it `sizes`,
  /// and returns its outputs. Blocks while earlier calls hold all the frames,
  /// or the memory for one.
  Result<std::vector<std::unique_ptr<Tensor>>>
  start(Instance &instance, const Program &program,
        std::span<Tensor *const> inputs, std::span<const int64_t> sizes,
        Ref<Trace> trace);

  /// Allocates memory outside any call, on one of this scheduler's `devices`.
  /// Blocks while there is no room and calls are running, unless it could never
  /// fit.
  Result<Ref<hal::Buffer>> takeBuffer(const DeviceSet &devices, size_t device,
                                      BufferPool::Request request);

  /// From now on, `start` and `takeBuffer` give `Timeout` rather than wait for
  /// longer than this for anything.
  void limitWaits(std::chrono::nanoseconds timeout);

  /// `hal::Quorum::launched` of the latest quorum. Only the oldest call uses
  /// it.
  hal::TimePoint latestQuorum;

  /// A `Frame` calls `addFrame` as it is made, and `removeFrame` as it is
  /// destroyed.
  void addFrame() { ++frameCount; }
  void removeFrame();

private:
  Result<std::unique_lock<std::timed_mutex>> lockAdmission();
  /// The caller of the next three must hold `admission` (Admission.cpp).
  Status allocateFrame(Call &call, Instance &instance, const Program &program,
                       std::span<Tensor *const> inputs,
                       std::span<const int64_t> sizes);
  /// Repeats `attempt` while it is out of memory and some may still come back.
  /// The argument of `attempt` says whether frames are in flight.
  Status retryAsCallsEnd(const DeviceSet &devices,
                         const std::function<Status(bool)> &attempt);
  Status waitForFewerFramesThan(size_t limit);

  /// Only one thread at a time runs the next four: the thread that found
  /// `calls` empty, or the one that resumes the oldest call.
  void advance(Call *oldest);
  Call *removeOldest();
  void resumeAfter(const hal::TimePoint &point, Call &oldest);
  void resumeOnQueue(Call &oldest);

  const size_t maxFrames;
  /// Held while a call gets its frame or an upload waits for memory, so that
  /// `frameCount` can only fall meanwhile.
  std::timed_mutex admission;
  /// A wait that is endless in practice, without overflowing the clock.
  static constexpr std::chrono::nanoseconds kLongestWait =
      std::chrono::years(100);
  std::atomic<std::chrono::nanoseconds> waitLimit = kLongestWait;
  std::atomic<size_t> frameCount = 0;

  std::mutex mutex;
  std::condition_variable frameRemoved;
  /// The calls that have more to submit, oldest first. Guarded by `mutex`.
  std::list<Call> calls;
};

} // namespace weir::vm
