//===- Trace.h - When each part of one call ran ---------------------------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/hal/Timeline.h"

#include <deque>

namespace weir::vm {

/// Filled in by a call. Wait for `finished` before reading the rest.
struct Trace {
  /// A long loop would otherwise fill the host's memory.
  static constexpr size_t kMaxSubmissions = 100'000;

  struct Submission {
    uint32_t partition = 0, device = 0;
    /// For each `hal::Timing::step`, the step of the partition that it serves.
    /// Valid while the instance lives.
    std::span<const uint32_t> origins;
    std::vector<hal::Timing> timings;
  };

  hal::TimePoint finished;
  /// The value of each of the function's `sizes`.
  std::vector<int64_t> sizes;
  /// The submissions, in the order in which they were made.
  std::deque<Submission> submissions;
  /// How many submissions past `kMaxSubmissions` were not recorded.
  uint64_t droppedCount = 0;
};

} // namespace weir::vm
