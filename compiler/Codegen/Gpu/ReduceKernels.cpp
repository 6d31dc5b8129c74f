//===- ReduceKernels.cpp - A group of threads for each result -------------===//
// `split-reductions` has already cut the long reductions into levels.

#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/ReductionGroup.h"

namespace weir::codegen::gpu {
namespace {

using stablehlo::ReduceOp;

Shape getSortedDims(ReduceOp op) {
  Shape dims(op.getDimensions());
  llvm::sort(dims);
  return dims;
}

/// Has `group` compute the results of `op` at `point`, for the epilogue to use.
void reduce(GpuBuilder &b, Evaluator &evaluator, ReductionGroup &group,
            ReduceOp op, const Point &point) {
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  int64_t lanes = b.config.getThreadTile()[1];
  Shape dims = getSortedDims(op);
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

  // A body with no known identity may not commute, so it must take the elements
  // in order.
  bool inOrder = !getIdentity(op.getBody());
  Values totals = group.combine(
      group.fold(inVectors(reduced, lanes), inits, addVector, inOrder),
      combine);
  // Grouping ensures that the epilogue reads only this element.
  for (auto [result, total] : llvm::zip_equal(op.getResults(), totals))
    evaluator.define(result,
                     [total = total](ArrayRef<Index>) { return total; });
}

} // namespace

/// A softmax or a norm makes all its passes over a row in one kernel.
void emitRows(GpuBuilder &b, Evaluator &evaluator) {
  auto first = cast<ReduceOp>(evaluator.getDispatch().getDominantOp());
  RowSpace space(evaluator.getDispatch());
  ReductionGroup group(b, space.rows, /*isContiguous=*/true);
  for (ReduceOp op : first->getBlock()->getOps<ReduceOp>())
    reduce(b, evaluator, group, op,
           delinearize(group.getNumber(), shapeOf(op.getResult(0))));

  ArrayRef<int64_t> outerShape = space.rows.shape;
  Point outer = delinearize(group.getNumber(), outerShape);
  group.onLeader([&] { evaluator.storeResults(outer, outerShape); });
  ArrayRef<int64_t> rowShape = space.row.shape;
  if (product(rowShape) == 1)
    return;
  int64_t lanes = b.config.getThreadTile()[1];
  group.fold(
      inVectors(space.row, lanes), {}, [&](const Index &vector, ValueRange) {
        Point point = outer;
        point.append(delinearize(vector * lanes + b.lane(lanes), rowShape));
        evaluator.storeResults(point, joinDims(outerShape, rowShape));
        return Values();
      });
}

void emitColumns(GpuBuilder &b, Evaluator &evaluator) {
  auto op = cast<ReduceOp>(evaluator.getDispatch().getDominantOp());
  ArrayRef<int64_t> shape = shapeOf(op.getResult(0));
  int64_t lanes = b.config.getThreadTile()[0];
  ReductionGroup group(b, inVectors(getBox(op.getResult(0)), lanes),
                       reducesLastDim(op));
  Point point = delinearize(group.getNumber() * lanes + b.lane(lanes), shape);
  reduce(b, evaluator, group, op, point);
  group.onLeader([&] { evaluator.storeResults(point, shape); });
}

} // namespace weir::codegen::gpu
