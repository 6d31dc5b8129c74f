#include "hal_drivers/cuda/NcclRanks.h"

#include "runtime/base/Exit.h"
#include "runtime/base/System.h"

#include <algorithm>
#include <thread>

#include <pthread.h>

namespace weir::hal::cuda {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How often the watcher polls, and a thread whose call is in progress.
constexpr auto kWatchPeriod = 5ms;
constexpr auto kSettlePeriod = 200us;
/// Recent NCCL makes every call on a thread of its own, which takes far less
/// than a sleep. So a call is first polled for this long without one.
constexpr auto kSettleSpinTime = 2ms;
/// A call that takes longer is waiting for room behind kernels that are stuck.
constexpr auto kLongestCall = 2s;
/// How long the watcher waits for other processes to finalize too.
constexpr auto kLongestFinalize = 10s;
/// How long other threads wait for the watcher to end. It may be waiting for
/// something that they do next.
constexpr auto kLongestWait = 5s;

/// Kernels of NCCL that run side by side can deadlock: each GPU may start
/// another of them first, and have no room for the other. So those of one GPU
/// take turns, whichever communicator or stream they are for.
struct Turn {
  std::mutex mutex;
  /// The last kernel's stream and end. The event lives as long as the kernel.
  CUstream stream = nullptr;
  std::weak_ptr<Event> end;
};

Turn &getTurn(CUdevice gpu) {
  // Never destroyed, since queues may launch while the process exits.
  static auto &turns = *new std::map<CUdevice, Turn>;
  static auto &mutex = *new std::mutex;
  std::scoped_lock lock(mutex);
  return turns[gpu];
}

} // namespace

Status NcclRanks::add(uint32_t number, const Ref<const Context> &context) {
  WEIR_ASSIGN(Event end, context->with([&] { return makeEvent(context); }));
  Rank &rank = ranks.emplace_back();
  rank.number = number;
  rank.context = context;
  rank.end = std::make_shared<Event>(std::move(end));
  return {};
}

/// One thread may drive several ranks only within a group.
template <typename Body>
Status NcclRanks::forAllInGroup(Body body) {
  // NCCL changes the current device, which this undoes.
  return ranks.front().context->with([&] {
    WEIR_TRY(WEIR_NCCL(GroupStart));
    Status status;
    for (Rank &rank : ranks)
      if (status.ok())
        status = rank.context->with([&] { return body(rank); });
    Status ended = WEIR_NCCL(GroupEnd);
    return status.ok() ? ended : status;
  });
}

Result<bool> NcclRanks::checkProgress(const Rank &rank) const {
  WEIR_TRY(status());
  ncclResult_t state = ncclSuccess;
  WEIR_TRY(WEIR_NCCL(CommGetAsyncError, rank.handle, &state));
  WEIR_TRY(checkNccl(state, "NCCL"));
  return state == ncclInProgress;
}

template <typename Check>
Status NcclRanks::settle(Rank &rank, Check checkOthers) {
  Status outcome;
  auto isOver = [&] {
    std::scoped_lock lock(rank.mutex);
    Result<bool> isBusy = checkProgress(rank);
    outcome = isBusy.status();
    return !isBusy.ok() || !*isBusy;
  };
  if (!spinUntil(isOver, kSettleSpinTime, /*holdFor=*/0ns))
    do {
      WEIR_TRY(checkOthers());
      std::this_thread::sleep_for(kSettlePeriod);
    } while (!isOver());
  return outcome;
}

/// Up to about 2.25, NCCL keeps a nonblocking call's job in the calling
/// thread's variables. Polling does not clear them, but any other use of the
/// communicator does. Until then that thread cannot safely use another
/// communicator, nor another thread this one.
Status NcclRanks::complete(Rank &rank) const {
  std::scoped_lock lock(rank.mutex);
  WEIR_TRY(status());
  int count = 0;
  // An error here is one that polling would have shown next.
  return checkNccl(nccl().CommCount(rank.handle, &count), "NCCL");
}

/// A whole call may be one submission, whose end is all that its queue counts
/// as progress. The rank's `end` will not do either: it moves with each launch.
Status NcclRanks::addMilestone(Rank &rank, CUstream stream) const {
  if (communicator.expired())
    return {};
  std::scoped_lock lock(rank.milestoneMutex);
  if (rank.spareEvents.empty()) {
    WEIR_ASSIGN(Event event, makeEvent(rank.context));
    rank.spareEvents.push_back(std::move(event));
  }
  WEIR_TRY(WEIR_CU(EventRecord, rank.spareEvents.back().get(), stream));
  rank.milestones.push_back(std::move(rank.spareEvents.back()));
  rank.spareEvents.pop_back();
  return {};
}

void NcclRanks::reportMilestones(Rank &rank) const {
  Ref<Communicator> others = communicator.lock();
  std::scoped_lock lock(rank.milestoneMutex);
  while (others && !rank.milestones.empty() &&
         api().EventQuery(rank.milestones.front().get()) == CUDA_SUCCESS) {
    rank.spareEvents.push_back(std::move(rank.milestones.front()));
    rank.milestones.pop_front();
    others->noteProgress();
  }
}

Status NcclRanks::checkProcesses() const {
  Ref<Communicator> others = communicator.lock();
  if (!others)
    return {};
  others->noteWaitingFor(otherProcess);
  return others->status();
}

Status NcclRanks::join(const ncclUniqueId &id, int count) {
  Status status = forAllInGroup([&](Rank &rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return WEIR_NCCL(CommInitRankConfig, &rank.handle, count, id,
                     static_cast<int>(rank.number), &config);
  });
  for (Rank &rank : ranks)
    if (status.ok())
      status = settle(rank, [&] { return checkProcesses(); });
  // This waits for the whole group's job, so all ranks have settled first.
  for (Rank &rank : ranks)
    if (status.ok())
      status = complete(rank);
  if (!status.ok())
    fail(status);
  hasJoined = status.ok();
  return status;
}

Status NcclRanks::launchInTurn(Rank &rank, CUstream stream,
                               const std::function<Status(ncclComm_t)> &call) {
  Turn &turn = getTurn(rank.context->device());
  std::scoped_lock inTurn(turn.mutex);
  if (Ref<Event> last = turn.end.lock(); last && turn.stream != stream)
    WEIR_TRY(WEIR_CU(StreamWaitEvent, stream, last->get(), 0));
  std::unique_lock lock(rank.mutex);
  WEIR_TRY(status());
  WEIR_TRY(call(rank.handle));
  lock.unlock();
  // The kernel is in the stream only once the call is no longer in progress,
  // and NCCL might yet put it there until the abort.
  Status outcome = settle(rank, [] { return Status(); });
  if (outcome.ok())
    outcome = complete(rank);
  if (outcome.ok()) {
    outcome = addMilestone(rank, stream);
  } else {
    fail(outcome);
    awaitEnd();
  }
  Status recorded = WEIR_CU(EventRecord, rank.end->get(), stream);
  if (recorded.ok()) {
    turn.stream = stream;
    turn.end = rank.end;
  }
  return outcome.ok() ? recorded : outcome;
}

Status NcclRanks::launch(uint32_t number, CUstream stream,
                         const std::function<Status(ncclComm_t)> &call) {
  Rank &rank = *std::ranges::find(ranks, number, &Rank::number);
  std::unique_lock lock(mutex);
  WEIR_TRY(failure);
  if (begun++ == finished)
    changed.notify_all();
  lock.unlock();
  Status outcome =
      rank.context->with([&] { return launchInTurn(rank, stream, call); });
  if (!outcome.ok())
    fail(outcome);
  lock.lock();
  ++returned;
  return failure;
}

void NcclRanks::fail(const Status &cause) {
  // The other processes' kernels would wait for these ranks.
  if (Ref<Communicator> others = communicator.lock())
    others->fail(cause);
  std::scoped_lock lock(mutex);
  if (failure.ok())
    failure = cause;
  changed.notify_all();
}

Status NcclRanks::status() const {
  std::scoped_lock lock(mutex);
  return failure;
}

Result<bool> NcclRanks::poll() {
  bool isIdle = true;
  for (Rank &rank : ranks) {
    if (std::unique_lock lock(rank.mutex, std::try_to_lock); lock)
      WEIR_TRY(checkProgress(rank).status());
    WEIR_TRY(rank.context->with([&] {
      CUresult result = api().EventQuery(rank.end->get());
      reportMilestones(rank);
      isIdle &= result == CUDA_SUCCESS;
      return result == CUDA_ERROR_NOT_READY
                 ? Status()
                 : check(result, "cuEventQuery")
                       .withContext(concat("GPU ", rank.context->device()));
    }));
  }
  return isIdle;
}

void NcclRanks::pollWhileBusy() {
  std::unique_lock lock(mutex);
  auto isOver = [&] { return isClosed || !failure.ok(); };
  while (true) {
    changed.wait(lock, [&] { return isOver() || begun != finished; });
    if (changed.wait_for(lock, kWatchPeriod, isOver))
      return;
    uint64_t launches = begun;
    bool areAllQueued = returned == begun;
    lock.unlock();
    ExitDelay delay;
    if (ExitDelay::isTooLate())
      return;
    Result<bool> haveEnded = poll();
    bool isIdle = haveEnded.ok() && *haveEnded && areAllQueued;
    if (Status status =
            haveEnded.ok() && !isIdle ? checkProcesses() : haveEnded.status();
        !status.ok())
      return fail(status);
    lock.lock();
    if (isIdle)
      finished = launches;
  }
}

Status NcclRanks::finalize() {
  auto checkOthers = [&, deadline = Clock::now() + kLongestFinalize] {
    // A process that has left the others in good order may still finalize.
    if (Ref<Communicator> others = communicator.lock())
      if (Status status = others->status();
          !status.ok() && status.code() != ErrorCode::Cancelled)
        return status;
    return Clock::now() < deadline ? Status()
                                   : Status(ErrorCode::Timeout, "timed out");
  };
  WEIR_TRY(checkOthers());
  WEIR_TRY(forAllInGroup(
      [](Rank &rank) { return WEIR_NCCL(CommFinalize, rank.handle); }));
  for (Rank &rank : ranks)
    WEIR_TRY(settle(rank, checkOthers));
  for (Rank &rank : ranks)
    (void)rank.context->with([&] {
      return WEIR_NCCL(CommDestroy, std::exchange(rank.handle, nullptr));
    });
  return {};
}

/// No call starts after a failure, so the handles can be left as they are.
void NcclRanks::abort() {
  auto abortOne = [](Rank &rank) {
    // Only the abort itself can end a call that is stuck.
    if (rank.mutex.try_lock_for(kLongestCall))
      rank.mutex.unlock();
    (void)rank.context->with([&] { return WEIR_NCCL(CommAbort, rank.handle); });
  };
  // A rank's abort waits for its kernels, which may wait for another rank's.
  std::vector<std::jthread> threads;
  for (Rank &rank : ranks)
    if (rank.handle)
      try {
        threads.emplace_back(abortOne, std::ref(rank));
      } catch (...) {
        abortOne(rank);
      }
}

void NcclRanks::watch() noexcept {
  ::pthread_setname_np(::pthread_self(), "weir-nccl");
  auto attempt = [&](auto work) {
    try {
      work();
    } catch (...) {
      fail(currentException());
    }
  };
  attempt([&] { pollWhileBusy(); });
  ExitDelay delay;
  if (!ExitDelay::isTooLate()) {
    if (status().ok() && hasJoined)
      attempt([&] { (void)finalize(); });
    attempt([&] { abort(); });
  }
  std::scoped_lock lock(mutex);
  hasEnded = true;
  changed.notify_all();
}

bool NcclRanks::awaitEnd() {
  std::unique_lock lock(mutex);
  return changed.wait_for(lock, kLongestWait, [&] { return hasEnded; });
}

bool NcclRanks::close() {
  {
    std::scoped_lock lock(mutex);
    isClosed = true;
  }
  changed.notify_all();
  return awaitEnd();
}

} // namespace weir::hal::cuda
