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
    /// The kernel's name, or what is moved.
    std::string name;
    std::string_view location;
    /// The bytes that are moved, or that a dispatch reads and writes.
    uint64_t sizeBytes = 0;
    /// A dispatch's named scopes, or else the key of the largest weight that it
    /// reads. Empty if it has neither.
    std::string_view layer;
    /// Null except for a dispatch whose module describes its work.
    const schema::Kernel *kernel = nullptr;
    int64_t beginNs = 0, endNs = 0;

    bool hasSize() const { return kernel || category != "dispatch"; }
  };

  /// One run of a partition. Runs without commands are left out.
  struct Run {
    uint32_t partition = 0, device = 0;
    int64_t beginNs = 0, endNs = 0;
    std::vector<Command> commands;
    /// The runs on other queues that this run waited for.
    std::vector<size_t> waits;
    bool onTransferQueue = false;
  };

  /// `trace` must have finished. The result points into the instance's module.
  static Profile create(const vm::Instance &instance, uint32_t function,
                        const vm::Trace &trace);

  /// The costliest commands, each kind's share of the time, and each device's
  /// busy share (PrintProfile.cpp).
  void print(std::FILE *stream) const;
  /// Chrome's trace format, which Perfetto reads too (ChromeTrace.cpp).
  std::string toChromeTrace() const;

  /// Whether the command's amounts are this call's, and so give a rate. Where
  /// sizes vary, a dispatch has the shapes and amounts of the largest.
  bool hasRate(const Command &command) const {
    return !hasSizes || command.category != "dispatch";
  }
  /// A dispatch's kind, such as `contraction`, or else the command's category.
  std::string_view getKind(const Command &command) const;
  /// As in `f32[8,4], f32[4,2] -> f32[8,2]`, with at most `limit` operands and
  /// as many results.
  std::string describeShapes(const schema::Kernel &kernel,
                             size_t limit = SIZE_MAX) const;

  const schema::Module *module = nullptr;
  std::string_view function;
  std::vector<std::string> devices;
  std::vector<Run> runs;
  int64_t endNs = 0;
  uint64_t droppedRunCount = 0;
  bool hasSizes = false;
};

} // namespace weir::run
