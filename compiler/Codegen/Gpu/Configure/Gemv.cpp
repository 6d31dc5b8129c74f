//===- Gemv.cpp - Tiles for a product of few rows -------------------------===//

#include "compiler/Codegen/Gpu/Configure/Contractions.h"
#include "compiler/Codegen/Gpu/Products/PackedMatrix.h"

namespace weir::codegen::gpu {
namespace {

constexpr int64_t kWordBytes = 4;

/// A thread's M, N and K: `lines` vectors of four words, or fewer words if the
/// sums would overflow the registers, or the code would be long.
Shape getThreadTile(int64_t m, Patch word, bool isKMajor, int64_t lines,
                    int64_t leastK, int64_t maxSums) {
  int64_t k = word.k * (isKMajor ? kLanes : lines);
  int64_t n = word.mn * (isKMajor ? lines : kLanes);
  n = std::min(n, floorToPowerOfTwo(maxSums / m));
  int64_t elements = 4 * maxSums * kGemvRows / std::max(m, kGemvRows);
  if (isKMajor)
    n = std::min(n, floorToPowerOfTwo(std::max<int64_t>(elements / k, 2)));
  n = std::max(n, word.mn);
  k = std::min({k, floorToPowerOfTwo(elements / n), kSplitKUnit});
  return {m, n, std::max({k, word.k, leastK})};
}

/// Products of the same activations run together, as those for queries, keys
/// and values do. Gives their matrices' size as a multiple of this one's.
double measureSiblings(const Contraction &gemm) {
  constexpr double kMost = 8;
  IndexPool pool;
  std::optional<Access> access =
      traceAccess(gemm.lhs.value, pool.getPoint(shapeOf(gemm.lhs.value)), pool);
  if (!access)
    return 1;
  Operation *own = access->input.getOwner()->getParentOp();
  auto getBytes = [](Operation *op) {
    return *llvm::max_element(
        llvm::map_to_vector(op->getOperandTypes(), [](Type type) {
          return fusion::getSizeBytes(type);
        }));
  };
  double bytes = 0;
  for (Operation *user :
       own->getOperand(access->input.getArgNumber()).getUsers())
    if (auto other = dyn_cast<fusion::DispatchOp>(user);
        other && other.getKind() == fusion::Kind::Contraction &&
        !llvm::is_contained(own->getUsers(), user) &&
        !llvm::is_contained(user->getUsers(), own))
      bytes += getBytes(user);
  return std::clamp(bytes / getBytes(own), 1.0, kMost);
}

/// The matrix's bytes at the memory's speed, with the losses from short runs,
/// from few loads in flight and from the last workgroups; then the instructions
/// beside those that every tile needs.
double estimateSeconds(const Machine &machine, const Contraction &gemm,
                       const Config &config, double workgroups,
                       double elementBytes, bool isKMajor) {
  constexpr double kBytesInFlight = 48 << 10, kSplitLoss = 0.15,
                   kFetchSeconds = 3e-9;
  // For each activation, each sum, and each thread.
  constexpr double kStaging = 10, kAdding = 6, kStarting = 200;
  ArrayRef<int64_t> tile = config.tile, own = config.subTile;
  double range = getSplitKRange(gemm.getK(), config.splitK);
  double run = tile[isKMajor ? 2 : 1] * elementBytes;
  double inFlight =
      workgroups * tile[1] * std::min(2.0 * tile[2], range) * elementBytes;
  double loss = (run < kSectorElements * kWordBytes ? 32 : 4) / run +
                std::max(machine.cores * kBytesInFlight / inFlight - 1, 0.0) +
                0.25 * machine.cores / workgroups;
  double seconds = workgroups * tile[1] * range * elementBytes * (1 + loss) /
                   machine.memoryBytesPerSecond;
  double blocks = std::ceil(range / tile[2]);
  double forBlock = 8 + own[0] * own[2] * (own[1] + 1);
  double instructions =
      kStaging * tile[0] * range +
      kWorkgroupThreads *
          (kStarting + kAdding * own[0] * own[1] + blocks * forBlock);
  seconds += 2 * workgroups * instructions / machine.operationsPerSecond;
  // A kernel starts with a cold cache of instructions.
  seconds += kFetchSeconds * std::min(blocks, 2.0) * forBlock;
  return config.splitK > 1 ? seconds * (1 + kSplitLoss) + machine.launchSeconds
                           : seconds;
}

} // namespace

std::optional<Config> configurePackedGemv(const Machine &machine,
                                          const Contraction &gemm) {
  // A workgroup takes one batch, and must have enough of it to read.
  constexpr int64_t kMinN = 32, kMinK = 64, kMinBytes = 32 << 10;
  // A matrix of this size is spread over all multiprocessors of a large GPU.
  constexpr int64_t kLargeBytes = 4 << 20, kLargeGrid = 128;
  constexpr int64_t kMaxRows = 8, kActivations = 4096, kSharedBytes = 24 << 10;
  std::optional<Patch> word = findWord(gemm);
  if (!word)
    return std::nullopt;
  std::optional<Packing> packing = Packing::find(gemm, gemm.rhs);
  int64_t sizeK = gemm.getK(), codes = word->k * word->mn;
  int64_t bytes = sizeK * gemm.rhs.size * kWordBytes / codes;
  if (!packing &&
      (gemm.rhs.size < kMinN || sizeK < kMinK || bytes < kMinBytes ||
       machine.sharedMemoryBytes < kSharedBytes))
    return std::nullopt;

  // Only NVIDIA's GPUs are sure to have registers and shared memory for more.
  bool isRoomy = machine.computeCapability != 0 &&
                 machine.sharedMemoryBytes >= 2 * kSharedBytes;
  bool rounds = packing && fitsIntegerDot(*packing, machine.computeCapability);
  // A block's products are summed apart until they are scaled.
  bool hasTwoSums = packing && gemm.lhs.size > 1;
  int64_t maxSums = isRoomy && !hasTwoSums ? 32 : 16;
  // The rows are shared evenly among the fewest tiles.
  int64_t most = std::min(kMaxRows, maxSums / word->mn), m = gemm.lhs.size;
  m = divideCeilSigned(m, divideCeilSigned(m, most));
  m += m > kGemvRows ? m % 2 : 0;
  bool isContiguous = isKMajor(gemm.rhs);
  int64_t activations = kActivations * (isRoomy && m > 1 ? 2 : 1);

  double siblings = measureSiblings(gemm);
  bool isLarge = siblings * gemm.batches * bytes >= kLargeBytes;
  auto countAllTiles = [&](int64_t n) {
    return std::llround(siblings * countTiles(gemm, m, n));
  };

  SmallVector<Config, 0> candidates;
  // Integer sums and their scales leave no room for eight vectors.
  int64_t mostLines = isRoomy && !rounds ? 8 : 4;
  // Four columns' scales and several rows' sums nearly fill Intel's registers,
  // and a merged launch needs a few more.
  if (!isRoomy && packing && !isContiguous && m > 2)
    mostLines = std::clamp<int64_t>(2 * kLanes / word->k, 1, mostLines);
  for (int64_t lines = mostLines; lines >= 1; lines /= 2) {
    Shape own = getThreadTile(m, *word, isContiguous, lines,
                              rounds ? kWordBytes * kLanes : kLanes, maxSums);
    for (int64_t size = own[0] * own[1] > 16 ? 8 : 4;
         size <= kWorkgroupThreads && 2 * m * size * own[2] <= activations;
         size *= 2) {
      int64_t n = kWorkgroupThreads / size * own[1], pair = 2 * size * own[2];
      Config config{GpuEmitter::PackedGemv, {m, n, size * own[2]}, own};
      config.chunk = activations / m / pair * pair;
      config.integerDot = rounds;
      int64_t tiles = countAllTiles(n);
      int64_t splits = chooseSplitK(machine, sizeK, kLargeGrid * tiles, size);
      if (isLarge || tiles < kLargeGrid / 16)
        splits = std::max(splits, std::min(divideCeilSigned(kLargeGrid, tiles),
                                           sizeK / pair));
      config.splitK = divideCeilSigned(sizeK, getSplitKRange(sizeK, splits));
      candidates.push_back(config);
    }
  }
  return chooseCheapest(machine, candidates, [&](const Config &config) {
    int64_t grid = countAllTiles(config.tile[1]) * config.splitK;
    return (isLarge && grid < kLargeGrid ? 4 : 1) *
           estimateSeconds(machine, gemm, config, grid,
                           1.0 * kWordBytes / codes, isContiguous);
  });
}

Config configureGemv(const Machine &machine, const Contraction &gemm) {
  if (std::optional<Config> packed = configurePackedGemv(machine, gemm))
    return *packed;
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

} // namespace weir::codegen::gpu
