//===- LoopKernels.cpp - A thread for each vector of results --------------===//

#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {

void emitLoop(GpuBuilder &b, Evaluator &evaluator) {
  fusion::DispatchOp dispatch = evaluator.getDispatch();
  ArrayRef<int64_t> shape = getLoopShape(dispatch);
  auto store = [&](const Point &point) {
    if (auto update = dyn_cast_or_null<stablehlo::DynamicUpdateSliceOp>(
            dispatch.getDominantOp()))
      return evaluator.storeUpdate(update, point);
    evaluator.storeResults(point, shape);
  };
  int64_t lanes = b.config.getThreadTile()[0];
  std::optional<int64_t> dim = b.config.getTransposedDim();
  if (!dim)
    return b.forEachThread(product(shape) / lanes, [&](const Index &thread) {
      store(delinearize(thread * lanes + b.lane(lanes), shape));
    });

  // Threads take square tiles, so that loads and stores both coalesce.
  Shape threads(shape);
  threads[*dim] = llvm::divideCeilSigned(shape[*dim], kSectorElements);
  threads.back() /= lanes;
  threads.push_back(kSectorElements);
  b.forEachThread(product(threads), [&](const Index &thread) {
    Point point = delinearize(thread, threads);
    Index across = point[*dim] * kSectorElements + point.pop_back_val();
    point.back() = point.back() * lanes + b.lane(lanes);
    b.whenInside(across, shape[*dim], [&](Index inside) {
      point[*dim] = std::move(inside);
      store(point);
    });
  });
}

} // namespace weir::codegen::gpu
