//===- NcclRanks.h - This process's ranks of one NCCL communicator --------===//
// A kernel of NCCL whose peer has failed never ends by itself. So a watcher
// thread polls for failures while kernels are in flight, and aborts the ranks.
// The communicator is nonblocking, since only such a one is safe to abort, and
// since NCCL waits for the peers' hosts as it joins and as it first connects.

#pragma once

#include "hal_drivers/cuda/Context.h"
#include "hal_drivers/cuda/NcclApi.h"
#include "runtime/hal/Communicator.h"

#include <deque>
#include <list>

namespace weir::hal::cuda {

/// Threading: any thread may call any method, once `join` has returned.
class NcclRanks {
public:
  /// For a communicator whose ranks are all in this process.
  NcclRanks() = default;
  /// For one of which `otherProcess`, at least, has ranks too.
  NcclRanks(const Ref<Communicator> &communicator, uint32_t otherProcess)
      : communicator(communicator), otherProcess(otherProcess) {}

  Status add(uint32_t number, const Ref<const Context> &context);
  /// Blocks until all `count` ranks have joined, or something has failed.
  Status join(const ncclUniqueId &id, int count);

  /// Has `call` queue a kernel for one rank in `stream`, behind all earlier
  /// kernels of NCCL on that GPU. After an error the ranks are aborted.
  Status launch(uint32_t number, CUstream stream,
                const std::function<Status(ncclComm_t)> &call);
  /// Has the watcher abort the ranks. This does not wait for that, since an
  /// abort waits for the whole GPU, which may need the caller's next launch.
  void fail(const Status &cause);
  Status status() const;

  /// The body of the watcher, which ends with all ranks destroyed or aborted.
  void watch() noexcept;
  /// Has the watcher destroy the ranks, and says if it has ended in good time.
  bool close();

private:
  struct Rank {
    uint32_t number;
    Ref<const Context> context;
    /// The end of the rank's last kernel.
    Ref<Event> end;
    /// Held during each call with the handle.
    std::timed_mutex mutex;
    ncclComm_t handle = nullptr;
    /// If other processes have ranks: an event behind each kernel that is not
    /// known to have ended, oldest first, and the events that are free again.
    std::deque<Event> milestones, spareEvents;
    std::mutex milestoneMutex;
  };

  template <typename Body>
  Status forAllInGroup(Body body);
  /// Whether the rank's last call is still in progress. Needs the rank's mutex.
  Result<bool> checkProgress(const Rank &rank) const;
  /// Polls until the rank's last call is no longer in progress, or until
  /// `checkOthers` fails.
  template <typename Check>
  Status settle(Rank &rank, Check checkOthers);
  /// The thread that made the rank's last call must call this once it settles.
  Status complete(Rank &rank) const;
  /// These two need the rank's context to be current. The first follows a
  /// kernel, and the second tells the other processes if any such has ended.
  Status addMilestone(Rank &rank, CUstream stream) const;
  void reportMilestones(Rank &rank) const;
  Status launchInTurn(Rank &rank, CUstream stream,
                      const std::function<Status(ncclComm_t)> &call);
  /// Fails if another process has failed, or is found dead or stalled.
  Status checkProcesses() const;
  /// Says whether all kernels have ended.
  Result<bool> poll();
  /// Returns at the first failure, or at `close`.
  void pollWhileBusy();
  Status finalize();
  void abort();
  bool awaitEnd();

  const std::weak_ptr<Communicator> communicator;
  const uint32_t otherProcess = 0;
  std::list<Rank> ranks;
  bool hasJoined = false;

  mutable std::mutex mutex;
  std::condition_variable changed;
  // Guarded by the mutex.
  Status failure;
  /// Launches that have begun, that have returned, and whose kernels are known
  /// to have ended.
  uint64_t begun = 0, returned = 0, finished = 0;
  bool isClosed = false, hasEnded = false;
};

} // namespace weir::hal::cuda
