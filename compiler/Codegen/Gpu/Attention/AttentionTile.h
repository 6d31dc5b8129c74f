//===- AttentionTile.h - What the GPUs' attention kernels share -----------===//
// A workgroup takes a tile of rows through the blocks of keys that it can see,
// for some or all columns of the values.

#pragma once

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Gpu/Products/Gemm.h"

namespace weir::codegen::gpu {

/// Rows and columns count from the corner of the workgroup's tile.
class AttentionTile {
protected:
  using Combiner = function_ref<Value(Value, Value)>;

  /// Launches the workgroups, each for `columns` of the values.
  AttentionTile(GpuBuilder &b, Evaluator &evaluator, int64_t columns);

  /// The position of `row` among the op's rows, or of any row if it is padding.
  Index locateRow(const Index &row);
  /// Applies the op's body to the `raw` scores of the row at `position`, and
  /// hides those past the last key.
  Value modifyScores(Value raw, const Index &position, const Index &key);
  KeyLoop getKeyLoop();
  /// The least of all threads' `maxima`, for those of their `rows` that live.
  Value getLeastMax(ArrayRef<Index> rows, ValueRange maxima);
  /// Finishes a vector of `kLanes` weighted values of the row at `position`.
  void storeVector(const Index &position, const Index &column, Value vector,
                   Value max, Value sum);

  /// `init` may be null.
  Value foldLanes(Value init, Value vector, Combiner combiner);
  /// Gives each `count` neighbouring threads of a warp their combination.
  Value combineNeighbours(Value value, int64_t count, Combiner combiner);

  GpuBuilder &b;
  Evaluator &evaluator;
  Attention attention;
  int64_t threads, tileRows, blockKeys;
  Index thread, batch, part;
  /// Queries times keys, and weights times values.
  Gemm scoring, weighting;
  const std::function<Value(Value, Value)> add = [&b = b](Value x, Value y) {
    return (Expr(b, x) + Expr(b, y)).value();
  };
  /// Drops a NaN, which reaches the sums through its own weight.
  const std::function<Value(Value, Value)> getHigher = [&b = b](Value x,
                                                                Value y) {
    return arith::MaxNumFOp::create(b, x, y).getResult();
  };

private:
  Value reduceWorkgroup(Value value, Combiner combiner);

  Buffer exchanged{};
};

} // namespace weir::codegen::gpu
