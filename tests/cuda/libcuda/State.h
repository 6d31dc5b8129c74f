//===- State.h - What the functions of the test double share --------------===//
// One mutex guards all of the state. Streams let go of it while they work.

#pragma once

#include "tests/cuda/libcuda/Clock.h"
#include "tests/cuda/ptx/Ptx.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

/// Marks what `cuda.h` no longer declares, and what only the double has.
#define WEIR_EXPORT extern "C" __attribute__((visibility("default")))

namespace weir::emulator {

inline constexpr int kMaxDevices = 32;
/// For each GPU, how many of its NCCL kernels some work is ordered after.
using Followed = std::array<uint64_t, kMaxDevices>;

/// One recording of an event.
struct Mark final : simulated::Signal {
  void notify() override { changed.notify_all(); }

  /// The simulated time of the host's call.
  double recordedAt = 0;
  Followed followed{};
  std::optional<std::chrono::steady_clock::time_point> reached;
  std::condition_variable changed;
};

} // namespace weir::emulator

// NOLINTBEGIN(readability-identifier-naming): cuda.h names these.
struct CUctx_st {
  int device = 0;
  int retainCount = 0;
  /// A bit for each device whose memory it may use.
  uint32_t reachable = 0;
  /// Once set, all work is skipped, and every call gives this.
  CUresult fault = CUDA_SUCCESS;
  uint64_t allocatedBytes = 0;
};

struct CUstream_st {
  CUcontext context;
  bool isUrgent = false;
  weir::emulator::Followed followed{};
  /// Each task runs without the mutex.
  std::deque<std::function<void()>> work;
  std::condition_variable changed;
  bool isClosed = false;
  /// During a capture: the graph so far, and whether it has been invalidated.
  CUgraph captured = nullptr;
  bool isCaptureSpoiled = false;
  std::thread thread;
};
// NOLINTEND(readability-identifier-naming)

namespace weir::emulator {

/// `docs/cuda.md` says what each setting means.
struct Settings {
  int64_t devices = 8, arch = 90, ptx = 90, peers = 1, megabytes = 4096;
  int64_t hold = 0, nccl = 22800, clock = 0, dry = 0, patience = 120;
  int64_t version = 13000, delay = 0, cublas = 0;
  /// The ordinals of a GPU that is integrated, and of one that is sm_61.
  int64_t integrated = -1, old = -1;
  std::string fail;
  int64_t after = 0, error = CUDA_ERROR_LAUNCH_FAILED, device = -1;
};

struct State {
  std::mutex mutex;
  Settings settings;
  std::condition_variable reconfigured;
  bool isInitialised = false;
  std::array<CUctx_st, kMaxDevices> contexts;
  /// Every live handle and pinned allocation, with its context.
  std::map<const void *, CUcontext> handles;
  /// Every stream that still takes work, the default ones included.
  std::set<CUstream> streams;
  std::map<std::string, uint64_t, std::less<>> counts;
  /// How many errors have been injected.
  uint64_t failures = 0;
  std::minstd_rand random{std::random_device()()};

  /// Counts an occurrence of `name`, and gives the error to inject, if any.
  CUresult note(std::string_view name, CUcontext context);
};

State &state();
/// The caller holds the mutex.
CUstream startStream(CUcontext context, bool isUrgent);
/// The calling thread's stack of contexts.
std::vector<CUcontext> &contextStack();
/// The calling thread's mode for stream captures.
CUstreamCaptureMode &captureMode();

/// Waits while kernels are held, and says whether one should run: not after a
/// fault, which this may inject. `name` is what is counted.
bool startKernel(std::unique_lock<std::mutex> &lock, std::string_view name,
                 CUcontext context);
/// For a stream's thread: copies between two devices, or within one.
void runCopy(int fromDevice, uint64_t from, int toDevice, uint64_t to,
             uint64_t sizeBytes);

enum class Needs : uint8_t { Nothing, Init, Context, SoundContext };

/// One call of the API, which holds the mutex.
struct Call {
  Call(std::string_view function, Needs needs);

  template <typename... Parts>
  void require(bool holds, const Parts &...parts) const {
    if (!holds)
      violation(name, ": ", parts...);
  }

  /// The context of a handle, which must be live.
  CUcontext ownerOf(const void *handle) const;
  /// The device whose memory `address` is in, if the current context can reach
  /// that memory. Otherwise the current context's device.
  int holderOf(uint64_t address) const;
  /// The handle, which must belong to the current context.
  template <typename T>
  T &own(T *handle) const {
    require(ownerOf(handle) == context, "the wrong context is current");
    return *handle;
  }
  /// Also takes the handles of the current context's default streams.
  CUstream_st &own(CUstream stream) const;
  template <typename T>
  CUresult create(T **out, T *made) const {
    state().handles[ *out = made] = context;
    return CUDA_SUCCESS;
  }
  template <typename T>
  CUresult destroy(T *handle) const {
    state().handles.erase(&own(handle));
    delete handle;
    return CUDA_SUCCESS;
  }

  /// Queues work on a stream of the current context. After a fault it is
  /// skipped, unless `always`.
  CUresult enqueue(CUstream stream, std::function<void()> work,
                   bool always = false) const;
  /// `enqueue`, or during a capture, adds a node of that type.
  CUresult launch(CUstream stream, CUgraphNodeType type,
                  std::function<void()> work) const;
  /// Marks the end of what the stream has been given.
  std::shared_ptr<Mark> record(CUstream stream) const;
  /// Holds up the stream's later work until `mark` is reached.
  CUresult await(CUstream stream, const std::shared_ptr<Mark> &mark) const;

  std::unique_lock<std::mutex> lock;
  std::string_view name;
  CUcontext context = nullptr;
  CUresult error = CUDA_SUCCESS;
};

} // namespace weir::emulator

/// Starts every function. Only destruction goes on in a context with a sticky
/// error.
#define WEIR_ENTER(needs)                                                      \
  ::weir::emulator::Call call(__func__, ::weir::emulator::Needs::needs);       \
  if (call.error)                                                              \
  return call.error
