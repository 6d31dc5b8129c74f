//===- ThreadPool.h - Parallel loops that cost little to start ------------===//
// A model runs hundreds of short loops, one after another. Each loop is divided
// into one contiguous share for each thread, so data tends to stay in one
// core's cache from loop to loop. A thread takes items from the front of its
// own share, and then steals from the back of the others'. A loop ends when its
// items are done, not when every thread has checked in, so a descheduled thread
// delays nothing.

#pragma once

#include "hal_drivers/cpu/Memory.h"

#include <atomic>
#include <thread>
#include <vector>

namespace weir::hal::cpu {

/// The thread that calls `forEach` is thread 0, and the pool owns the others.
/// Threading: only one thread at a time may use a pool.
class ThreadPool {
public:
  /// Throws if a thread cannot be started.
  ThreadPool(uint32_t threadCount, uint32_t coreCount);
  ~ThreadPool();

  uint32_t threadCount() const { return states.size(); }

  /// A guard that is held over a series of loops. Meanwhile workers stay awake
  /// longer, and the process's other pools leave this one its part of the
  /// cores.
  class Activity {
  public:
    explicit Activity(ThreadPool &pool);
    Activity(const Activity &) = delete;
    Activity &operator=(const Activity &) = delete;
    ~Activity();

  private:
    ThreadPool &pool;
  };

  /// Calls `body(thread, begin, end)` on ranges that cover `[0, count)`, and
  /// returns when all are done. Workers run `body` in `KernelFloatMode`. `body`
  /// must not throw.
  template <typename Body>
  void forEach(uint32_t count, const Body &body) {
    runLoop(
        count, &body,
        [](const void *context, uint32_t thread, uint32_t begin, uint32_t end) {
          (*static_cast<const Body *>(context))(thread, begin, end);
        });
  }

private:
  using Function = void (*)(const void *, uint32_t, uint32_t, uint32_t);

  /// The items of a share that no thread has taken.
  struct alignas(uint64_t) Items {
    uint32_t begin = 0, end = 0;
    bool empty() const { return begin == end; }
  };

  /// One thread's state. Prefetchers fetch lines in pairs, hence the alignment.
  struct alignas(2 * kCacheLineBytes) ThreadState {
    std::atomic<Items> share = Items();
    /// A futex.
    std::atomic<uint32_t> isAsleep = 0;

    template <typename Predicate>
    void sleepUnless(Predicate shouldWake);
    void wake();
  };

  enum class End : uint8_t { Front, Back };

  void runLoop(uint32_t count, const void *context, Function function);
  uint32_t drain(uint32_t thread, ThreadState &state, End from);
  void work(uint32_t thread);
  void runWorker(uint32_t thread);
  bool spinForWork(uint32_t thread);
  uint32_t fairThreadCount(uint32_t capacity) const;
  void stop();

  std::vector<ThreadState> states;
  const uint32_t coreCount;
  std::vector<std::thread> workers;
  std::atomic<bool> isStopping = false;

  /// A thread reads the body only after taking items, when it cannot change.
  struct alignas(2 * kCacheLineBytes) {
    const void *context = nullptr;
    Function function = nullptr;
    std::atomic<uint32_t> unfinished = 0;
  } loop;

  alignas(2 * kCacheLineBytes) std::atomic<bool> isActive = false;
};

} // namespace weir::hal::cpu
