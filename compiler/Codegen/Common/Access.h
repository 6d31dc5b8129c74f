//===- Access.h - Where in memory an operand's elements lie ---------------===//

#pragma once

#include "compiler/Analysis/Contraction.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Dequantize.h"

namespace weir::codegen {

/// An element of one of a dispatch's inputs.
struct Access {
  BlockArgument input;
  Point point;
};

/// Gives the start of a dynamic slice or of a gather's window, from the element
/// that holds the start and the number of starts that are in bounds.
using GetStart = function_ref<Index(Value, ArrayRef<Index>, int64_t)>;

/// An element of any value in a dispatch.
struct Element {
  Value value;
  Point point;
};

/// Follows the element at `point` of `value` back through views, dynamic
/// slices, gathers and one conversion, to an input or to any other op's result.
Element traceElement(Value value, Point point, GetStart getStart);
/// The same, with a new unknown for each start. It has no stride along any
/// variable that selects among the starts of a gather.
Element traceElement(Value value, Point point, IndexPool &pool);

/// `traceElement`, but nothing unless that ends at an input.
std::optional<Access> traceAccess(Value value, Point point, GetStart getStart);
std::optional<Access> traceAccess(Value value, Point point, IndexPool &pool);

/// For the element at `point` of a dequantize: the point of its word, and the
/// point of its block's scale, zero and offset.
Point getWordPoint(DequantizeOp op, ArrayRef<Index> point);
Point getBlockPoint(DequantizeOp op, ArrayRef<Index> point);

/// Maps `point` of a dynamic slice or update of shape `sizes` to the point of
/// the tensor of shape `whole`.
Point shiftPoint(Point point, ValueRange starts, ArrayRef<int64_t> sizes,
                 ArrayRef<int64_t> whole, GetStart getStart);

/// The shape whose points the `loop` emitter visits.
ArrayRef<int64_t> getLoopShape(fusion::DispatchOp dispatch);
/// That shape, and the part of it that is needed.
Box getLoopBox(fusion::DispatchOp dispatch);

/// The loops of a `rows` dispatch, and the parts that any of its passes need.
struct RowSpace {
  explicit RowSpace(fusion::DispatchOp dispatch);

  /// The shape of the first reduction's result, and what each element reduces.
  /// A GPU's passes may add smaller reductions, which do not count, and larger
  /// results, which then give the row.
  Box rows, row;
};

/// For the element at `packed` of a gather's result or a scatter's updates: the
/// point of `indices` that has its window's start along `startDims[component]`.
Point getIndexPoint(const Indexing &indexing, ArrayRef<Index> packed,
                    int64_t component);
/// The point of the operand for that element, given its window's `start`.
Point getWindowPoint(const Indexing &indexing, ArrayRef<Index> packed,
                     ArrayRef<Index> start);
/// The point of the operand that a gather has at `packed`.
Point getGatheredPoint(stablehlo::GatherOp op, ArrayRef<Index> packed,
                       GetStart getStart);

} // namespace weir::codegen
