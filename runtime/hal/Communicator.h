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
/// Ownership: the destructor calls `leave`, if nobody has.
class Communicator {
public:
  /// Messages from one process to another on one channel arrive in order.
  enum Channel : uint32_t {
    Control,
    Leaving,
    /// Messages of the application's thread, which all processes order alike.
    Host,
    /// Messages in the order of calls: as a call starts, and for the scalars
    /// that it branches on.
    CallStart,
    CallScalars,
    /// A queue's transfers use the channel `FirstQueue` plus the queue's id.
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

  /// `send` and `receive` never block, and return the point at which the
  /// message is done. Both ends must agree on the size. `owner` keeps `bytes`
  /// valid; after a failure `owner` is never released, since the transport may
  /// still touch the bytes.
  TimePoint send(uint32_t process, uint32_t channel,
                 std::span<const std::byte> bytes, Ref<const void> owner);
  TimePoint receive(uint32_t process, uint32_t channel,
                    std::span<std::byte> bytes, Ref<const void> owner);

  /// Blocks until all processes have called it, and gives each one's `own`.
  Result<std::vector<std::string>> allGather(std::string_view own);

  /// Sets the counter that the watchdog reads. `count` must rise while this
  /// process is doing useful work by itself.
  void watchProgress(std::function<uint64_t()> count);

  /// Says that this process is waiting for `process` in some other way than for
  /// a message, so that the timeout applies. Repeat it while that goes on.
  void noteWaitingFor(uint32_t process);
  /// Says that something which this process was waiting for in that way has
  /// happened, which counts as progress.
  void noteProgress();

  /// Ends the work of all processes, unless an earlier failure has. Never
  /// waits.
  void fail(const Status &cause);
  /// Success, until there is a failure or this process has left.
  Status status() const;
  /// Blocks until all processes have called it, and shuts the transport down.
  /// After a failure, blocks only until the others have been told of that.
  Status leave();

private:
  class State;
  explicit Communicator(Ref<State> state) : state(std::move(state)) {}

  Ref<State> state;
};

/// Runs `work`, which gives a `Status` and may throw. If there are other
/// processes, its failure is theirs too, since they would otherwise wait for
/// ever.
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
