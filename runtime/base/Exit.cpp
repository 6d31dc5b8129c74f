#include "runtime/base/Exit.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <thread>

#include <pthread.h>
#include <unistd.h>

namespace weir {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kLongestDelay = 30s;
/// Set in `delayCount` once the wait is over.
constexpr uint64_t kDrainedBit = uint64_t{1} << 63U;

alignas(64) std::atomic<uint64_t> delayCount = 0;
alignas(64) std::atomic<bool> isDraining = false;
std::atomic<bool> usesGpu = false;
thread_local bool isExitingThread = false;

void drain() {
  if (!usesGpu.exchange(false))
    return;
  isExitingThread = true;
  isDraining = true;
  auto deadline = std::chrono::steady_clock::now() + kLongestDelay;
  for (uint64_t none = 0;
       !delayCount.compare_exchange_strong(none, kDrainedBit) &&
       std::chrono::steady_clock::now() < deadline;
       none = 0)
    std::this_thread::sleep_for(1ms);
  delayCount |= kDrainedBit;
  isDraining = false;
}

/// An `atexit` handler runs only after those that were registered later, which
/// a driver does as late as at a kernel's first launch. But the exiting
/// thread's own objects are destroyed before any handler runs.
struct DrainFirst {
  ~DrainFirst() {
    if (::gettid() == ::getpid())
      drain();
  }
};

[[maybe_unused]] const int kRegistered = [] {
  thread_local DrainFirst inLoadingThread;
  // The child of a fork has none of its parent's work.
  return ::pthread_atfork(nullptr, nullptr, [] {
    delayCount = 0;
    usesGpu = false;
  });
}();

} // namespace

void drainAtExit() {
  usesGpu = true;
  // The handler covers the case where another thread than the main one loaded
  // Weir, or calls `exit`.
  std::atexit(drain);
}

bool isDrainingAtExit() { return isDraining.load(std::memory_order_relaxed); }

ExitDelay::ExitDelay() { ++delayCount; }
ExitDelay::~ExitDelay() { --delayCount; }

bool ExitDelay::isTooLate() {
  return delayCount >= kDrainedBit && !isExitingThread;
}

} // namespace weir
