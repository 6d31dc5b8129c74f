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

ReductionGroup makeGroup(GpuBuilder &b, ReduceOp op) {
  DenseI64ArrayAttr lanes = b.config.getThreadTile();
  return {b, countElements(op.getResult(0)) / lanes[0],
          getReducedSize(op) / lanes[1], reducesLastDim(op)};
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
  auto addVector = [&](const Index &vector, ValueRange partials) {
    place(source, dims,
          delinearize(vector * lanes + b.lane(lanes), pick(shape, dims)));
    Values elements = evaluator.getEach(op.getInputs(), source,
                                        lanes * weir::getLanes(point));
    if (lanes > 1)
      elements = evaluator.combineLanes(op.getBody(), elements);
    return combine(partials, elements);
  };

  // A body with no known identity may not commute, so it must take the elements
  // in order. Every thread starts from the initial values.
  Values inits =
      evaluator.getEach(op.getInitValues(), {}, weir::getLanes(point));
  bool inOrder = !getIdentity(op.getBody());
  Values totals = group.combine(group.fold(inits, addVector, inOrder), combine);
  // Grouping ensures that the epilogue reads only this element.
  for (auto [result, total] : llvm::zip_equal(op.getResults(), totals))
    evaluator.define(result,
                     [total = total](ArrayRef<Index>) { return total; });
}

} // namespace

/// A softmax or a norm makes all its passes over a row in one kernel.
void emitRows(GpuBuilder &b, Evaluator &evaluator) {
  auto first = cast<ReduceOp>(evaluator.getDispatch().getDominantOp());
  ReductionGroup group = makeGroup(b, first);
  for (ReduceOp op : first->getBlock()->getOps<ReduceOp>())
    reduce(b, evaluator, group, op,
           delinearize(group.getNumber(), shapeOf(op.getResult(0))));

  ArrayRef<int64_t> outerShape = shapeOf(first.getResult(0));
  Point outer = delinearize(group.getNumber(), outerShape);
  group.onLeader([&] { evaluator.storeResults(outer, outerShape); });
  Shape rowShape = pick(shapeOf(first.getOperand(0)), getSortedDims(first));
  if (product(rowShape) == 1)
    return;
  int64_t lanes = b.config.getThreadTile()[1];
  group.fold({}, [&](const Index &vector, ValueRange) {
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
  ReductionGroup group = makeGroup(b, op);
  Point point = delinearize(group.getNumber() * lanes + b.lane(lanes), shape);
  reduce(b, evaluator, group, op, point);
  group.onLeader([&] { evaluator.storeResults(point, shape); });
}

} // namespace weir::codegen::gpu
