//===- Reductions.cpp - Groups of threads for reductions ------------------===//

#include "compiler/Analysis/Values.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Config.h"
#include "compiler/Codegen/Gpu/Configure/Configure.h"

#include <numeric>

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;

constexpr int64_t kLargestSubgroup = 128;
/// The most elements of a row that a thread holds in registers.
constexpr int64_t kMaxHeld = 32;

int64_t countGroups(int64_t sums, int64_t size) {
  bool isFew = sums * size <= kLargestSubgroup;
  return (isFew ? kLargestSubgroup : kWorkgroupThreads) / size;
}

/// How many elements of a row a thread can hold, before it runs out of
/// registers or its code grows too long.
int64_t countHeld(DispatchOp dispatch, int64_t rows) {
  constexpr int64_t kMaxWords = 64, kMaxOps = 1024, kLongOp = 8;
  // The values that a pass computes or loads, and those that a later one needs.
  DenseMap<Value, Operation *> passOf;
  DenseSet<Value> kept;
  int64_t ops = 1, words = 0;
  auto keep = [&](Value value) {
    if (kept.insert(value).second)
      words += divideCeilSigned(getElementBytes(elementTypeOf(value)), 4);
  };
  for (Operation &pass : dispatch.getBody().front()) {
    if (!isa<stablehlo::ReduceOp, fusion::YieldOp>(pass))
      continue;
    if (pass.getNumRegions() != 0)
      ops += std::ssize(pass.getRegion(0).front().getOperations());
    SmallVector<Value> pending(pass.getOperands());
    while (!pending.empty()) {
      // A conversion seldom leaves both its operand and its result in use.
      Value value = lookThrough<stablehlo::ConvertOp>(
          traceViews(pending.pop_back_val()).first);
      if (countElements(value) <= rows || getSplatElement(value))
        continue;
      auto [entry, isNew] = passOf.try_emplace(value, &pass);
      if (entry->second != &pass)
        keep(value);
      Operation *op = value.getDefiningOp();
      if (isNew && op)
        llvm::append_range(pending, op->getOperands());
      if (isNew)
        ops += op && (isTranscendental(op) || isa<stablehlo::DivOp>(op))
                   ? kLongOp
                   : 1;
    }
  }
  // The results take the place of what was kept for them.
  int64_t results = llvm::count_if(dispatch.getResults(), [&](Value result) {
    return countElements(result) > rows;
  });
  return std::min({kMaxHeld, kMaxOps / ops,
                   kMaxWords / std::max({words, results, int64_t{1}})});
}

/// Vectors of 16 bytes, also if all tensors of all `elements` have 16 bits.
int64_t chooseRowLanes(DispatchOp dispatch, int64_t elements) {
  auto isWide = [&](Value tensor) {
    return getElementBytes(elementTypeOf(tensor)) >
           (countElements(tensor) * 2 > elements ? 2 : 4);
  };
  bool hasWide = llvm::any_of(
      llvm::concat<Value>(dispatch.getInputs(), dispatch.getResults()),
      [&](Value tensor) { return !isSizeTable(tensor) && isWide(tensor); });
  return hasWide ? kLanes : 2 * kLanes;
}

/// The length of blocks that fill the GPU. It is in whole vectors, and if
/// possible divides `length`.
int64_t chooseBlock(const Machine &machine, int64_t rows, int64_t length,
                    int64_t mostBlocks) {
  constexpr int64_t kUnit = 2 * kLanes;
  int64_t most =
      std::clamp(floorToPowerOfTwo(rows * length / (2 * machine.cores)),
                 kUnit * kWorkgroupThreads, kMaxHeld * kWorkgroupThreads);
  most = std::max<int64_t>(most, llvm::alignTo(2 * length / mostBlocks, kUnit));
  for (int64_t block = most; 2 * block > most; block -= kUnit)
    if (length % block == 0)
      return block;
  return most;
}

/// `best`, unless a stress test cuts a row that need not be.
int64_t preferBlock(const Machine &machine, int64_t best, int64_t length) {
  return best == length && length >= kWorkgroupThreads
             ? prefer(machine, best, llvm::alignTo(length / 3, 2 * kLanes))
             : best;
}

} // namespace

std::pair<int64_t, int64_t> chooseGroups(const Machine &machine, int64_t sums,
                                         int64_t vectors, bool isContiguous) {
  // With fewer vectors than this each, threads spend longer on combining.
  constexpr int64_t kMinVectors = 4;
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
  return {countGroups(sums, size), size};
}

int64_t chooseRowBlock(const Machine &machine, int64_t rows, int64_t length) {
  // With more rows, the loads of many workgroups overlap.
  bool isLong =
      length > 2 * kMaxHeld * kWorkgroupThreads && rows < 4 * machine.cores;
  return preferBlock(
      machine,
      isLong ? chooseBlock(machine, rows, length, kWorkgroupThreads) : length,
      length);
}

int64_t chooseScanBlock(const Machine &machine, int64_t rows, int64_t length) {
  // A group goes through its block step by step, and through all the totals.
  // Blocks stop growing before they pass lavapipe's limit on a thread's loops.
  int64_t mostBlocks = std::max<int64_t>(4096, length >> 16);
  int64_t steps = rows < machine.cores ? 4 : 32;
  bool isLong = length > steps * kLanes * kWorkgroupThreads;
  return preferBlock(
      machine, isLong ? chooseBlock(machine, rows, length, mostBlocks) : length,
      length);
}

Config configureRows(const Machine &machine, DispatchOp dispatch) {
  RowSpace space(dispatch);
  int64_t rows = space.rows.getCapacity(), length = space.row.getCapacity();
  int64_t held = hasWholeRows(dispatch) ? countHeld(dispatch, rows) : 0;
  int64_t lanes = std::gcd(getReducedRun(dispatch),
                           chooseRowLanes(dispatch, rows * length));
  int64_t vectors = length / lanes, most = held / lanes;
  int64_t size = chooseGroups(machine, rows, vectors, true).second, parts = 1;

  // Few rows are spread over as many threads as they have vectors.
  bool isFew = rows * vectors <= getBusyThreads(machine);
  int64_t share =
      std::clamp<int64_t>(isFew ? 1 : kLanes, 1, std::max<int64_t>(most, 1));
  int64_t wide =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(divideCeilSigned(vectors, share)),
                          size, kWorkgroupThreads);
  bool holds = wide * most >= vectors && prefer(machine, 1, 0);
  if (getPasses(dispatch).empty()) {
    parts = divideCeilSigned(vectors, wide * share);
    holds = true;
  }
  size = holds ? wide : size;
  Config config{GpuEmitter::Rows,
                {countGroups(rows * parts, size), size * lanes},
                {1, lanes}};
  config.splitK = parts;
  config.holdsRow = holds;
  return config;
}

Config configureColumns(const Machine &machine, stablehlo::ReduceOp op) {
  // More vectors overflow shared memory.
  int64_t lanes = op.getNumResults() <= 2
                      ? getDividingLanes(shapeOf(op.getOperand(0)).back())
                      : 1;
  bool isContiguous = reducesLastDim(op);
  Shape subTile = isContiguous ? Shape{1, lanes} : Shape{lanes, 1};
  auto [groups, size] =
      chooseGroups(machine, countElements(op.getResult(0)) / subTile[0],
                   getReducedSize(op) / subTile[1], isContiguous);
  return {
      GpuEmitter::Columns, {groups * subTile[0], size * subTile[1]}, subTile};
}

Config configureScan(const Machine &machine, ScanOp op) {
  int64_t block = shapeOf(op).back(), blocks = countElements(op) / block;
  int64_t lanes = getDividingLanes(block);
  // A group of one warp needs no barriers, but takes more steps.
  bool isMany = blocks * kWarpThreads >= getBusyThreads(machine);
  int64_t size = std::min<int64_t>(
      llvm::PowerOf2Ceil(block / lanes),
      isMany && block <= kMaxHeld * kWarpThreads * lanes ? kWarpThreads
                                                         : kWorkgroupThreads);
  size = prefer(machine, size, std::max<int64_t>(size / 4, 1));
  return {
      GpuEmitter::Scan, {countGroups(blocks, size), size * lanes}, {1, lanes}};
}

} // namespace weir::codegen::gpu
