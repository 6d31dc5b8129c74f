//===- StridedCopy.h - A copy of many runs of bytes, as one command -------===//
// The second column of a 3x2 array of f32, copied to a dense array, is
// `{.from = 4, .to = 0, .runBytes = 4, .axes = {{3, 8, 4}}}`.

#pragma once

#include "runtime/hal/Device.h"

namespace weir::hal {

/// Offsets and strides are in bytes. The runs of the destination must not
/// overlap; those of the source may.
struct StridedCopy {
  struct Axis {
    uint64_t count;
    /// The strides. Only the source's may be negative.
    int64_t from, to;
  };

  /// Where the first run starts.
  uint64_t from = 0, to = 0;
  /// Zero if there is nothing to copy.
  uint64_t runBytes = 0;
  /// Innermost first.
  std::vector<Axis> axes;

  /// Adds an outer axis, merged into the run or the last axis where it can be.
  void addAxis(Axis axis);
  /// The bytes of all runs together.
  uint64_t sizeBytes() const;
  /// One past the highest byte that is read, and that is written.
  uint64_t sourceEnd() const;
  uint64_t destinationEnd() const;
  /// The offsets of the byte at `position`, counted through all runs in order.
  std::pair<uint64_t, uint64_t> locate(uint64_t position) const;
  /// The widest access, of at most 16 bytes, that all runs are aligned to.
  uint32_t unitBytes() const;
  /// For a kernel that copies such units: the axis within a run, then `axes`.
  std::vector<Axis> getUnitAxes() const;

  /// The copy's two halves, by way of dense bytes at `offset`.
  StridedCopy packTo(uint64_t offset) const;
  StridedCopy unpackFrom(uint64_t offset) const;

  /// A copy between two slots: a plain one if there are no axes.
  Command toCommand(uint32_t sourceSlot, uint32_t destinationSlot) const;
  /// Fails unless the ranges start at zero, in two slots, and hold all runs.
  Status check(const Range &source, const Range &destination) const;
  /// Copies positions `[begin, end)` in host memory.
  void run(const std::byte *source, std::byte *destination, uint64_t begin = 0,
           uint64_t end = UINT64_MAX) const;
};

} // namespace weir::hal
