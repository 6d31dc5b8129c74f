#include "runtime/hal/Queue.h"

#include "runtime/base/Exit.h"
#include "runtime/base/System.h"
#include "runtime/hal/Clique.h"
#include "runtime/hal/InFlight.h"
#include "runtime/hal/Random.h"
#include "runtime/hal/Remote.h"

#include <deque>
#include <thread>

namespace weir::hal {
namespace {

using namespace std::chrono_literals;

/// Long enough for a caller to wake, read a result and submit again.
constexpr std::chrono::nanoseconds kSpinTime = 100us;
constexpr size_t kMaxTinySteps = 8;
constexpr uint64_t kMaxTinyTransferBytes = uint64_t{64} << 10U;

bool isElsewhere(const Transfer &copy, const Bindings &bindings) {
  return bindings[copy.source.slot]->device().isRemote() &&
         bindings[copy.destination.slot]->device().isRemote();
}

bool isTiny(const Step &step, const Bindings &bindings) {
  if (const auto *copy = std::get_if<Transfer>(&step))
    return isElsewhere(*copy, bindings) ||
           (copy->source.size <= kMaxTinyTransferBytes &&
            bindings[copy->source.slot]->hostAddress() &&
            bindings[copy->destination.slot]->hostAddress());
  const auto *commands = std::get_if<Ref<const CommandBuffer>>(&step);
  return commands && (*commands)->isTiny();
}

bool isTiny(const Submission &submission) {
  for (const Step &step : submission.allSteps())
    if (!isTiny(step, *submission.bindings))
      return false;
  return submission.allSteps().size() <= kMaxTinySteps;
}

/// Success if the submission can start, the cause if it must be skipped, or
/// nothing if that is not yet known. `native` is not null if the native queue
/// will run the steps.
std::optional<Status> pollStart(const Submission &submission,
                                const InFlight *native = nullptr) {
  if (submission.signal.timeline)
    if (std::optional<Status> own = submission.signal.poll(); own && !own->ok())
      return own;
  bool isReady = true;
  for (const TimePoint &wait : submission.waits) {
    std::optional<Status> outcome = wait.poll();
    if (outcome && !outcome->ok())
      return outcome;
    isReady &= outcome || (native && native->canAwait(wait));
  }
  return isReady ? std::optional(Status()) : std::nullopt;
}

} // namespace

/// The queue's state, which its thread shares and may hold for longer.
class Queue::State : public std::enable_shared_from_this<State> {
public:
  State(Ref<Device> device, uint32_t id, QueueKind kind)
      : device(std::move(device)), channel(Communicator::FirstQueue + id),
        random(this->device->info().stressSeed.value_or(0)) {
    if (NativeQueue *native = this->device->nativeQueue(kind))
      inFlight.emplace(*native, *this->device, channel, finishedSteps);
  }

  /// Runs the submission now, if that is both allowed and quicker.
  bool tryToRunHere(const Submission &submission);
  void enqueue(const Submission &submission);
  /// The body of the thread.
  void serve();
  /// Lets the thread end. Says whether it will do so without further waits.
  bool close();

  /// Set by `close`, and destroyed after the device.
  std::optional<ExitDelay> closing;
  const Ref<Device> device;
  const uint32_t channel;
  /// Started under the mutex, by the first `enqueue`.
  std::thread thread;
  std::atomic<uint64_t> finishedSteps = 0;

private:
  struct Pending {
    ExitDelay delay;
    /// `submission.waits` points here, which survives a move.
    std::vector<TimePoint> waits;
    Submission submission;
  };

  void wake();
  std::optional<Pending> takeNext();
  Status awaitStart(const Submission &submission, const InFlight *native);
  Status runStep(const Submission &submission, uint32_t index);
  Status runSteps(const Submission &submission) noexcept;
  void delayAtRandom();

  /// Present if the driver has a native queue.
  std::optional<InFlight> inFlight;

  std::mutex mutex;
  std::condition_variable changed;
  /// Guarded by the mutex.
  std::deque<Pending> pending;
  /// Submissions in `pending`, and the one that the thread has not yet started.
  std::atomic<size_t> unstarted = 0;
  /// Whether some thread has taken a submission, and not yet settled it. The
  /// flag is set only under the mutex.
  std::atomic<bool> isBusy = false;
  std::atomic<bool> isClosed = false;
  Random random;
};

void Queue::State::wake() {
  { // Orders this after the sleeper's last look at its predicate.
    std::scoped_lock lock(mutex);
  }
  changed.notify_one();
}

void Queue::State::delayAtRandom() {
  constexpr uint64_t kMaxDelayUs = 400;
  if (device->info().stressSeed && random.below(2) == 0)
    std::this_thread::sleep_for(random.below(kMaxDelayUs) * 1us);
}

Status Queue::State::runStep(const Submission &submission, uint32_t index) {
  const Step &step = (*submission.steps)[index];
  const Bindings &bindings = *submission.bindings;
  std::vector<Timing> *timings = submission.timings.get();
  if (const auto *commands = std::get_if<Ref<const CommandBuffer>>(&step))
    return (*commands)->run(bindings, timings);
  int64_t beginNs = timings ? nowNs() : 0;
  if (const auto *copy = std::get_if<Transfer>(&step))
    WEIR_TRY(transferAnywhere(bindings[copy->source.slot], copy->source.offset,
                              bindings[copy->destination.slot],
                              copy->destination.offset, copy->source.size,
                              channel));
  else if (inFlight)
    WEIR_TRY(inFlight->run(*std::get<Ref<const Collective>>(step), bindings));
  if (timings)
    timings->push_back({.beginNs = beginNs, .endNs = nowNs()});
  return {};
}

Status Queue::State::runSteps(const Submission &submission) noexcept {
  return submission.runSteps(*device, {}, [this, &submission](uint32_t index) {
    delayAtRandom();
    std::vector<Timing> *timings = submission.timings.get();
    size_t timed = timings ? timings->size() : 0;
    WEIR_TRY(runStep(submission, index));
    for (; timings && timed < timings->size(); ++timed)
      (*timings)[timed].step = index;
    finishedSteps.fetch_add(1, std::memory_order_relaxed);
    return Status();
  });
}

bool Queue::State::tryToRunHere(const Submission &submission) {
  if (device->info().stressSeed || !isTiny(submission))
    return false;
  std::unique_lock lock(mutex);
  if (isBusy || !pending.empty() || (inFlight && !inFlight->isIdle()))
    return false;
  std::optional<Status> start = pollStart(submission);
  if (!start)
    return false;
  isBusy.store(true, std::memory_order_relaxed);
  lock.unlock();

  // Staying busy through the callbacks keeps their submissions from recursing.
  submission.signal.settle(start->ok() ? runSteps(submission) : *start);

  lock.lock();
  isBusy.store(false, std::memory_order_relaxed);
  if (!pending.empty())
    changed.notify_one();
  return true;
}

void Queue::State::enqueue(const Submission &submission) {
  Pending entry{
      {}, {submission.waits.begin(), submission.waits.end()}, submission};
  entry.submission.waits = entry.waits;
  {
    std::scoped_lock lock(mutex);
    if (!thread.joinable())
      thread = startQueueThread("weir-queue",
                                [self = shared_from_this()] { self->serve(); });
    pending.push_back(std::move(entry));
    ++unstarted;
  }
  changed.notify_one();
}

bool Queue::State::close() {
  closing.emplace();
  isClosed = true;
  wake();
  return unstarted == 0;
}

std::optional<Queue::State::Pending> Queue::State::takeNext() {
  auto shouldWake = [&] { return unstarted > 0 ? !isBusy : isClosed.load(); };
  spinUntil(shouldWake, kSpinTime, /*holdFor=*/0ns);
  std::unique_lock lock(mutex);
  changed.wait(lock, shouldWake);
  if (pending.empty())
    return std::nullopt;
  Pending next = std::move(pending.front());
  pending.pop_front();
  isBusy = true;
  return next;
}

Status Queue::State::awaitStart(const Submission &submission,
                                const InFlight *native) try {
  std::optional<Status> start;
  auto isKnown = [&] {
    return (start = pollStart(submission, native)).has_value();
  };
  if (!spinUntil(isKnown, kSpinTime, /*holdFor=*/0ns)) {
    auto wakeUp = [weak = weak_from_this()](const Status &) {
      if (Ref<State> state = weak.lock())
        state->wake();
    };
    auto watch = [&](const TimePoint &point) {
      if (point.timeline)
        point.timeline->whenSettled(point.value, wakeUp);
      if (point.timeline && native)
        point.timeline->whenPromised(point.value, wakeUp);
    };
    watch(submission.signal);
    for (const TimePoint &wait : submission.waits)
      watch(wait);
    std::unique_lock lock(mutex);
    changed.wait(lock, isKnown);
  }
  return start.value_or(Status());
} catch (...) {
  return currentException();
}

void Queue::State::serve() {
  while (std::optional<Pending> next = takeNext()) {
    ExitDelay delay; // Outlasts `next`, since callbacks may submit more.
    Submission &submission = next->submission;
    bool isNative = inFlight && inFlight->accepts(submission);
    Status outcome = awaitStart(submission, isNative ? &*inFlight : nullptr);
    if (submission.quorum)
      outcome = submission.quorum->vote(outcome);
    --unstarted;
    if (isNative && outcome.ok()) {
      delayAtRandom();
      outcome = inFlight->start(submission);
    }
    if (!isNative || !outcome.ok()) {
      if (inFlight)
        inFlight->drain();
      if (outcome.ok())
        outcome = runSteps(submission);
      TimePoint signal = std::move(submission.signal);
      next.reset();
      signal.settle(outcome);
    }
    isBusy = false;
  }
  if (inFlight)
    inFlight->close();
}

Queue::Queue(Ref<State> state) : state(std::move(state)) {}

Result<Ref<Queue>> Queue::create(Ref<Device> device, uint32_t id,
                                 QueueKind kind) try {
  return Ref<Queue>(
      new Queue(std::make_shared<State>(std::move(device), id, kind)));
} catch (...) {
  return currentException().withContext("cannot start a queue");
}

Queue::~Queue() {
  bool endsAtOnce = state->close();
  if (!state->thread.joinable())
    return;
  // Joining from a callback could be a wait for this very thread.
  if (endsAtOnce && !isQueueThread())
    state->thread.join();
  else
    state->thread.detach();
}

Device &Queue::device() const { return *state->device; }

uint64_t Queue::progress() const { return state->finishedSteps; }

Status Queue::submit(const Submission &submission) {
  WEIR_TRY(submission.check(device()));
  if (!state->tryToRunHere(submission))
    state->enqueue(submission);
  return {};
}

} // namespace weir::hal
