//===- Evaluator.h - Any fused op's elements at a point -------------------===//
// A target writes only the loops around a dispatch's dominant op. For the
// prologue and the epilogue it asks the evaluator, which follows a value back
// to the dispatch's inputs, as XLA's elemental emitter does.

#pragma once

#include "compiler/Codegen/Common/Access.h"
#include "compiler/Codegen/Common/KernelBuilder.h"

namespace weir::codegen {

/// Every element here is in its compute type (see `Elementwise.h`). A point
/// that has lanes gives a vector, or a scalar if all lanes would be equal.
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
  /// `get`, or `filler` where the point lies outside `extents`, which are by
  /// default the whole tensor.
  Value getOr(Value value, ArrayRef<Index> point, Value filler,
              ArrayRef<Size> extents = {});
  /// `onTrue` if `condition` is null.
  Value select(Value condition, Value onTrue, Value onFalse);

  /// Makes `get` call `source` for the elements of `value`. This is how an
  /// epilogue reads a contraction's accumulators.
  void define(Value value, std::function<Value(ArrayRef<Index>)> source);
  /// Makes `get` give `element` for just this point of `op`'s one result.
  void remember(Operation *op, const Point &point, Value element) {
    known[op].push_back({point, b.getScope(), {element}});
  }
  /// From now on, a narrow float type that the dispatch only moves is neither
  /// decoded nor encoded: its elements here are in the storage type.
  void keepMovesEncoded();

  /// Runs the epilogue at `point` of `shape`, and stores each result that has
  /// as many elements as `shape`. All loads come before the first store.
  void storeResults(ArrayRef<Index> point, ArrayRef<int64_t> shape);
  Value loadResult(unsigned index, ArrayRef<Index> point);
  void storeResult(unsigned index, ArrayRef<Index> point, Value element);
  /// Stores the element at `point` of the update in its place.
  void storeUpdate(stablehlo::DynamicUpdateSliceOp op, const Point &point);

  /// Applies the scalar body of an op such as a reduction.
  Values apply(Region &body, ValueRange arguments);
  Values combine(Region &body, ValueRange left, ValueRange right);
  /// A horizontal reduction of vectors whose length is a power of two. Lanes
  /// are combined in order, unless `body` is known to commute.
  Values combineLanes(Region &body, Values values);

  /// The integer at `point` of `value`, clamped to [0, count).
  Index getIndex(Value value, ArrayRef<Index> point, int64_t count);
  /// For an operand of the dispatch's dot: how many of its rows in `batch` need
  /// a result, as `weir.live_rows` says. Null if all of them do.
  Value countLiveRows(Value operand, const Index &batch);

  /// The start of the window that holds `packed`, a point of a scatter's
  /// updates, and whether that window is in bounds. As in XLA, a window that is
  /// not is dropped.
  std::pair<Point, Value> getWindowStart(const Indexing &indexing,
                                         ArrayRef<int64_t> shape,
                                         const Point &packed);

  /// `traceElement`, with the starts as they are at run time, which it loads.
  Element trace(Value value, const Point &point);
  /// The buffer and the offset that `get` would load, if `get` would only load.
  std::optional<std::pair<Buffer, Index>> locate(Value value,
                                                 const Point &point);
  std::pair<Buffer, Index> locateResult(unsigned index, ArrayRef<Index> point);

private:
  bool isEncoded(Value value) const;
  Values evaluate(Operation *op, ArrayRef<Index> point);
  Value evaluate(stablehlo::PadOp op, ArrayRef<Index> point);
  Value evaluate(DequantizeOp op, ArrayRef<Index> point);
  Value concatenate(ValueRange inputs, int64_t dim, Point point);

  // In EvaluateSizes.cpp.
  Value evaluate(ShiftOp op, ArrayRef<Index> point);
  Value evaluate(RegroupOp op, ArrayRef<Index> point);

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
  struct KnownIndex {
    Point point;
    unsigned scope;
    Index index;
  };

  KernelBuilder &b;
  fusion::DispatchOp dispatch;
  SmallVector<Buffer> inputs, results;
  DenseMap<Value, std::function<Value(ArrayRef<Index>)>> sources;
  DenseMap<Operation *, SmallVector<Known, 1>> known;
  DenseMap<std::pair<Value, int64_t>, SmallVector<KnownIndex, 0>> knownIndices;
  SmallVector<Type, 1> encodedTypes;
  /// Whether the point may lie outside its tensor, in lanes that go unused.
  bool speculating = false;
};

/// The type of the accumulators of a contraction with this result.
Type getAccumulatorType(Type resultElement);

/// Converts an accumulator to the result's compute type.
Value convertAccumulator(KernelBuilder &b, Value sum, Type resultElement);

/// The codes that start `shift` bits into `words` of `op`, as f32.
Value decodeCodes(KernelBuilder &b, DequantizeOp op, Value words,
                  const Index &shift);

/// `sum + left * right`, for floats or integers.
Value multiplyAdd(KernelBuilder &b, Value left, Value right, Value sum);

} // namespace weir::codegen
