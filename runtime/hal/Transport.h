//===- Transport.h - Messages between processes, as a driver gives them ---===//

#pragma once

#include "runtime/base/Status.h"

#include <cstddef>
#include <span>

namespace weir::hal {

/// Messages from one process to another with one tag are matched in order.
/// Threading: only the thread of a `Communicator` calls a transport.
/// Ownership: a request's bytes stay valid until `test` has said that it is
/// done, or else for the life of the process.
class Transport {
public:
  using Request = void *;
  struct Place {
    uint32_t process;
    uint32_t processCount;
  };

  static constexpr uint32_t kAnyProcess = UINT32_MAX;
  static constexpr uint32_t kMaxTag = 32767;
  static constexpr size_t kMaxMessageBytes = INT32_MAX;

  virtual ~Transport() = default;

  /// Blocks until all processes have called it.
  virtual Result<Place> start() = 0;
  /// `send` and `receive` do not block.
  virtual Result<Request> send(uint32_t process, uint32_t tag,
                               std::span<const std::byte> bytes) = 0;
  virtual Result<Request> receive(uint32_t process, uint32_t tag,
                                  std::span<std::byte> bytes) = 0;
  /// Makes progress on all requests, and says whether this one is done, which
  /// ends it.
  virtual Result<bool> test(Request request) = 0;
  /// Ends a receive that nothing has matched.
  virtual void cancel(Request request) = 0;
  /// May block until all processes have called it. Not called after a failure.
  virtual Status finish() = 0;
};

} // namespace weir::hal
