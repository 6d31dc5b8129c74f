//===- Product.h - A contraction as the GPU's kernels see it --------------===//

#pragma once

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Codegen/Gpu/GpuBuilder.h"

namespace weir::codegen::gpu {

/// A slice of the depth is a multiple of this, which any tile's must divide.
inline constexpr int64_t kDepthUnit = 64;

/// A dot or a convolution as `batches` products of a left matrix with a right
/// one. A long depth is cut into slices, which count as batches, and which a
/// second kernel adds up. Columns are next to each other in the result, unless
/// there would be too few of them.
class Product {
public:
  struct Side {
    Value value;
    /// The rows of the left matrix, or the columns of the right one.
    int64_t size;
    /// Whether neighbours in memory are neighbours in depth.
    bool runsAlongDepth = false;
    /// Whether it is a convolution's input, whose points may lie outside it.
    bool isPadded = false;
    /// Of a whole product's batch, a step of its depth, and a row or column.
    std::function<Point(Index, Index, Index)> locate;
  };

  /// Nothing unless `op` is a contraction that is worth doing this way.
  static std::optional<Product> match(Operation *op);

  /// Exchanges the two sides, and so rows and columns.
  void transpose();
  /// Cuts the depth into about `count` slices.
  void slice(int64_t count);

  /// How many tiles of this size cover the batches, the rows and the columns.
  SmallVector<int64_t> countTiles(int64_t rows, int64_t columns) const {
    return {batches, llvm::divideCeilSigned(left.size, rows),
            llvm::divideCeilSigned(right.size, columns)};
  }

  /// The point of `side.value`, for indices that are in range.
  Point getPoint(const Side &side, const Index &batch, const Index &step,
                 const Index &free) const;
  /// The element there, in its own compute type. `step` or `free` may have
  /// lanes. It is zero for a step beyond the depth, up to the next multiple of
  /// `kDepthUnit`, and unspecified for a row or column beyond the last.
  Value get(GpuBuilder &b, Evaluator &evaluator, const Side &side,
            const Index &batch, const Index &step, const Index &free) const;
  /// The same in `sumType`, and a vector if there are lanes.
  Value getFactor(GpuBuilder &b, Evaluator &evaluator, const Side &side,
                  const Index &batch, const Index &step,
                  const Index &free) const;

  /// Applies the fused consumers to the sums of neighbouring columns, and
  /// stores the results. `column` is a multiple of their number. Rows and
  /// columns beyond the last are dropped.
  void finish(GpuBuilder &b, Evaluator &evaluator, const Index &batch,
              const Index &row, const Index &column, Value sums) const;
  /// The same for whole sums, at a point of the result.
  void finishAt(GpuBuilder &b, Evaluator &evaluator, const Point &point,
                Value sums) const;

  Side left, right;
  Value result;
  Type sumType;
  /// These count slices as products of their own.
  int64_t batches = 1, depth = 1;
  int64_t slices = 1, wholeDepth = 1;
  /// Where `finish` leaves the sums of slices: [slice, element of the result].
  Buffer partials{};

private:
  void describe(stablehlo::DotGeneralOp op);
  void describe(stablehlo::ConvolutionOp op);

  std::function<Point(Index, Index, Index)> locateResult;
};

} // namespace weir::codegen::gpu
