//===- Access.h - Where in memory an operand's elements lie ---------------===//

#pragma once

#include "compiler/Analysis/Contraction.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"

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

/// For the element at `packed` of a gather's result or a scatter's updates: the
/// point of `indices` that has its window's start along `startDims[component]`.
Point getIndexPoint(const Indexing &indexing, ArrayRef<Index> packed,
                    int64_t component);
/// The point of the operand for that element, given its window's `start`.
Point getWindowPoint(const Indexing &indexing, ArrayRef<Index> packed,
                     ArrayRef<Index> start);

} // namespace weir::codegen
