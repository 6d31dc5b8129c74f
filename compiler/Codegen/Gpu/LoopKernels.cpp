//===- LoopKernels.cpp - Kernels with a thread for each few elements ------===//

#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {
namespace {

/// Memory moves in sectors of 32 bytes, or this many words.
constexpr int64_t kSectorElements = 8;

/// The dimension of `shape`, other than the last, along which a transposed
/// input of the same size has its neighbours.
std::optional<int64_t> findTransposedDim(Block &body, ArrayRef<int64_t> shape) {
  IndexPool pool;
  for (auto transpose : body.getOps<stablehlo::TransposeOp>()) {
    if (countElements(transpose) != product(shape))
      continue;
    Point point = pool.getPoint(shape);
    Point source = getOperandPoint(
        transpose, reshapePoint(point, shape, shapeOf(transpose)));
    Index offset = linearize(source, shapeOf(transpose.getOperand()));
    for (int64_t dim = 0; dim + 1 < std::ssize(shape); ++dim)
      if (shape[dim] >= kSectorElements && offset.getStride(point[dim]) == 1)
        return dim;
  }
  return std::nullopt;
}

/// Neighbouring threads take neighbouring vectors of `shape`. Under a transpose
/// they take small squares, so that both sides use whole sectors.
void sweep(Launch launch, ArrayRef<int64_t> shape,
           function_ref<void(Point)> body) {
  GpuBuilder &b = launch.b;
  int64_t elements = product(shape);
  std::optional<int64_t> dim = findTransposedDim(
      launch.evaluator.getDispatch().getBody().front(), shape);
  // A small tensor is better spread over more threads.
  int64_t lanes = elements < kEnoughThreads
                      ? 1
                      : getDividingLanes(dim ? shape.back() : elements);
  if (!dim)
    return b.forEachThread(elements / lanes, [&](const Index &thread) {
      body(delinearize(thread * lanes + b.lane(lanes), shape));
    });

  SmallVector<int64_t> threads(shape);
  threads[*dim] = llvm::divideCeilSigned(shape[*dim], kSectorElements);
  threads.back() /= lanes;
  threads.push_back(kSectorElements);
  b.forEachThread(product(threads), [&](const Index &thread) {
    Point point = delinearize(thread, threads);
    Index across = point[*dim] * kSectorElements + point.pop_back_val();
    point.back() = point.back() * lanes + b.lane(lanes);
    b.whenInside(across, shape[*dim], [&](Index inside) {
      point[*dim] = std::move(inside);
      body(point);
    });
  });
}

} // namespace

void emitLoop(Launch launch) {
  Evaluator &evaluator = launch.evaluator;
  // A window is simplest to index in its own shape.
  Operation *dominant = evaluator.getDispatch().getDominantOp();
  ArrayRef<int64_t> shape =
      shapeOf(dominant ? dominant->getResult(0) : evaluator.getOutputs()[0]);
  sweep(launch, shape,
        [&](const Point &point) { evaluator.storeResults(point, shape); });
}

void emitUpdate(Launch launch, stablehlo::DynamicUpdateSliceOp op) {
  sweep(launch, shapeOf(op.getUpdate()),
        [&](const Point &point) { launch.evaluator.storeUpdate(op, point); });
}

} // namespace weir::codegen::gpu
