#include "runtime/hal/InFlight.h"

#include "runtime/hal/Clique.h"
#include "runtime/hal/Join.h"
#include "runtime/hal/Remote.h"

#include <algorithm>
#include <cstring>

#include <pthread.h>

namespace weir::hal {
namespace {

/// The most that one submission may stage. A larger copy takes so long that a
/// visit to the host adds little.
constexpr uint64_t kMaxStagedBytes = uint64_t{4} << 20U;
constexpr uint64_t kRingBytes = 2 * kMaxStagedBytes;

thread_local bool runsSubmissions = false;

uint64_t getStagedBytes(const Step &step) {
  constexpr uint64_t kAlignment = 64;
  return (std::get<Transfer>(step).source.size + kAlignment - 1) / kAlignment *
         kAlignment;
}

void addParts(const Ref<const Fence> &fence,
              std::vector<Ref<const Fence>> &fences) {
  for (const Ref<const Fence> &part : getParts(fence))
    if (std::ranges::find(fences, part) == fences.end())
      fences.push_back(part);
}

} // namespace

std::thread startQueueThread(const char *name, std::function<void()> body) {
  return std::thread([name, body = std::move(body)] {
    runsSubmissions = true;
    ::pthread_setname_np(::pthread_self(), name);
    body();
  });
}

bool isQueueThread() { return runsSubmissions; }

InFlight::Route InFlight::getRoute(const Step &step,
                                   const Bindings &bindings) const {
  if (std::holds_alternative<Ref<const CommandBuffer>>(step))
    return queue.canDispatch() ? Route::Native : Route::None;
  const auto *copy = std::get_if<Transfer>(&step);
  if (!copy)
    return Route::Native;
  const Buffer &from = *bindings[copy->source.slot],
               &to = *bindings[copy->destination.slot];
  if (queue.canCopy(from, to))
    return Route::Native;
  if (&from.device() == &device)
    return Route::StagedOut;
  return &to.device() == &device && from.hostAddress() ? Route::StagedIn
                                                       : Route::None;
}

template <typename Visit>
Status InFlight::forEachStaged(const Entry &entry, Route route,
                               Visit visit) const {
  uint64_t offset = entry.stagingOffset;
  for (const Step &step : entry.submission.allSteps()) {
    Route found = getRoute(step, *entry.submission.bindings);
    if (found == route)
      WEIR_TRY(visit(std::get<Transfer>(step), offset));
    if (found != Route::Native)
      offset += getStagedBytes(step);
  }
  return {};
}

bool InFlight::accepts(const Submission &submission) const {
  uint64_t stagedBytes = 0;
  bool copiesOut = false;
  for (const Step &step : submission.allSteps()) {
    Route route = getRoute(step, *submission.bindings);
    // A copy in is made first, so it would miss what a copy out writes.
    if (route == Route::None || (route == Route::StagedIn && copiesOut))
      return false;
    copiesOut |= route == Route::StagedOut;
    if (route != Route::Native)
      stagedBytes += getStagedBytes(step);
  }
  return !submission.timings && stagedBytes <= kMaxStagedBytes;
}

bool InFlight::canAwait(const TimePoint &point) const {
  Ref<const Fence> fence = point.timeline->fenceFor(point.value);
  return fence && (queue.hasGates() ||
                   std::ranges::all_of(getParts(fence), [&](const auto &part) {
                     return queue.canAwait(*part);
                   }));
}

Status InFlight::reserveStaging(Entry &entry) {
  uint64_t size = 0;
  for (const Step &step : entry.submission.allSteps()) {
    Route route = getRoute(step, *entry.submission.bindings);
    entry.copiesIn |= route == Route::StagedIn;
    entry.copiesOut |= route == Route::StagedOut;
    if (route != Route::Native)
      size += getStagedBytes(step);
  }
  if (!entry.copiesIn && !entry.copiesOut)
    return {};
  if (!staging) {
    WEIR_ASSIGN(staging, device.allocateStaging(kRingBytes));
  }
  // An empty ring starts over with each timeline, and so with each call. A
  // driver then sees the same copies again, however fast the device ran.
  const Ref<Timeline> &timeline = entry.submission.signal.timeline;
  bool isFirst = std::exchange(stagingUser, timeline).lock() != timeline;
  std::unique_lock lock(mutex);
  uint64_t left = kRingBytes - stagingTaken % kRingBytes;
  if (isFirst && stagingFreed == stagingTaken)
    stagingFreed = stagingTaken += left;
  else if (size > left)
    stagingTaken += left;
  entry.stagingOffset = stagingTaken % kRingBytes;
  entry.stagingEnd = stagingTaken += size;
  changed.wait(lock, [&] {
    return stagingTaken - stagingFreed <= kRingBytes &&
           !(entry.copiesIn && unfinishedCopies > 0);
  });
  return {};
}

/// Gives all that the entry must wait for, besides the work of its own queue.
Status InFlight::collectFences(const Entry &entry, Fences &fences) const {
  for (const std::weak_ptr<const Fence> &fence : deferred)
    addParts(fence.lock(), fences);
  Status status;
  for (const TimePoint &wait : entry.waits) {
    // Without a fence the point has been settled, if only a moment ago.
    if (auto fence =
            wait.timeline ? wait.timeline->fenceFor(wait.value) : nullptr)
      addParts(fence, fences);
    else if (status.ok())
      status = wait.wait();
  }
  return status;
}

/// Fails if the queue might not wait for all that it must. A wait that has
/// failed is left in `entry.status`.
Status InFlight::awaitFences(Entry &entry) {
  Fences fences;
  entry.status = collectFences(entry, fences);
  for (Ref<const Fence> &fence : fences) {
    bool isNative = queue.canAwait(*fence);
    if (isNative)
      WEIR_TRY(queue.await(*fence));
    if (!isNative || entry.copiesIn)
      entry.hostFences.push_back(std::move(fence));
  }
  if (entry.hostFences.empty() || !queue.hasGates()) {
    copyIn(entry);
    return {};
  }
  if (!opener.joinable())
    opener = startQueueThread("weir-gates", [this] { openGates(); });
  WEIR_ASSIGN(entry.gate, queue.addGate());
  return {};
}

void InFlight::copyIn(Entry &entry) const {
  // A fence that fails also fails its timeline, which `finish` looks at.
  for (const Ref<const Fence> &fence : std::exchange(entry.hostFences, {}))
    (void)fence->wait();
  if (!entry.copiesIn)
    return;
  const Bindings &bindings = *entry.submission.bindings;
  (void)forEachStaged(entry, Route::StagedIn,
                      [&](const Transfer &copy, uint64_t offset) {
                        std::memcpy(staging->hostAddress() + offset,
                                    bindings[copy.source.slot]->hostAddress() +
                                        copy.source.offset,
                                    copy.source.size);
                        return Status();
                      });
}

void InFlight::launch(Entry &entry) noexcept {
  const Submission &submission = entry.submission;
  uint64_t nextStaged = entry.stagingOffset;
  auto launchStep = [&](uint32_t index) {
    const Step &step = (*submission.steps)[index];
    const Bindings &bindings = *submission.bindings;
    if (const auto *commands = std::get_if<Ref<const CommandBuffer>>(&step))
      return queue.start(**commands, bindings);
    if (const auto *collective = std::get_if<Ref<const Collective>>(&step))
      return (*collective)->clique->start(**collective, bindings, queue);
    auto [source, destination] = std::get<Transfer>(step);
    Buffer *from = bindings[source.slot].get(),
           *to = bindings[destination.slot].get();
    if (Route route = getRoute(step, bindings); route != Route::Native) {
      (route == Route::StagedIn ? from : to) = staging.get();
      (route == Route::StagedIn ? source : destination).offset = nextStaged;
      nextStaged += getStagedBytes(step);
    }
    return queue.copy(*from, source.offset, *to, destination.offset,
                      source.size);
  };
  // Any failure but that of a step leaves the queue in an unknown state.
  auto attempt = [&](auto work) {
    Status status;
    try {
      status = work();
    } catch (...) {
      status = currentException();
    }
    if (entry.status.ok())
      entry.status = submission.locate(status, device);
    if (!status.ok())
      submission.abortCollectives(entry.status);
    return status.ok();
  };
  if (attempt([&] { return awaitFences(entry); })) {
    deferred.clear();
    entry.status =
        submission.runSteps(device, entry.status, std::ref(launchStep));
  }
  attempt([&] {
    WEIR_ASSIGN(entry.fence, queue.makeFence());
    latest = entry.fence;
    return Status();
  });
}

/// Leaves the waits of a submission without steps to the next one that has
/// some, which saves the driver a launch.
Ref<const Fence> InFlight::defer(Entry &entry) noexcept try {
  auto joined = std::make_shared<JoinedFence>();
  entry.status = collectFences(entry, joined->parts);
  deferred.assign(joined->parts.begin(), joined->parts.end());
  addParts(latest.lock(), joined->parts);
  return joined;
} catch (...) {
  entry.status = currentException();
  return nullptr;
}

/// Does what may fail before anything is launched.
Status InFlight::prepare(Entry &entry) {
  if (!settler.joinable())
    settler = startQueueThread("weir-settler", [this] { settle(); });
  const Submission &submission = entry.submission;
  entry.waits.assign(submission.waits.begin(), submission.waits.end());
  return reserveStaging(entry);
}

Status InFlight::start(Submission &submission) {
  Entries made;
  Status status;
  try {
    status = prepare(made.emplace_back(Entry{.submission = submission}));
  } catch (...) {
    status = currentException();
  }
  if (!status.ok()) {
    status = submission.locate(status, device);
    submission.abortCollectives(status);
    return status;
  }
  submission = {};
  Entry &entry = made.front();
  Ref<const Fence> end;
  if (entry.submission.allSteps().empty()) {
    end = defer(entry);
  } else {
    launch(entry);
    end = entry.fence;
  }
  entry.submission.quorum = nullptr;

  bool hasFailed = !entry.status.ok();
  unfinishedCopies += entry.copiesOut;
  TimePoint signal = entry.submission.signal;
  {
    std::scoped_lock lock(mutex);
    ++unsettled;
    Entries &next = entry.gate || !gated.empty() ? gated : running;
    next.splice(next.end(), made);
  }
  changed.notify_all();
  if (hasFailed)
    drain();
  else if (signal.timeline && unfinishedCopies == 0)
    signal.timeline->promise(signal.value, std::move(end));
  return {};
}

Status InFlight::run(const Collective &collective, const Bindings &bindings) {
  WEIR_TRY(collective.clique->start(collective, bindings, queue));
  WEIR_ASSIGN(Ref<const Fence> fence, queue.makeFence());
  WEIR_TRY(fence->wait());
  return collective.clique->status();
}

Status InFlight::finish(const Entry &entry) noexcept try {
  const Submission &submission = entry.submission;
  Status own =
      submission.locate(entry.fence ? entry.fence->wait() : Status(), device);
  if (!own.ok())
    submission.abortCollectives(own);
  WEIR_TRY(entry.status);
  // If a wait has failed since the start, the steps have read invalid data.
  for (const TimePoint &wait : entry.waits)
    WEIR_TRY(wait.wait());
  WEIR_TRY(own);
  WEIR_TRY(submission.locate(submission.checkCollectives(), device));
  auto copyOut = [&](const Transfer &copy, uint64_t offset) {
    return transferAnywhere(staging, offset,
                            (*submission.bindings)[copy.destination.slot],
                            copy.destination.offset, copy.source.size, channel);
  };
  if (entry.copiesOut)
    WEIR_TRY(submission.locate(forEachStaged(entry, Route::StagedOut, copyOut),
                               device));
  finishedSteps += submission.allSteps().size();
  return {};
} catch (...) {
  return currentException();
}

void InFlight::openGates() {
  std::unique_lock lock(mutex);
  while (true) {
    changed.wait(lock, [&] { return isClosed || !gated.empty(); });
    if (gated.empty())
      return;
    if (Entry &entry = gated.front(); entry.gate) {
      lock.unlock();
      copyIn(entry);
      entry.gate = nullptr;
      lock.lock();
    }
    running.splice(running.end(), gated, gated.begin());
    changed.notify_all();
  }
}

void InFlight::settle() {
  std::unique_lock lock(mutex);
  while (true) {
    changed.wait(lock, [&] { return isClosed || !running.empty(); });
    if (running.empty())
      return;
    ExitDelay delay; // Outlasts the entry, since callbacks may submit more.
    Entries taken;
    taken.splice(taken.end(), running, running.begin());
    lock.unlock();
    Entry &entry = taken.front();
    Status outcome = finish(entry);
    TimePoint signal = std::move(entry.submission.signal);
    unfinishedCopies -= entry.copiesOut;
    lock.lock();
    stagingFreed = std::max(stagingFreed, entry.stagingEnd);
    lock.unlock();
    taken.clear();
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
  drain();
  {
    std::scoped_lock lock(mutex);
    isClosed = true;
  }
  changed.notify_all();
  for (std::thread *thread : {&opener, &settler})
    if (thread->joinable())
      thread->join();
}

} // namespace weir::hal
