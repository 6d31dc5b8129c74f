//===- ReduceKernels.cpp - Reductions, with a team for each result --------===//
// Fusion has already cut the long ones into levels.

#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/Team.h"

namespace weir::codegen::gpu {
namespace {

using stablehlo::ReduceOp;

SmallVector<int64_t> getSortedDims(ReduceOp op) {
  auto dims = llvm::to_vector(op.getDimensions());
  llvm::sort(dims);
  return dims;
}

/// Has `team` compute the results of `op` at `point`, and defines them. Each of
/// its steps takes `stepLanes` elements, which must be 1 if `point` has lanes.
void reduce(Launch launch, Team &team, ReduceOp op, const Point &point,
            int64_t stepLanes) {
  GpuBuilder &b = launch.b;
  Evaluator &evaluator = launch.evaluator;
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  SmallVector<int64_t> dims = getSortedDims(op);
  Point source(shape.size());
  place(source, getOtherDims(std::ssize(shape), dims), point);
  auto combine = [&](ValueRange left, ValueRange right) {
    return evaluator.combine(op.getBody(), left, right);
  };
  auto addStep = [&](const Index &step, ValueRange partials) {
    place(source, dims,
          delinearize(step * stepLanes + b.lane(stepLanes), pick(shape, dims)));
    Values elements = evaluator.getEach(op.getInputs(), source,
                                        stepLanes * weir::getLanes(point));
    if (stepLanes > 1)
      elements = evaluator.combineLanes(op.getBody(), elements);
    return combine(partials, elements);
  };

  // A body with no known identity may not commute, so it must meet the elements
  // in order. Every member starts from the initial values.
  Values inits =
      evaluator.getEach(op.getInitValues(), {}, weir::getLanes(point));
  bool inOrder = !getIdentity(op.getBody());
  Values totals = team.combine(team.fold(inits, addStep, inOrder), combine);
  // Fusion lets no consumer use any other element of a result.
  for (auto [result, total] : llvm::zip_equal(op.getResults(), totals))
    evaluator.define(result,
                     [total = total](ArrayRef<Index>) { return total; });
}

} // namespace

/// A softmax or a norm makes all its passes over a row in one kernel.
void emitRows(Launch launch, ReduceOp first) {
  GpuBuilder &b = launch.b;
  Evaluator &evaluator = launch.evaluator;
  ArrayRef<int64_t> outerShape = shapeOf(first.getResult(0));
  SmallVector<int64_t, 4> rowShape =
      pick(shapeOf(first.getOperand(0)), getSortedDims(first));
  int64_t rowSize = product(rowShape), lanes = getDividingLanes(rowSize);
  Team team(b, product(outerShape), rowSize / lanes, Team::Neighbours::Steps);
  for (ReduceOp op : first->getBlock()->getOps<ReduceOp>())
    reduce(launch, team, op,
           delinearize(team.getItem(), shapeOf(op.getResult(0))), lanes);

  Point outer = delinearize(team.getItem(), outerShape);
  team.lead([&] { evaluator.storeResults(outer, outerShape); });
  if (rowSize == 1)
    return;
  SmallVector<int64_t> shape(outerShape);
  llvm::append_range(shape, rowShape);
  team.fold({}, [&](const Index &step, ValueRange) {
    Point point = outer;
    point.append(delinearize(step * lanes + b.lane(lanes), rowShape));
    evaluator.storeResults(point, shape);
    return Values();
  });
}

void emitColumns(Launch launch, ReduceOp op) {
  GpuBuilder &b = launch.b;
  ArrayRef<int64_t> input = shapeOf(op.getOperand(0));
  ArrayRef<int64_t> shape = shapeOf(op.getResult(0));
  int64_t length = product(pick(input, op.getDimensions()));
  bool isLastReduced =
      llvm::is_contained(op.getDimensions(), std::ssize(input) - 1);
  // Vectors of many operands would not fit in shared memory.
  int64_t lanes = op.getNumResults() <= 2 ? getDividingLanes(input.back()) : 1;
  int64_t stepLanes = isLastReduced ? lanes : 1;
  int64_t itemLanes = isLastReduced ? 1 : lanes;
  Team team(b, product(shape) / itemLanes, length / stepLanes,
            isLastReduced ? Team::Neighbours::Steps : Team::Neighbours::Items);
  Point point =
      delinearize(team.getItem() * itemLanes + b.lane(itemLanes), shape);
  reduce(launch, team, op, point, stepLanes);
  team.lead([&] { launch.evaluator.storeResults(point, shape); });
}

} // namespace weir::codegen::gpu
