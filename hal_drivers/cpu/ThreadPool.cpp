#include "hal_drivers/cpu/ThreadPool.h"

#include "hal_drivers/cpu/Machine.h"
#include "runtime/base/System.h"

#include <algorithm>

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weir::hal::cpu {
namespace {

using namespace std::chrono_literals;

/// How long a worker spins once its pool is idle: about a caller's turnaround.
constexpr std::chrono::nanoseconds kSpinTime = 100us;
/// How many times as long a thread may spin while its pool has work.
constexpr int kActiveSpinRounds = 10;

/// A thread takes this fraction of a share at a time. Less would spend more on
/// atomics; more would leave too little to steal.
constexpr uint32_t kPiecesInShare = 16;

/// The threads of all the active pools in this process.
alignas(2 * kCacheLineBytes) std::atomic<uint32_t> activeThreadCount = 0;
/// No pool is active in the child of a fork.
[[maybe_unused]] const int kRegistered =
    ::pthread_atfork(nullptr, nullptr, [] { activeThreadCount = 0; });

} // namespace

template <typename Predicate>
void ThreadPool::ThreadState::sleepUnless(Predicate shouldWake) {
  isAsleep = 1;
  if (!shouldWake())
    ::syscall(SYS_futex, &isAsleep, FUTEX_WAIT_PRIVATE, 1, nullptr);
  isAsleep = 0;
}

void ThreadPool::ThreadState::wake() {
  if (isAsleep && isAsleep.exchange(0))
    ::syscall(SYS_futex, &isAsleep, FUTEX_WAKE_PRIVATE, 1);
}

ThreadPool::ThreadPool(uint32_t threadCount, uint32_t coreCount)
    : states(threadCount), coreCount(coreCount) {
  try {
    for (uint32_t thread = 1; thread < threadCount; ++thread)
      workers.emplace_back([this, thread] { runWorker(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  isStopping = true;
  for (ThreadState &state : states)
    state.wake();
  for (std::thread &worker : workers)
    worker.join();
}

ThreadPool::Activity::Activity(ThreadPool &pool) : pool(pool) {
  activeThreadCount.fetch_add(pool.threadCount(), std::memory_order_relaxed);
  pool.isActive.store(true, std::memory_order_relaxed);
}

ThreadPool::Activity::~Activity() {
  pool.isActive.store(false, std::memory_order_relaxed);
  activeThreadCount.fetch_sub(pool.threadCount(), std::memory_order_relaxed);
}

/// This pool's part of `capacity` threads, when all active pools share them.
uint32_t ThreadPool::fairThreadCount(uint32_t capacity) const {
  uint32_t wanted = std::max(activeThreadCount.load(std::memory_order_relaxed),
                             threadCount());
  if (wanted <= capacity)
    return threadCount();
  return std::max(threadCount() * capacity / wanted, 1U);
}

void ThreadPool::runLoop(uint32_t count, const void *context,
                         Function function) {
  // A user who asks for more threads than cores gets them.
  uint64_t shares = fairThreadCount(std::max(coreCount, threadCount()));
  auto boundary = [&](uint64_t index) {
    return static_cast<uint32_t>((count * index + shares - 1) / shares);
  };
  if (threadCount() == 1)
    return function(context, 0, 0, count);

  loop.context = context;
  loop.function = function;
  loop.unfinished.store(count, std::memory_order_relaxed);
  for (uint32_t thread = 0; thread < shares; ++thread)
    if (Items items{boundary(thread), boundary(thread + 1)}; !items.empty())
      states[thread].share.store(items, std::memory_order_release);
  // Either a worker sees its share before it sleeps, or this sees it asleep.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (uint32_t thread = 1; thread < shares; ++thread)
    if (boundary(thread) != boundary(thread + 1))
      states[thread].wake();

  work(0);

  auto isDone = [&] { return loop.unfinished == 0; };
  spinUntil(isDone, kActiveSpinRounds * kSpinTime,
            /*holdFor=*/activeThreadCount <= coreCount ? kSpinTime : 0ns);
  while (!isDone())
    states[0].sleepUnless(isDone);
}

/// Runs items of a share until it is empty, and says how many.
uint32_t ThreadPool::drain(uint32_t thread, ThreadState &state, End from) {
  uint32_t finished = 0;
  for (Items items = state.share; !items.empty();) {
    uint32_t size = std::max((items.end - items.begin) / kPiecesInShare, 1U);
    Items taken = items, left = items;
    if (from == End::Front)
      taken.end = left.begin = items.begin + size;
    else
      taken.begin = left.end = items.end - size;
    // This may succeed on an equal share of a later loop, which does no harm.
    if (!state.share.compare_exchange_weak(items, left))
      continue;
    loop.function(loop.context, thread, taken.begin, taken.end);
    finished += size;
    items = state.share;
  }
  return finished;
}

void ThreadPool::work(uint32_t thread) {
  for (uint32_t i = 0, victim = thread; i < threadCount(); ++i) {
    uint32_t finished =
        drain(thread, states[victim], i == 0 ? End::Front : End::Back);
    if (finished > 0 && loop.unfinished.fetch_sub(finished) == finished) {
      if (thread != 0)
        states[0].wake();
      return;
    }
    victim = victim + 1 < threadCount() ? victim + 1 : 0;
  }
}

/// Spins only for a while, and only if there is a core to spare for it.
bool ThreadPool::spinForWork(uint32_t thread) {
  auto hasWork = [&] { return !states[thread].share.load().empty(); };
  for (int round = 0; round < kActiveSpinRounds; ++round) {
    if (thread >= fairThreadCount(coreCount) || isStopping)
      return false;
    bool wasActive = isActive.load(std::memory_order_relaxed);
    // Once the pool is idle, whoever waited for its results needs a core.
    auto shouldWake = [&] { return hasWork() || isActive != wasActive; };
    bool wasWoken = spinUntil(shouldWake, kSpinTime,
                              wasActive && round == 0 ? kSpinTime : 0ns);
    if (hasWork())
      return true;
    if (!wasWoken && !wasActive)
      return false;
  }
  return false;
}

void ThreadPool::runWorker(uint32_t thread) {
  ::pthread_setname_np(::pthread_self(), "weir-worker");
  KernelFloatMode mode;
  ThreadState &state = states[thread];
  while (!isStopping) {
    if (!spinForWork(thread))
      state.sleepUnless(
          [&] { return !state.share.load().empty() || isStopping; });
    work(thread);
  }
}

} // namespace weir::hal::cpu
