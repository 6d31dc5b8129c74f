//===- Reductions.cpp - Groups of threads for reductions ------------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"

namespace weir::codegen::gpu {

std::pair<int64_t, int64_t> chooseGroups(const Machine &machine, int64_t sums,
                                         int64_t vectors, bool isContiguous) {
  // With fewer vectors than this each, threads spend longer on combining.
  constexpr int64_t kMinVectors = 4, kLargestSubgroup = 128;
  // Coalescing: enough adjacent threads must read adjacent elements.
  int64_t most = kWorkgroupThreads, least = 1;
  if (isContiguous)
    least = std::min(floorToPowerOfTwo(vectors / 2), kSectorElements);
  else
    most /= std::min<int64_t>(llvm::PowerOf2Ceil(sums), kSectorElements);
  int64_t wanted =
      std::max(2 * getBusyThreads(machine) / sums, vectors / kWorkgroupThreads);
  int64_t size = std::clamp(
      floorToPowerOfTwo(std::min(vectors / kMinVectors, wanted)), least, most);
  size = prefer(machine, size, most);
  bool isFew = sums * size <= kLargestSubgroup;
  return {(isFew ? kLargestSubgroup : kWorkgroupThreads) / size, size};
}

Config configureReduction(const Machine &machine, stablehlo::ReduceOp op) {
  bool isRows = getRowSize(op) != 0, isContiguous = reducesLastDim(op);
  int64_t length = getReducedSize(op), lanes = 1;
  if (isRows)
    lanes = getDividingLanes(
        getReducedRun(cast<fusion::DispatchOp>(op->getParentOp())));
  else if (op.getNumResults() <= 2) // More vectors overflow shared memory.
    lanes = getDividingLanes(shapeOf(op.getOperand(0)).back());
  Shape subTile = isContiguous ? Shape{1, lanes} : Shape{lanes, 1};
  auto [groups, size] =
      chooseGroups(machine, countElements(op.getResult(0)) / subTile[0],
                   length / subTile[1], isContiguous);
  return {isRows ? GpuEmitter::Rows : GpuEmitter::Columns,
          {groups * subTile[0], size * subTile[1]},
          subTile};
}

} // namespace weir::codegen::gpu
