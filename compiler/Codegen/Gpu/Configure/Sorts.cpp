//===- Sorts.cpp - Emitters and tiles for sorts and scatters --------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"

namespace weir::codegen::gpu {

/// The tile is the records that a workgroup sorts. A longer line is split.
Config configureSort(const Machine &machine, fusion::DispatchOp dispatch) {
  constexpr int64_t kMinRecords = 32, kMaxRecords = 1024;
  SortSpace sort(dispatch.getDominantOp());
  int64_t recordBytes = getElementBytes(getOffsetType(dispatch));
  for (unsigned key : sort.keys)
    recordBytes +=
        std::max<int64_t>(getElementBytes(elementTypeOf(sort.inputs[key])), 4);
  // Each record is held twice, and two workgroups should fit.
  int64_t most = std::clamp(
      floorToPowerOfTwo(machine.sharedMemoryBytes / (4 * recordBytes)),
      kMinRecords, kMaxRecords);
  int64_t run = std::min(sort.run, prefer(machine, most, kMinRecords));
  int64_t threads = std::clamp<int64_t>(
      llvm::PowerOf2Ceil(sort.lines * run), kMinRecords,
      std::min(run < sort.run ? run : most, kWorkgroupThreads));
  int64_t records = std::max(run, threads);
  return {GpuEmitter::Sort, {records}, {records / threads}};
}

Config configureScatter(const Machine &machine, Operation *op) {
  constexpr int64_t kMaxSerialRows = 32, kMinChunk = 256;
  ScatterSpace space(op);
  auto forRows = [&](GpuEmitter emitter, int64_t rows) {
    return configureThreads(machine, emitter, rows * space.columns,
                            getDividingLanes(space.columns));
  };
  if (isa<CombineUpdatesOp>(op))
    return forRows(GpuEmitter::CombineUpdates, shapeOf(op->getResult(0))[0]);
  if (op == space.scatter && !space.mayCollide())
    return forRows(GpuEmitter::Scatter, space.rows);
  if (op == space.scatter && space.rows <= kMaxSerialRows)
    return forRows(GpuEmitter::SerialScatter, 1);
  // Chunks of sqrt(rows) bound each thread's work by about sqrt(rows).
  Config config = forRows(GpuEmitter::SortedScatter, space.rows);
  int64_t chunk =
      std::max(kMinChunk, int64_t{1} << llvm::Log2_64(space.rows) / 2);
  config.chunk = chunk < space.rows && space.isAssociative() ? chunk : 0;
  return config;
}

} // namespace weir::codegen::gpu
