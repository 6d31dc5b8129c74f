//===- Profile.h - A traced call, in the user's terms ---------------------===//

#pragma once

#include "runtime/vm/Instance.h"

#include <cstdio>

namespace weir::run {

/// Times are in nanoseconds from the first command.
struct Profile {
  struct Command {
    /// `dispatch`, `copy`, `transfer` or `collective`.
    std::string_view category;
    /// The kernel, or what is moved.
    std::string name;
    std::string_view location;
    /// For all but a dispatch.
    uint64_t sizeBytes = 0;
    int64_t beginNs = 0, endNs = 0;
  };

  /// One run of a partition. Those without commands are left out.
  struct Run {
    uint32_t partition = 0, device = 0;
    int64_t beginNs = 0, endNs = 0;
    std::vector<Command> commands;
    /// The runs on other devices that it waited for.
    std::vector<size_t> waits;
  };

  /// `trace` must have finished. The result points into the instance's module.
  static Profile create(const vm::Instance &instance, uint32_t function,
                        const vm::Trace &trace);

  /// The costliest commands, and each device's busy share.
  void print(std::FILE *stream) const;
  /// Chrome's trace format, which Perfetto reads too (ChromeTrace.cpp).
  std::string toChromeTrace() const;

  std::string_view function;
  std::vector<std::string> devices;
  std::vector<Run> runs;
  int64_t endNs = 0;
  uint64_t droppedRunCount = 0;
};

} // namespace weir::run
