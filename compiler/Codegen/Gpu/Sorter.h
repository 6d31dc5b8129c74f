//===- Sorter.h - A stable merge sort of many lines at once ---------------===//

#pragma once

#include "compiler/Codegen/Gpu/Launches.h"

namespace weir::codegen::gpu {

/// What is sorted is records: an element's keys, and then where it stood.
struct Sorter {
  /// Gets the record of some rank in some line.
  using Finish =
      std::function<void(Launch, Index line, Index rank, ValueRange record)>;

  /// Adds the launches. The last one calls `finish` for each rank below `kept`.
  void sort(Launches &launches, const Finish &finish) const;
  /// The same, but leaves each field of the records in a tensor of words.
  SmallVector<Scratch> sortToScratch(Launches &launches) const;

  int64_t lines, length;
  /// How many of each line's first records are wanted.
  int64_t kept;
  /// In compute types.
  SmallVector<Type> keyTypes;
  std::function<Values(Launch, Index line, Index position)> getKeys;
  /// Whether the first keys go strictly before the second.
  std::function<Value(Launch, ValueRange, ValueRange)> isBefore;
};

} // namespace weir::codegen::gpu
