//===- Watchdog.h - Tells slow processes from stalled ones ----------------===//
// A process that has waited too long asks all the others for their progress,
// since the one that it waits for may itself be waiting, or working.

#pragma once

#include "runtime/base/Status.h"

#include <chrono>
#include <vector>

namespace weir::hal {

/// Decides when to ask and whom to blame; a `Communicator` carries the
/// messages. Not thread-safe.
class Watchdog {
public:
  using Clock = std::chrono::steady_clock;
  static constexpr uint32_t kNobody = UINT32_MAX;

  struct Report {
    Clock::duration sinceProgress{};
    /// The other end of the process's oldest unfinished message.
    uint32_t awaited = kNobody;
  };

  Watchdog(uint32_t self, uint32_t processCount, Clock::duration timeout,
           Clock::time_point now);

  /// Records that this process has made progress in its own work.
  void noteWork(Clock::time_point now) { lastProgress = now; }
  /// Records that this process has finished a message, or begun to wait for
  /// one.
  void noteTraffic(Clock::time_point now);
  void noteReport(uint32_t process, Report report);
  Report makeReport(Clock::time_point now, uint32_t awaited) const {
    return {now - lastProgress, awaited};
  }

  /// Call it often while waiting for `awaited`. True means that every other
  /// process must now be asked for its report. An error names the stalled or
  /// silent processes.
  Result<bool> check(Clock::time_point now, uint32_t awaited);

private:
  Status findSilent() const;
  uint32_t followWaits() const;
  std::string describeTimeout() const;

  uint32_t self;
  Clock::duration timeout;
  Clock::time_point lastProgress, deadline;
  bool isAsking = false;
  std::vector<std::optional<Report>> reports;
};

} // namespace weir::hal
