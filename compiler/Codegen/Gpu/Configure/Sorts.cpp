//===- Sorts.cpp - Emitters and tiles for sorts and scatters --------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"
#include "compiler/Codegen/Gpu/Configure/Configure.h"

namespace weir::codegen::gpu {
namespace {

constexpr int64_t kMinRecords = 32, kMaxWays = 8;

/// The most records in `bytes` of shared memory, and in the threads' registers.
int64_t countRecords(fusion::DispatchOp dispatch, int64_t bytes) {
  constexpr int64_t kMaxOwnRecords = 16;
  SortSpace sort(dispatch.getDominantOp());
  int64_t recordBytes =
      sort.holdsPosition ? getElementBytes(getOffsetType(dispatch)) : 0;
  for (unsigned i : sort.held)
    recordBytes +=
        std::max<int64_t>(getElementBytes(elementTypeOf(sort.inputs[i])), 4);
  return std::clamp(floorToPowerOfTwo(bytes / recordBytes), kMinRecords,
                    kMaxOwnRecords * kWorkgroupThreads);
}

/// Whether a launch over `elements` spends its time on waiting, and not on
/// moving bytes.
bool isSmall(const Machine &machine, int64_t elements) {
  return elements <= 8 * getBusyThreads(machine);
}

int64_t countMerges(int64_t length, int64_t run) {
  return divideCeilSigned(llvm::Log2_64_Ceil(divideCeilSigned(length, run)),
                          llvm::Log2_64(kMaxWays));
}

Config configureAtomics(const Machine &machine, const ScatterSpace &space) {
  constexpr int64_t kMinUpdatesEach = 8, kMinSteps = 4, kMaxSteps = 1024;
  int64_t updates = space.rows * space.columns;
  Config config = configureThreads(machine, GpuEmitter::AtomicScatter, updates,
                                   space.getAtomicLanes());
  Value result = space.scatter->getResult(0);
  int64_t least = kMinUpdatesEach * countElements(result),
          tile = config.tile[0];
  if (2 * fusion::getSizeBytes(result.getType()) > machine.sharedMemoryBytes)
    return config;
  // A workgroup's copy must be worth clearing, and adding to the result.
  int64_t steps = std::clamp(
      divideCeilSigned(std::max(least, updates / (8 * machine.cores)), tile),
      kMinSteps, kMaxSteps);
  config.chunk = updates >= least ? prefer(machine, steps * tile, 0)
                                  : prefer(machine, 0, tile);
  return config;
}

} // namespace

/// The tile is the records that a workgroup sorts. A longer line is split.
Config configureSort(const Machine &machine, fusion::DispatchOp dispatch) {
  constexpr int64_t kUsualRecords = 8;
  Operation *op = dispatch.getDominantOp();
  SortSpace sort(op);
  int64_t most = countRecords(dispatch, machine.sharedMemoryBytes);
  // Shorter runs keep more of the GPU busy, unless they cost a launch.
  bool halves =
      sort.kept == sort.length && most > kMinRecords &&
      isSmall(machine, sort.lines * sort.length) &&
      countMerges(sort.length, most / 2) == countMerges(sort.length, most);
  int64_t run = sort.run;
  if (!isa<SortRunsOp>(op))
    run = std::min(run, prefer(machine, halves ? most / 2 : most, kMinRecords));

  // The more records a thread takes, the fewer searches there are in all.
  int64_t all = llvm::PowerOf2Ceil(sort.lines * std::max(sort.length, run));
  int64_t each =
      prefer(machine, all / getBusyThreads(machine), kUsualRecords / 2);
  each = std::min({floorToPowerOfTwo(each), kUsualRecords, run,
                   floorToPowerOfTwo(most / kWorkgroupThreads)});
  each = std::max(each, run / kWorkgroupThreads);
  int64_t records =
      run < sort.run || isa<SortRunsOp>(op)
          ? run
          : std::clamp(all, run, std::min(each * kWorkgroupThreads, most));
  return {GpuEmitter::Sort, {std::max(records, kMinRecords)}, {each}};
}

int64_t chooseWays(const Machine &machine, const SortSpace &sort, int64_t tile,
                   int64_t length, int64_t run) {
  // The few elements that a top-k keeps of each run are better sorted again.
  if (length <= tile || run * kMaxWays <= tile)
    return 1;
  // Finding the pieces of many runs takes more loads than merging them does.
  int64_t ways = std::min<int64_t>(
      llvm::PowerOf2Ceil(divideCeilSigned(length, run)), kMaxWays);
  int64_t results =
      countKept(length, ways * run, std::min(ways * run, sort.kept))
          .getConstant();
  ways = isSmall(machine, sort.lines * results) ? ways : 2;
  return prefer(machine, ways, ways == 2 ? 4 : 2);
}

Config configureMerge(const Machine &machine, fusion::DispatchOp dispatch) {
  Operation *op = dispatch.getDominantOp();
  SortSpace sort(op);
  // The rest leaves room for the search.
  int64_t most = countRecords(dispatch, machine.sharedMemoryBytes / 3 * 2);
  if (isSmall(machine, countElements(op->getResult(0))))
    most = std::min(most, kLanes * kWorkgroupThreads);
  int64_t records =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(sort.kept + sort.ways - 2),
                          std::min(most, kWorkgroupThreads), most);
  records = prefer(machine, records, std::min(most, 2 * kMinRecords));
  return {GpuEmitter::Merge,
          {records},
          {divideCeilSigned(records, kWorkgroupThreads)}};
}

Config configureScatter(const Machine &machine, Operation *op) {
  constexpr int64_t kMaxSerialRows = 32, kMinChunk = 256;
  // Where updates overwrite, each thread may look through all rows.
  constexpr int64_t kMaxSearchedRows = 128, kMaxSearches = 1 << 26;
  ScatterSpace space(op);
  auto forRows = [&](GpuEmitter emitter, int64_t rows) {
    return configureThreads(machine, emitter, rows * space.columns,
                            getDividingLanes(space.columns));
  };
  if (isa<CombineUpdatesOp>(op))
    return forRows(GpuEmitter::CombineUpdates, shapeOf(op->getResult(0))[0]);
  if (op == space.scatter && !space.mayCollide())
    return forRows(GpuEmitter::Scatter, space.rows);
  if (op == space.scatter && space.hasAtomic(machine.computeCapability))
    return configureAtomics(machine, space);
  if (op == space.scatter && space.overwrites() &&
      space.rows <= kMaxSearchedRows &&
      space.rows * space.rows * space.columns <= kMaxSearches &&
      prefer(machine, 1, 0))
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
