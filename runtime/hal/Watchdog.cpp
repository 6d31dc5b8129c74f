#include "runtime/hal/Watchdog.h"

#include <algorithm>

namespace weir::hal {

using namespace std::chrono_literals;

/// How long a process may take to report.
static constexpr auto kGrace = 2s;

Watchdog::Watchdog(uint32_t self, uint32_t processCount,
                   Clock::duration timeout, Clock::time_point now)
    : self(self), timeout(timeout), lastProgress(now), deadline(now + timeout),
      reports(processCount) {}

void Watchdog::noteTraffic(Clock::time_point now) {
  lastProgress = now;
  deadline = now + timeout;
  isAsking = false;
}

void Watchdog::noteReport(uint32_t process, Report report) {
  reports[process] = report;
}

Result<bool> Watchdog::check(Clock::time_point now, uint32_t awaited) {
  if (!isAsking) {
    if (now < deadline)
      return false;
    std::ranges::fill(reports, std::nullopt);
    deadline = now + kGrace;
    return isAsking = true;
  }
  reports[self] = makeReport(now, awaited);
  if (Status silence = findSilent(); !silence.ok())
    return now < deadline ? Result<bool>(false) : silence;

  Clock::duration sinceAnyProgress = timeout;
  for (const std::optional<Report> &report : reports)
    sinceAnyProgress = std::min(sinceAnyProgress, report->sinceProgress);
  if (sinceAnyProgress == timeout)
    return makeError(ErrorCode::Unavailable, describeTimeout(), "process ",
                     followWaits(),
                     " has stalled: it is running, but makes no progress");
  deadline = now + timeout - sinceAnyProgress;
  return isAsking = false;
}

Status Watchdog::findSilent() const {
  std::string names;
  size_t count = 0;
  for (uint32_t process = 0; process < reports.size(); ++process)
    if (!reports[process])
      names += concat(count++ ? ", " : "", process);
  if (count == 0)
    return {};
  return makeError(ErrorCode::Unavailable, describeTimeout(),
                   count == 1 ? "process " : "processes ", names,
                   count == 1 ? " does" : " do",
                   " not answer, and may be stopped, dead or unreachable");
}

/// Follows the chain of which process waits for which, and returns the last
/// process before the chain ends or repeats.
uint32_t Watchdog::followWaits() const {
  std::vector<bool> isSeen(reports.size());
  for (uint32_t process = self;;) {
    isSeen[process] = true;
    uint32_t next = reports[process]->awaited;
    if (next >= reports.size() || isSeen[next])
      return process;
    process = next;
  }
}

std::string Watchdog::describeTimeout() const {
  return concat("timed out after ", timeout / 1ms, " ms: ");
}

} // namespace weir::hal
