//===- Configure.cpp - Choose each GPU kernel's emitter and tiles ---------===//
// Every choice is made here, from the kind, the shapes and the machine.
// Ensures: each dispatch has a `#codegen.gpu`. One that it had already stays.

#include "compiler/Codegen/Gpu/Configure.h"

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Weir/Experts.h"

#include <bit>

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;
using fusion::Kind;
using llvm::divideCeilSigned;

constexpr int64_t kWorkgroupThreads = 256;

/// The fields of `#codegen.gpu`. `subTile` is a thread's tile, or a warp's.
struct Config {
  GpuEmitter emitter;
  Shape tile, subTile;
  int64_t stages = 0, splitK = 1, chunk = 0;
  bool swap = false;
  std::optional<int64_t> transposedDim = {};
  bool integerDot = false;

  int64_t getThreads() const {
    return product(tile) / product(subTile) *
           (emitter == GpuEmitter::TensorCores ? kWarpThreads : 1);
  }
};

/// About how many threads keep the whole GPU busy.
int64_t getBusyThreads(const Machine &machine) {
  return llvm::PowerOf2Ceil(machine.cores * kWorkgroupThreads);
}

int64_t floorToPowerOfTwo(int64_t value) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(value, 1));
}

/// `best`, unless a stress test asks for any valid choice.
int64_t prefer(const Machine &machine, int64_t best, int64_t other) {
  return chooseCheapest(
      machine, std::array{best, other},
      [&](int64_t choice) { return choice != best; }, 31 * best + other);
}

/// A thread for each vector of `lanes` among `elements`.
Config configureThreads(const Machine &machine, GpuEmitter emitter,
                        int64_t elements, int64_t lanes) {
  int64_t threads = llvm::PowerOf2Ceil(std::min(
      std::max(elements / lanes, machine.subgroupSize), kWorkgroupThreads));
  return {emitter, {threads * lanes}, {lanes}};
}

// Loops.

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

Config configureLoop(const Machine &machine, DispatchOp dispatch) {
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

// Reductions.

/// For `sums` reductions of `vectors` vectors each: the reductions per
/// workgroup, and the threads per reduction.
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
    lanes =
        getDividingLanes(getReducedRun(cast<DispatchOp>(op->getParentOp())));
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

// Contractions.

/// M x N for a workgroup, and for each of its threads or warps.
struct Tile {
  int64_t m, n, subM, subN;
};
constexpr int64_t kSimtTileK = 8, kTensorCoreTileK = 32;
constexpr Tile kSimtTiles[] = {
    {128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {64, 64, 8, 8},
    {32, 128, 8, 8},  {128, 32, 8, 8}, {32, 64, 8, 8},  {64, 32, 8, 8},
    {16, 128, 8, 8},  {128, 16, 8, 8}, {8, 128, 8, 4},  {128, 8, 4, 8},
    {64, 64, 4, 4},   {32, 32, 4, 4},  {16, 32, 4, 4}};
constexpr Tile kTensorCoreTiles[] = {
    {128, 128, 64, 64}, {128, 64, 64, 32}, {64, 128, 32, 64}, {64, 64, 32, 32},
    {32, 64, 16, 32},   {64, 32, 32, 16},  {16, 64, 16, 16},  {64, 16, 16, 16}};

int64_t countTiles(const Contraction &gemm, int64_t m, int64_t n) {
  int64_t down = divideCeilSigned(gemm.lhs.size, m);
  int64_t across = gemm.batches * divideCeilSigned(gemm.rhs.size, n);
  // An expert's rows end anywhere, and the tiles past them cost nothing.
  bool endsEarly = gemm.lhs.value.getDefiningOp<LiveRowsOp>();
  return endsEarly ? (down + 1) * across / 2 : down * across;
}

/// K is split where it is too long, or where `threads` would leave the GPU
/// idle. `threadsPerSum` threads already share each sum.
int64_t chooseSplitK(const Machine &machine, int64_t sizeK, int64_t threads,
                     int64_t threadsPerSum = 1) {
  // A longer sum would pile up rounding errors and loop for too long, and a
  // shorter one would spend its time on storing partial sums.
  constexpr int64_t kMaxSum = 8192, kMinSum = 256;
  int64_t splits = std::max(
      {int64_t{1}, divideCeilSigned(sizeK, kMaxSum * threadsPerSum),
       std::min(getBusyThreads(machine) / 4 / (threads * threadsPerSum),
                sizeK / (kMinSum * threadsPerSum))});
  return divideCeilSigned(
      sizeK, getSplitKRange(sizeK, prefer(machine, splits, splits + 2)));
}

Config configureTiles(const Machine &machine, const Contraction &gemm,
                      GpuEmitter emitter, Tile tile, int64_t k, int stages) {
  Config config{emitter, {tile.m, tile.n, k}, {tile.subM, tile.subN, k}};
  config.stages = stages;
  // With a long K, partial sums are small beside the operands, so tensor cores
  // split it until each multiprocessor has about two workgroups.
  bool isLong = gemm.getK() >= 16 * std::min(gemm.lhs.size, gemm.rhs.size);
  int64_t threads = emitter == GpuEmitter::TensorCores && isLong
                        ? kWarpThreads
                        : config.getThreads();
  config.splitK = chooseSplitK(machine, gemm.getK(),
                               countTiles(gemm, tile.m, tile.n) * threads);
  return config;
}

/// A narrow operand needs a longer K than `k` to be read in whole sectors. It
/// gets what fits in `room`, given the bytes of shared memory for each
/// position.
int64_t chooseTileK(const Contraction &gemm, int64_t k, int64_t longest,
                    int64_t bytesForEach, int64_t room) {
  if (!Packing::find(gemm, gemm.lhs) && !Packing::find(gemm, gemm.rhs))
    return k;
  return std::clamp(floorToPowerOfTwo(room / bytesForEach), k, longest);
}

Config configureSimtGemm(const Machine &machine, const Contraction &gemm) {
  constexpr int64_t kMaxAccumulatorBytes = 256, kStages = 2;
  int64_t bytes =
      std::max<int64_t>(getElementBytes(elementTypeOf(gemm.result)), 4);
  // The multiply-adds with their padding, the loads from shared and global
  // memory that each takes, and a little for leaving much of the GPU idle.
  auto getCost = [&](const Tile &tile) {
    if (tile.subM * tile.subN * bytes > kMaxAccumulatorBytes ||
        kStages * kSimtTileK * (tile.m + tile.n + 2 * kLanes) * bytes >
            machine.sharedMemoryBytes)
      return HUGE_VAL;
    int64_t workgroups = countTiles(gemm, tile.m, tile.n);
    int64_t threads = tile.m / tile.subM * (tile.n / tile.subN);
    double loads =
        4.0 / tile.subM + 4.0 / tile.subN + 12.0 / tile.m + 12.0 / tile.n;
    return workgroups * tile.m * tile.n * (1 + loads) *
           (1 + getIdleShare(machine, workgroups) * threads / 1024);
  };
  Tile tile = chooseCheapest(machine, kSimtTiles, getCost);
  int64_t k = chooseTileK(gemm, kSimtTileK, 2 * kSimtTileK,
                          kStages * (tile.m + tile.n + 2 * kLanes) * bytes,
                          machine.sharedMemoryBytes / 8 * 5);
  return configureTiles(machine, gemm, GpuEmitter::Gemm, tile, k, kStages);
}

Config configureTensorCores(const Machine &machine, const Contraction &gemm) {
  // Only asynchronous copies can fill a third stage.
  int stages = machine.computeCapability >= kAmpere ? 3 : 2;
  constexpr int64_t kElementBytes = 2;
  // The time of the busiest multiprocessor: its tiles' arithmetic and loads.
  auto getCost = [&](const Tile &tile) {
    constexpr double kLoadCost = 64;
    if (stages * kTensorCoreTileK * (tile.m + tile.n) * kElementBytes >
        machine.sharedMemoryBytes)
      return HUGE_VAL;
    return divideCeilSigned(countTiles(gemm, tile.m, tile.n), machine.cores) *
           (tile.m * tile.n + kLoadCost * (tile.m + tile.n));
  };
  Tile tile = chooseCheapest(machine, kTensorCoreTiles, getCost);
  int64_t k = chooseTileK(gemm, kTensorCoreTileK, kSplitKUnit,
                          stages * (tile.m + tile.n) * kElementBytes,
                          machine.sharedMemoryBytes);
  return configureTiles(machine, gemm, GpuEmitter::TensorCores, tile, k,
                        stages);
}

/// Up to this M, a GEMV reads each element of the right operand just once.
constexpr int64_t kGemvRows = 4;

/// A thread takes four vectors of four words, if its sums fit in registers.
Config configureNarrowGemv(const Machine &machine, const Contraction &gemm,
                           const Packing &packing) {
  constexpr int64_t kMaxSums = 32, kMaxActivations = 4096;
  bool isContiguous = isKMajor(gemm.rhs);
  int64_t m = std::min(gemm.lhs.size, kGemvRows), sizeK = gemm.getK();
  int64_t k = packing.word.k * kLanes;
  int64_t n = std::clamp(floorToPowerOfTwo(kMaxSums / m), packing.word.mn,
                         packing.word.mn * kLanes);
  int64_t sums = countTiles(gemm, m, n);
  // Coalescing along N leaves a sum few threads, so K may have to be split.
  int64_t most =
      std::min(floorToPowerOfTwo(kMaxActivations / (m * k)),
               kWorkgroupThreads / (isContiguous ? 1 : kSectorElements));
  int64_t splitK = std::max(
      chooseSplitK(machine, sizeK, sums, machine.subgroupSize),
      std::min(getBusyThreads(machine) / sums, sizeK / (2 * k)) / most);
  int64_t range = getSplitKRange(sizeK, splitK);
  splitK = divideCeilSigned(sizeK, range);
  // More threads than a wide GEMV has keep as many bytes in flight.
  auto [groups, size] = chooseGroups(
      machine, divideCeilSigned(sums * splitK, 4), 2 * range / k, isContiguous);
  int64_t threads = groups * size;
  size = std::clamp<int64_t>(size, 2, most);
  Config config{GpuEmitter::NarrowGemv,
                {m, threads / size * n, size * k},
                {m, n, k},
                0,
                splitK};
  config.integerDot = fitsIntegerDot(packing, machine.computeCapability);
  return config;
}

Config configureGemv(const Machine &machine, const Contraction &gemm) {
  if (std::optional<Packing> packing = Packing::find(gemm, gemm.rhs))
    return configureNarrowGemv(machine, gemm, *packing);
  int64_t m = std::min(gemm.lhs.size, kGemvRows), sizeK = gemm.getK();
  int64_t n = gemm.rhs.size >= kLanes ? kLanes : 1;
  int64_t sums = countTiles(gemm, m, n);
  int64_t splitK = chooseSplitK(machine, sizeK, sums, machine.subgroupSize);
  int64_t range = splitK == 1 ? sizeK : getSplitKRange(sizeK, splitK);
  bool isContiguous = isKMajor(gemm.rhs);
  int64_t k = isContiguous ? getDividingLanes(range) : 1;
  auto [groups, size] =
      chooseGroups(machine, sums * splitK, range / k, isContiguous);
  return {GpuEmitter::Gemv, {m, groups * n, size * k}, {m, n, k}, 0, splitK};
}

Config configureContraction(const Machine &machine, DispatchOp dispatch) {
  Contraction gemm(unwrapPhase(dispatch.getDominantOp()));
  int64_t m = gemm.lhs.size, n = gemm.rhs.size, k = gemm.getK();
  // A depthwise convolution has too few features in a group to share loads.
  if (gemm.lhs.isPadded && n < 4 && k <= 256 &&
      dispatch.getKind() == Kind::Contraction)
    return configureLoop(machine, dispatch);

  // N should be contiguous in the result, but a GEMV's vector is on the left.
  bool isGemv = std::min(m, n) <= kGemvRows || m * n <= 256 || k <= 4;
  bool swap = linearize(gemm.locateResult(0, 1, 0), shapeOf(gemm.result)) == 1;
  if (std::min(m, n) <= kGemvRows && m != n)
    swap = n < m;
  swap = prefer(machine, swap, !swap);
  if (swap)
    gemm.transpose();
  Config config = isGemv ? configureGemv(machine, gemm)
                  : fitsTensorCores(gemm, machine.computeCapability)
                      ? configureTensorCores(machine, gemm)
                      : configureSimtGemm(machine, gemm);
  config.swap = swap;
  return config;
}

// Attention.

/// Keys are split until `workgroups` fill the GPU.
int64_t chooseParts(const Machine &machine, const Attention &attention,
                    int64_t workgroups) {
  // Fewer keys are not worth a second launch, and its merge is unrolled.
  constexpr int64_t kMinSplitKeys = 256, kMinPartKeys = 128, kMaxParts = 32;
  // The parts' results take at most half of what 8-bit keys and values would.
  int64_t room =
      attention.keys * (attention.keyWidth + attention.valueWidth) / 2;
  int64_t partBytes =
      attention.rows.getCapacity() * (attention.valueWidth + 2) * sizeof(float);
  int64_t parts =
      std::min({4 * machine.cores / workgroups, attention.keys / kMinPartKeys,
                room / partBytes, kMaxParts});
  if (parts < 2 || attention.keys <= kMinSplitKeys)
    parts = 1;
  return prefer(machine, parts, parts % 3 + 1);
}

Config configureAttention(const Machine &machine, const Attention &attention) {
  constexpr int64_t kMaxDirectRows = 8, kDirectKeys = 128, kThreadsPerKey = 4;
  int64_t rows = attention.rows.getCapacity(), width = attention.keyWidth;
  // Only NVIDIA's GPUs are sure to have registers for the wider tile.
  int64_t ownKeys = machine.computeCapability ? 2 * kLanes : kLanes;
  SmallVector<Config> candidates;
  for (int64_t k : {2 * kSimtTileK, kSimtTileK}) {
    candidates.push_back(
        {GpuEmitter::Attention, {64, 64, k}, {4, ownKeys, k}, 2});
    candidates.push_back({GpuEmitter::Attention, {32, 64, k}, {4, 4, k}, 2});
  }
  int64_t lanes =
      (width | attention.valueWidth) % (2 * kLanes) ? kLanes : 2 * kLanes;
  // Without stages, the rows are shared evenly among the fewest tiles.
  for (int64_t most = kMaxDirectRows; most > 1; most /= 2) {
    int64_t m = divideCeilSigned(rows, divideCeilSigned(rows, most));
    candidates.push_back({GpuEmitter::Attention,
                          {m, kDirectKeys, kThreadsPerKey * lanes},
                          {m, kLanes, lanes}});
  }

  auto getValues = [&](const Config &config) {
    return getValueTile(config.tile, config.subTile, config.stages,
                        attention.valueWidth);
  };
  auto countWorkgroups = [&](const Config &config) {
    return attention.batches.getCapacity() *
           divideCeilSigned(rows, config.tile[0]) *
           divideCeilSigned(attention.valueWidth, getValues(config));
  };
  // As for a GEMM, and a little for the barriers.
  auto getCost = [&](const Config &config) {
    int64_t m = config.tile[0], n = config.tile[1], k = config.tile[2];
    int64_t scores = m * (n + kLanes), depth = llvm::alignTo(width, k);
    int64_t floats = config.stages
                         ? std::max(scores, 2 * k * (m + n + 2 * kLanes)) +
                               2 * k * (getValues(config) + kLanes)
                         : kThreadsPerKey * scores + m * depth;
    floats += 5 * config.getThreads() + m; // For the reductions.
    if (floats * 4 > machine.sharedMemoryBytes)
      return HUGE_VAL;
    double loads = config.stages ? 1 + 4.0 / config.subTile[1] + 12.0 / m +
                                       12.0 / n + 2.0 / k
                                 : 2 + 16.0 / m;
    return countWorkgroups(config) * m * (depth + getValues(config)) *
           (1 + loads);
  };
  Config config = chooseCheapest(machine, candidates, getCost);
  config.splitK = chooseParts(machine, attention, countWorkgroups(config));
  return config;
}

// Sorts and scatters.

/// The tile is the records that a workgroup sorts. A longer line is split.
Config configureSort(const Machine &machine, DispatchOp dispatch) {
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

Config configureDispatch(const Machine &machine, DispatchOp dispatch) {
  Operation *op = dispatch.getDominantOp();
  switch (dispatch.getKind()) {
  case Kind::Rows:
  case Kind::Columns:
    return configureReduction(machine, cast<stablehlo::ReduceOp>(op));
  case Kind::Contraction:
    return configureContraction(machine, dispatch);
  case Kind::Attention:
    return configureAttention(machine, Attention(dispatch));
  case Kind::Sort:
  case Kind::TopK:
    return configureSort(machine, dispatch);
  case Kind::Scatter:
    return configureScatter(machine, op);
  case Kind::Phase:
    if (isa<MergeRunsOp>(op))
      return configureThreads(machine, GpuEmitter::Merge,
                              countElements(op->getResult(0)), 1);
    return isa<SplitKOp>(op)     ? configureContraction(machine, dispatch)
           : isa<SortRunsOp>(op) ? configureSort(machine, dispatch)
                                 : configureScatter(machine, op);
  default:
    return configureLoop(machine, dispatch);
  }
}

} // namespace

GpuConfigAttr chooseConfig(DispatchOp dispatch, const Machine &machine) {
  Config config = configureDispatch(machine, dispatch);
  Builder b(dispatch);
  DenseI64ArrayAttr threadTile = b.getDenseI64ArrayAttr(config.subTile),
                    warpTile;
  if (config.emitter == GpuEmitter::TensorCores)
    std::swap(threadTile, warpTile);
  return b.getAttr<GpuConfigAttr>(
      config.emitter, b.getDenseI64ArrayAttr(config.tile), threadTile, warpTile,
      config.getThreads(), config.stages, config.splitK, config.swap,
      config.transposedDim, config.chunk, config.integerDot);
}

LogicalResult configure(Target &target) {
  for (EqualDispatches &group : groupEqualDispatches(*target.program)) {
    if (group.dispatches[0].getConfig())
      continue;
    GpuConfigAttr config = chooseConfig(group.dispatches[0], target.machine);
    for (DispatchOp dispatch : group.dispatches)
      dispatch.setConfigAttr(config);
  }
  return success();
}

} // namespace weir::codegen::gpu
