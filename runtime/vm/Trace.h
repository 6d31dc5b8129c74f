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
    /// Where in the partition it starts. All of a collective is one step.
    uint32_t firstStep = 0;
    std::vector<hal::Timing> timings;
  };

  hal::TimePoint finished;
  /// In the order in which they were submitted.
  std::deque<Submission> submissions;
  /// How many more there were.
  uint64_t droppedCount = 0;
};

} // namespace weir::vm
