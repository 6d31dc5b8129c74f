//===- Evaluator.h - Any fused op's elements at a point -------------------===//
// A target writes only the loops around a dispatch's dominant op. For all else
// it asks the evaluator, which follows a value back to the dispatch's inputs.

#pragma once

#include "compiler/Codegen/Common/Access.h"
#include "compiler/Codegen/Common/KernelBuilder.h"

namespace weir::codegen {

/// Every element here is in its compute type (see `Elementwise.h`). It is a
/// vector if the point has lanes, unless all lanes would be equal.
class Evaluator {
public:
  /// `pointers` has the address of each input, and then of each result.
  Evaluator(KernelBuilder &b, fusion::DispatchOp dispatch, ValueRange pointers);

  KernelBuilder &getBuilder() { return b; }
  fusion::DispatchOp getDispatch() { return dispatch; }
  /// The values that the dispatch gives as its results.
  ValueRange getOutputs();

  Value get(Value value, ArrayRef<Index> point);
  /// `get` for each of `values`, as vectors of `lanes`.
  Values getEach(ValueRange values, ArrayRef<Index> point, int64_t lanes);
  /// `get`, or `filler` where the point lies outside the tensor.
  Value getOr(Value value, ArrayRef<Index> point, Value filler);

  /// From now on `source` gives the elements of `value`.
  void define(Value value, std::function<Value(ArrayRef<Index>)> source);

  /// Stores every result with as many elements as `shape`, at the position of
  /// `point` in that shape. All are computed before any is stored.
  void storeResults(ArrayRef<Index> point, ArrayRef<int64_t> shape);
  Value loadResult(unsigned index, ArrayRef<Index> point);
  void storeResult(unsigned index, ArrayRef<Index> point, Value element);
  /// Stores the element at `point` of the update in its place.
  void storeUpdate(stablehlo::DynamicUpdateSliceOp op, const Point &point);

  /// Applies the scalar body of an op such as a reduction.
  Values apply(Region &body, ValueRange arguments);
  Values combine(Region &body, ValueRange left, ValueRange right);
  /// Combines the lanes of vectors, whose length is a power of two. It keeps
  /// their order unless the body is known to commute.
  Values combineLanes(Region &body, Values values);

  /// The integer at `point` of `value`, clamped to [0, count).
  Index getIndex(Value value, ArrayRef<Index> point, int64_t count);

  /// Where the window starts that holds this point of a scatter's updates, and
  /// whether it fits as a whole. As in XLA, one that does not is dropped.
  std::pair<Point, Value> getWindowStart(const Indexing &indexing,
                                         ArrayRef<int64_t> shape,
                                         const Point &packed);

  /// The buffer and the offset that `get` would load, if it does no more.
  std::optional<std::pair<Buffer, Index>> locate(Value value,
                                                 const Point &point);
  std::pair<Buffer, Index> locateResult(unsigned index, ArrayRef<Index> point);

private:
  Values evaluate(Operation *op, ArrayRef<Index> point);
  Value evaluate(stablehlo::PadOp op, ArrayRef<Index> point);
  Value evaluate(stablehlo::GatherOp op, ArrayRef<Index> point);
  Value concatenate(ValueRange inputs, int64_t dim, Point point);
  Value select(Value condition, Value onTrue, Value onFalse);

  // The ops that need a loop for each element, in EvaluateLoops.cpp.
  Values evaluate(stablehlo::ReduceOp op, ArrayRef<Index> point);
  Values reduceAcrossLanes(stablehlo::ReduceOp op, const Point &source,
                           ArrayRef<int64_t> dims, int64_t innerDims,
                           int64_t lanes);
  Values evaluate(stablehlo::ReduceWindowOp op, ArrayRef<Index> point);
  Value evaluate(stablehlo::ConvolutionOp op, ArrayRef<Index> point);

  struct Known {
    Point point;
    unsigned scope;
    Values results;
  };

  KernelBuilder &b;
  fusion::DispatchOp dispatch;
  SmallVector<Buffer> inputs, results;
  DenseMap<Value, std::function<Value(ArrayRef<Index>)>> sources;
  DenseMap<Operation *, SmallVector<Known, 1>> known;
  /// Whether the point may lie outside its tensor, in lanes that go unused.
  bool speculating = false;
};

/// The element type in which a contraction with this result is summed.
Type getSumType(Type resultElement);

/// Makes such a sum an element of the result. A narrow float stays wide.
Value finishSum(KernelBuilder &b, Value sum, Type resultElement);

/// `sum + left * right`, for floats or integers.
Value multiplyAdd(KernelBuilder &b, Value left, Value right, Value sum);

} // namespace weir::codegen
