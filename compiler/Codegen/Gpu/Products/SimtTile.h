//===- SimtTile.h - The tiles of a GEMM without tensor cores --------------===//

#pragma once

#include "compiler/Codegen/Gpu/Products/NarrowOperand.h"

namespace weir::codegen::gpu {

/// Holds an operand as [stage, K, M or N], in the accumulators' type.
class SimtTile : public SharedTile {
public:
  /// The stages lie at `start` in `memory`, or by default in a new array.
  SimtTile(Gemm &gemm, const Gemm::Operand &operand, const Index &thread,
           Buffer memory = {}, int64_t start = 0);
  /// The size of all stages.
  static int64_t countElements(GpuBuilder &b, const Gemm::Operand &operand);

  Values startCopy(const Index &k, const Index &) override;
  void endCopy(const Index &stage, ValueRange registers) override;

  /// Where vector `number` of `count` starts, for the thread at `position`.
  /// Neighbouring threads have neighbouring vectors, in different banks.
  Index getVectorStart(const Index &position, const Index &number,
                       int64_t count) const {
    return position * kLanes + number * (operand.tileSize / count);
  }
  Values loadVectors(const Index &stage, const Index &k, const Index &position,
                     int64_t count);
  /// Adds one stage of this tile times `rhs` to the sums of the thread at
  /// `position`, which are vectors by rows.
  Values multiply(SimtTile &rhs, const Index &stage, ArrayRef<Index> position,
                  Values sums);

private:
  struct Corner {
    Index k, mn;
  };
  Index locate(const Index &stage, const Index &k, const Index &mn) const {
    return start + (stage * tileK + k) * stride + mn;
  }

  Gemm &gemm;
  GpuBuilder &b;
  const Gemm::Operand &operand;
  int64_t tileK, stride, start;
  Buffer shared;
  /// The size of the blocks that this thread copies, and where they start.
  int64_t lanesK = 1, lanesMn = 2;
  SmallVector<Corner, 2> corners;
  std::optional<NarrowCopy> narrow;
};

/// Row `row` of `sums`, which has `rows`. With this an epilogue can be a loop,
/// and is written once and not for each row.
Values selectRow(GpuBuilder &b, ValueRange sums, int64_t rows,
                 const Index &row);

} // namespace weir::codegen::gpu
