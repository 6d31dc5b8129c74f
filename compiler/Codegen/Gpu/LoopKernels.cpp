//===- LoopKernels.cpp - A thread for each vector of results --------------===//

#include "compiler/Codegen/Gpu/Kernels.h"

#include <numeric>

namespace weir::codegen::gpu {

/// Loads the squares that a thread takes of the transposes that are contiguous
/// along `dim`, a column at a time, and gives the evaluator their `rows`.
static void loadSquares(GpuBuilder &b, Evaluator &evaluator,
                        ArrayRef<int64_t> shape, int64_t dim,
                        ArrayRef<Point> rows) {
  int64_t lanes = weir::getLanes(rows[0]);
  for (auto op : evaluator.getDispatch().getOps<stablehlo::TransposeOp>()) {
    if (getContiguousDim(op, shape) != dim)
      continue;
    auto columns = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
      Point column = rows[0];
      column[dim] = column[dim] + b.lane(std::ssize(rows));
      column.back() = column.back() - b.lane(lanes) + i;
      return b.splat(
          evaluator.get(op, reshapePoint(column, shape, shapeOf(op))),
          std::ssize(rows));
    });
    for (auto [i, row] : llvm::enumerate(rows))
      evaluator.remember(
          op, reshapePoint(row, shape, shapeOf(op)),
          b.join(llvm::map_to_vector(columns, [&, i = i](Value column) {
            return b.takeLanes(column, i, 1);
          })));
  }
}

void emitLoop(GpuBuilder &b, Evaluator &evaluator) {
  fusion::DispatchOp dispatch = evaluator.getDispatch();
  evaluator.keepMovesEncoded();
  Box box = getLoopBox(dispatch);
  ArrayRef<int64_t> shape = box.shape;
  auto store = [&](const Point &point) {
    if (auto update = dyn_cast_or_null<stablehlo::DynamicUpdateSliceOp>(
            dispatch.getDominantOp()))
      return evaluator.storeUpdate(update, point);
    evaluator.storeResults(point, shape);
  };
  int64_t lanes = b.config.getThreadTile()[0];
  std::optional<int64_t> dim = b.config.getTransposedDim();
  if (!dim)
    return b.forEachThread(inVectors(box, lanes), [&](const Index &thread) {
      store(delinearize(thread * lanes + b.lane(lanes), shape));
    });

  // Each thread takes a square, and neighbours take neighbouring ones in both
  // directions, so that loads and stores both use whole sectors.
  int64_t height = std::gcd(shape[*dim], lanes);
  Box threads = box;
  for (auto [own, step] : {std::pair(*dim, kSectorElements * height),
                           std::pair(std::ssize(shape) - 1, lanes)}) {
    threads.shape[own] = llvm::divideCeilSigned(shape[own], step);
    threads.extents[own] = divideCeil(box.extents[own], step);
  }
  threads.shape.push_back(kSectorElements);
  threads.extents.push_back(kSectorElements);
  b.forEachThread(threads, [&](const Index &thread) {
    Point point = delinearize(thread, threads.shape);
    Index across = point[*dim] * kSectorElements + point.pop_back_val();
    point.back() = point.back() * lanes + b.lane(lanes);
    b.whenInside(across, shape[*dim] / height, [&](const Index &square) {
      SmallVector<Point, 4> rows(height, point);
      for (auto [i, row] : llvm::enumerate(rows))
        row[*dim] = square * height + i;
      if (height > 1)
        loadSquares(b, evaluator, shape, *dim, rows);
      llvm::for_each(rows, store);
    });
  });
}

} // namespace weir::codegen::gpu
