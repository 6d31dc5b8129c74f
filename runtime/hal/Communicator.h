//===- Communicator.h - Processes that work, and fail, together -----------===//

#pragma once

#include "runtime/hal/Timeline.h"
#include "runtime/hal/Transport.h"

namespace weir::hal {

/// Runs a transport on a thread of its own, which sleeps between polls. The
/// first failure in any process fails all messages in all of them, for good,
/// since they no longer agree on what has been sent. So does waiting for longer
/// than the timeout while no process makes progress, or while one is silent.
/// Threading: any thread may call any method.
/// Ownership: destroying it leaves, if that has not been done.
class Communicator {
public:
  /// Messages from one process to another on one channel arrive in order.
  enum Channel : uint32_t {
    Control,
    Leaving,
    /// For what the application's thread does in all processes, in one order.
    Host,
    /// For what is done in the order of calls: as one starts, and as it runs.
    CallStart,
    CallScalars,
    /// Plus its id, for the transfers of a device's queue.
    FirstQueue,
  };

  /// Blocks until all processes have called it, or for `timeout`.
  static Result<Ref<Communicator>> create(std::unique_ptr<Transport> transport,
                                          std::chrono::nanoseconds timeout);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  uint32_t process() const;
  uint32_t processCount() const;

  /// These give the point at which they are done, and never block. Both ends
  /// must agree on the size. `owner` keeps `bytes` valid; after a failure it is
  /// never let go, since the transport may yet touch them.
  TimePoint send(uint32_t process, uint32_t channel,
                 std::span<const std::byte> bytes, Ref<const void> owner);
  TimePoint receive(uint32_t process, uint32_t channel,
                    std::span<std::byte> bytes, Ref<const void> owner);

  /// Blocks until all processes have called it, and gives each one's `own`.
  Result<std::vector<std::string>> allGather(std::string_view own);

  /// `count` rises while this process is doing useful work by itself.
  void watchProgress(std::function<uint64_t()> count);

  /// Ends the work of all processes, unless a failure has already. Never waits.
  void fail(const Status &cause);
  /// Success, until there is a failure or this process has left.
  Status status() const;
  /// Blocks until all processes have called it, and shuts the transport down.
  /// After a failure, only until the others have been told of that.
  Status leave();

private:
  class State;
  explicit Communicator(Ref<State> state) : state(std::move(state)) {}

  Ref<State> state;
};

/// Runs `work`, which gives a `Status` and may throw. If there are other
/// processes, its failure is theirs too, since they would wait for it in vain.
template <typename Work>
Status failTogether(const Ref<Communicator> &communicator, Work work) {
  Status status;
  try {
    status = work();
  } catch (...) {
    status = currentException();
  }
  if (communicator && !status.ok())
    communicator->fail(status);
  return status;
}

} // namespace weir::hal
