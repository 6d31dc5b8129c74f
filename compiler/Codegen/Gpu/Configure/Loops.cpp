//===- Loops.cpp - Vectors and squares for loops --------------------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"

namespace weir::codegen::gpu {
namespace {

/// The dimension of `shape`, other than the last, along which a transposed
/// input of the same size is contiguous.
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

} // namespace

Config configureThreads(const Machine &machine, GpuEmitter emitter,
                        int64_t elements, int64_t lanes) {
  int64_t threads = llvm::PowerOf2Ceil(std::min(
      std::max(elements / lanes, machine.subgroupSize), kWorkgroupThreads));
  return {emitter, {threads * lanes}, {lanes}};
}

Config configureLoop(const Machine &machine, fusion::DispatchOp dispatch) {
  ArrayRef<int64_t> shape = getLoopShape(dispatch);
  int64_t elements = product(shape);
  auto dim = findTransposedDim(dispatch.getBody().front(), shape);
  // A small tensor is better spread over more threads.
  int64_t lanes =
      elements < getBusyThreads(machine)
          ? 1
          : getDividingLanes(dim ? shape.back()
                                 : getRun(getLoopBox(dispatch)).getCapacity());
  Config config = configureThreads(machine, GpuEmitter::Loop, elements, lanes);
  config.transposedDim = dim;
  return config;
}

} // namespace weir::codegen::gpu
