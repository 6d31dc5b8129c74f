//===- LoopKernels.cpp - A thread for each vector of results --------------===//

#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {

void emitLoop(GpuBuilder &b, Evaluator &evaluator) {
  fusion::DispatchOp dispatch = evaluator.getDispatch();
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

  // Threads take square tiles, so that loads and stores both coalesce.
  Box threads = box;
  for (auto [own, step] : {std::pair(*dim, kSectorElements),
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
    b.whenInside(across, shape[*dim], [&](Index inside) {
      point[*dim] = std::move(inside);
      store(point);
    });
  });
}

} // namespace weir::codegen::gpu
