//===- Access.h - Where in memory an operand's elements lie ---------------===//

#pragma once

#include "compiler/Analysis/Contraction.h"

namespace weir::codegen {

/// An element of one of a dispatch's inputs.
struct Access {
  BlockArgument input;
  Point point;
};

/// Where a dynamic slice starts, given the index op and how many starts fit.
using GetStart = function_ref<Index(Value, int64_t)>;

/// Follows the element at `point` of `value` back through views, dynamic slices
/// and one conversion. Gives nothing if any other op makes it.
std::optional<Access> traceAccess(Value value, Point point, GetStart getStart);

/// The same, where any start is possible.
std::optional<Access> traceAccess(Value value, Point point, IndexPool &pool);

/// Where a dynamic slice, or update, of `sizes` has `point` in `whole`.
Point shiftPoint(Point point, ValueRange starts, ArrayRef<int64_t> sizes,
                 ArrayRef<int64_t> whole, GetStart getStart);

/// The dimension numbers that a gather and a scatter have in common. The
/// `packed` tensor is the gather's result or the scatter's updates.
struct Indexing {
  explicit Indexing(stablehlo::GatherOp op);
  explicit Indexing(stablehlo::ScatterOp op);

  /// The point of `indices` that gives a start along `startDims[component]`.
  Point getIndexPoint(ArrayRef<Index> packed, int64_t component) const;
  /// The point of the operand, in a window that has this `start`.
  Point getWindowPoint(ArrayRef<Index> packed, ArrayRef<Index> start) const;

  Value indices;
  int64_t indexVectorDim;
  ArrayRef<int64_t> startDims, operandBatchDims, indexBatchDims;
  /// The window's dimensions in the packed tensor and in the operand.
  ArrayRef<int64_t> packedWindowDims;
  SmallVector<int64_t> operandWindowDims;
  /// The window's size along every dimension of the operand.
  SmallVector<int64_t> windowShape;

private:
  Point getBatchPoint(ArrayRef<Index> packed) const;
};

} // namespace weir::codegen
