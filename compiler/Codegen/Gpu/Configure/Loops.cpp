//===- Loops.cpp - Vectors and squares for loops --------------------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"

namespace weir::codegen::gpu {
namespace {

/// Whether a thread should take twice `kLanes`, to move 16 bytes at a time: all
/// large tensors have narrow elements, and no op has a loop of its own.
bool isNarrow(fusion::DispatchOp dispatch, int64_t elements) {
  auto isWide = [&](Value tensor) {
    return getElementBytes(elementTypeOf(tensor)) > 2 &&
           countElements(tensor) > elements / kSectorElements;
  };
  return (dispatch.getKind() == fusion::Kind::Loop ||
          dispatch.getKind() == fusion::Kind::Update) &&
         llvm::none_of(dispatch.getInputs(), isWide) &&
         llvm::none_of(dispatch.getResults(), isWide);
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
  std::optional<int64_t> dim;
  for (auto transpose : dispatch.getOps<stablehlo::TransposeOp>())
    dim = dim ? dim : getContiguousDim(transpose, shape);
  int64_t run = dim ? shape.back() : getRun(getLoopBox(dispatch)).getCapacity();
  // A small tensor is better spread over more threads.
  int64_t busy = getBusyThreads(machine);
  int64_t lanes = prefer(machine, elements < busy ? 1 : getDividingLanes(run),
                         getDividingLanes(run));
  if (!dim && run % (2 * kLanes) == 0 && isNarrow(dispatch, elements))
    lanes =
        prefer(machine, elements < 8 * busy ? lanes : 2 * kLanes, 2 * kLanes);
  Config config = configureThreads(machine, GpuEmitter::Loop, elements, lanes);
  config.transposedDim = dim;
  return config;
}

} // namespace weir::codegen::gpu
