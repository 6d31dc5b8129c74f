//===- ReduceKernels.cpp - A group of threads for each result -------------===//
// `split-reductions` and `regroup-long-rows` have already cut the long
// reductions into levels.

#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/ReductionGroup.h"

namespace weir::codegen::gpu {
namespace {

using stablehlo::ReduceOp;

/// A vector of a row that a thread holds in registers. If the row has ended,
/// `isInside` is false, and the thread holds the last vector again.
struct HeldVector {
  Index vector;
  Value isInside;
};

/// A body with no known identity may not commute, so it must take the elements
/// in order.
bool needsOrder(ReduceOp op) { return !getIdentity(op.getBody()); }

/// Has `group` compute the results of `op` at `point`, for the epilogue to use.
/// Each thread takes its `held` vectors, or without any, loops over its share.
void reduce(GpuBuilder &b, Evaluator &evaluator, ReductionGroup &group,
            ReduceOp op, const Point &point, int64_t lanes,
            ArrayRef<HeldVector> held = {}) {
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  Shape dims(op.getDimensions());
  llvm::sort(dims);
  Point source(shape.size());
  place(source, getOtherDims(std::ssize(shape), dims), point);
  auto combine = [&](ValueRange left, ValueRange right) {
    return evaluator.combine(op.getBody(), left, right);
  };
  Box reduced = getReducedBox(op), run = getRun(reduced);
  // Every thread starts from the initial values.
  Values inits =
      evaluator.getEach(op.getInitValues(), {}, weir::getLanes(point));
  auto addVector = [&](const Index &vector, ValueRange partials) {
    Index position = vector * lanes + b.lane(lanes);
    place(source, dims, delinearize(position, reduced.shape));
    Values elements = evaluator.getEach(op.getInputs(), source,
                                        lanes * weir::getLanes(point));
    if (lanes == 1)
      return combine(partials, elements);
    Value isLive = b.isLive(position % run.getCapacity(), run.getCount());
    for (auto [element, init] : llvm::zip_equal(elements, inits))
      element = evaluator.select(isLive, element, init);
    return combine(partials, evaluator.combineLanes(op.getBody(), elements));
  };

  Values partials = inits;
  if (held.empty())
    partials =
        group.fold(inVectors(reduced, lanes), inits, addVector, needsOrder(op));
  for (const auto &[vector, isInside] : held) {
    Values added = addVector(vector, partials);
    for (auto [partial, sum] : llvm::zip_equal(partials, added))
      partial = evaluator.select(isInside, sum, partial);
  }
  // Grouping ensures that the epilogue reads only this element.
  for (auto [result, total] :
       llvm::zip_equal(op.getResults(), group.combine(partials, combine)))
    evaluator.define(result,
                     [total = total](ArrayRef<Index>) { return total; });
}

/// This thread's share of one `part` of a row. All passes use the same, with no
/// loop and no branch, so they find each other's loads and results.
SmallVector<HeldVector> getHeldVectors(GpuBuilder &b, const Index &part,
                                       const Index &rank, int64_t vectors,
                                       bool inOrder) {
  int64_t size = b.config.getTile()[1] / b.config.getThreadTile()[1];
  int64_t share = llvm::divideCeilSigned(vectors, size * b.config.getSplitK());
  return llvm::map_to_vector(llvm::seq(share), [&](int64_t i) -> HeldVector {
    Index at = part * share * size + (inOrder ? rank * share + i //
                                              : i * size + rank);
    return {b.limit(at, vectors), b.isInside(at, vectors)};
  });
}

} // namespace

/// A softmax or a norm makes all its passes over a row in one kernel.
void emitRows(GpuBuilder &b, Evaluator &evaluator) {
  fusion::DispatchOp dispatch = evaluator.getDispatch();
  RowSpace space(dispatch);
  int64_t lanes = b.config.getThreadTile()[1], parts = b.config.getSplitK();
  Box groups = space.rows;
  groups.shape.push_back(parts);
  groups.extents.push_back(parts);
  ReductionGroup group(b, groups, /*isContiguous=*/true);
  Index row = group.getNumber() / parts, part = group.getNumber() % parts;

  SmallVector<ReduceOp> passes = getPasses(dispatch);
  SmallVector<HeldVector> held;
  b.reusesLoads = b.config.getHoldsRow();
  if (b.config.getHoldsRow())
    held = getHeldVectors(b, part, group.getRank(),
                          space.row.getCapacity() / lanes,
                          llvm::any_of(passes, needsOrder));
  for (ReduceOp op : dispatch.getOps<ReduceOp>()) {
    // Several rows may share the result of a shorter reduction.
    ArrayRef<int64_t> shape = shapeOf(op.getResult(0));
    Point point =
        delinearize(row / (space.rows.getCapacity() / product(shape)), shape);
    if (llvm::is_contained(passes, op))
      reduce(b, evaluator, group, op, point, lanes, held);
    else
      reduce(b, evaluator, group, op, point, /*lanes=*/1);
  }

  ArrayRef<int64_t> outerShape = space.rows.shape;
  Point outer = delinearize(row, outerShape);
  group.onLeader([&] {
    b.when(b.isInside(part, 1),
           [&] { evaluator.storeResults(outer, outerShape); });
  });
  Shape shape = joinDims(outerShape, space.row.shape);
  if (space.row.getCapacity() == 1)
    return;
  auto getPoint = [&](const Index &vector) {
    Point point = outer;
    point.append(delinearize(vector * lanes + b.lane(lanes), space.row.shape));
    return point;
  };
  if (held.empty())
    group.fold(inVectors(space.row, lanes), {},
               [&](const Index &vector, ValueRange) {
                 evaluator.storeResults(getPoint(vector), shape);
                 return Values();
               });
  // The results are computed first, so that no load has to wait for a store.
  for (const HeldVector &own : held)
    for (Value output : evaluator.getOutputs())
      if (countElements(output) == product(shape))
        evaluator.get(
            output, reshapePoint(getPoint(own.vector), shape, shapeOf(output)));
  for (const HeldVector &own : held)
    group.whenActive(own.isInside, [&] {
      evaluator.storeResults(getPoint(own.vector), shape);
    });
}

void emitColumns(GpuBuilder &b, Evaluator &evaluator) {
  auto op = cast<ReduceOp>(evaluator.getDispatch().getDominantOp());
  ArrayRef<int64_t> shape = shapeOf(op.getResult(0));
  int64_t lanes = b.config.getThreadTile()[0];
  ReductionGroup group(b, inVectors(getBox(op.getResult(0)), lanes),
                       reducesLastDim(op));
  Point point = delinearize(group.getNumber() * lanes + b.lane(lanes), shape);
  reduce(b, evaluator, group, op, point, b.config.getThreadTile()[1]);
  group.onLeader([&] { evaluator.storeResults(point, shape); });
}

} // namespace weir::codegen::gpu
