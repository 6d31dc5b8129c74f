//===- InFlight.h - Submissions that a native queue is running ------------===//
// A submission is launched as soon as all that it waits for has been launched.
// Its own fence is then promised on its timeline, for later ones to wait for.
//
// What the driver cannot do in its queue is done around it, by the host:
// - A small copy to memory that the driver cannot reach goes to a staging
//   buffer, and is finished when the submission is settled. Until then nothing
//   is promised.
// - A small copy from host memory is first made to a staging buffer.
// - Another driver's fence is awaited by a thread, which then opens a gate.
//
// That thread calls no driver but to wait, and every gate waits only for work
// that was launched before it. So gates cannot deadlock, even if a driver runs
// all of its queues as one.

#pragma once

#include "runtime/base/Exit.h"
#include "runtime/hal/NativeQueue.h"
#include "runtime/hal/Submission.h"

#include <list>
#include <thread>

namespace weir::hal {

/// Starts one of the threads that run or settle submissions.
std::thread startQueueThread(const char *name, std::function<void()> body);
bool isQueueThread();

/// Hands submissions to a native queue, and settles their signals in order.
/// Threading: any thread may call `isIdle`, and one thread the other methods.
class InFlight {
public:
  /// `channel` is for transfers to other processes.
  InFlight(NativeQueue &queue, Device &device, uint32_t channel,
           std::atomic<uint64_t> &finishedSteps)
      : queue(queue), device(device), channel(channel),
        finishedSteps(finishedSteps) {}

  /// Whether all of the submission's steps can be launched ahead of time.
  bool accepts(const Submission &submission) const;
  /// Whether the native queue can wait for a point that is not yet settled.
  bool canAwait(const TimePoint &point) const;

  /// Launches an accepted submission, each of whose waits is settled or can be
  /// awaited, and takes it over. On error the submission stays with the caller,
  /// and nothing is launched or signalled.
  Status start(Submission &submission);
  /// Returns when the collective is done.
  Status run(const Collective &collective, const Bindings &bindings);
  /// Returns when all that was started has been settled.
  void drain();
  bool isIdle() const { return unsettled == 0; }
  /// Settles what is left, and ends the threads.
  void close();

private:
  enum class Route : uint8_t { Native, StagedIn, StagedOut, None };
  using Fences = std::vector<Ref<const Fence>>;

  struct Entry {
    ExitDelay delay;
    Submission submission;
    std::vector<TimePoint> waits;
    /// The outcome of the launch, and its end if anything was launched.
    Status status;
    Ref<const Fence> fence;
    /// Opened once `hostFences` are done, and the staged copies in are made.
    std::unique_ptr<Gate> gate;
    Fences hostFences;
    /// The entry's staged copies lie one after another, from `stagingOffset`.
    uint64_t stagingOffset = 0, stagingEnd = 0;
    bool copiesIn = false, copiesOut = false;
  };
  using Entries = std::list<Entry>;

  Route getRoute(const Step &step, const Bindings &bindings) const;
  /// Calls `visit` with each transfer of `route`, and its offset in `staging`.
  template <typename Visit>
  Status forEachStaged(const Entry &entry, Route route, Visit visit) const;

  Status prepare(Entry &entry);
  Status reserveStaging(Entry &entry);
  Status collectFences(const Entry &entry, Fences &fences) const;
  Status awaitFences(Entry &entry);
  void launch(Entry &entry) noexcept;
  Ref<const Fence> defer(Entry &entry) noexcept;
  void copyIn(Entry &entry) const;
  Status finish(const Entry &entry) noexcept;
  void openGates();
  void settle();

  NativeQueue &queue;
  Device &device;
  const uint32_t channel;
  std::atomic<uint64_t> &finishedSteps;

  /// The queue's latest fence, and the waits of the submissions since then that
  /// had no steps. A fence expires when its work has been settled.
  std::weak_ptr<const Fence> latest;
  std::vector<std::weak_ptr<const Fence>> deferred;
  /// A ring, of which the bytes from `stagingFreed` to `stagingTaken` are in
  /// use. Both only rise.
  Ref<Buffer> staging;
  uint64_t stagingTaken = 0;
  /// The timeline of the latest submission that used the ring.
  std::weak_ptr<Timeline> stagingUser;

  std::mutex mutex;
  std::condition_variable changed;
  /// Guarded by the mutex. An entry passes through `gated`, if it or an earlier
  /// one has a gate, and then through `running`.
  Entries gated, running;
  uint64_t stagingFreed = 0;
  bool isClosed = false;
  std::atomic<size_t> unsettled = 0, unfinishedCopies = 0;
  std::thread opener, settler;
};

} // namespace weir::hal
