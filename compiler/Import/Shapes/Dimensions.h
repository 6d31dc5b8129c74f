//===- Dimensions.h - The ranges that `--dim` gives -----------------------===//

#pragma once

#include "compiler/Dialects/Weir/Extents.h"

namespace weir::importer {

/// The least and the greatest value of a dimension.
struct Bounds {
  /// Kernels read dimensions as 32-bit integers.
  static constexpr int64_t kLimit = INT32_MAX;

  int64_t min = 0, max = kLimit;
};

/// The dimensions of all the programs in one module. Equal names share a range.
class Dimensions {
public:
  /// Takes the text of each `--dim`.
  LogicalResult parse(MLIRContext *context, ArrayRef<std::string> flags);

  /// The dimension that the user knows by one of `names`, within the `bounds`
  /// that the program sets. Its size is a constant if it has only one value.
  FailureOr<NamedDimension> get(ArrayRef<std::string> names, Bounds bounds,
                                Location location);

  /// Refuses each flag that `get` was never asked about.
  LogicalResult checkAllUsed(MLIRContext *context) const;
  /// Whether `get` has failed for lack of a flag.
  bool lacksFlag() const { return isFlagMissing; }

private:
  struct Flag {
    std::string name;
    Bounds bounds;
    SmallVector<int64_t> choices;
    bool isUsed = false;
  };

  std::vector<Flag> flags;
  /// The names that programs have, by their slots.
  std::vector<std::string> slots;
  bool isFlagMissing = false;
};

} // namespace weir::importer
