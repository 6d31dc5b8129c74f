//===- Gemm.cpp - A product's emitter, and tiles for tensor cores ---------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Contractions.h"
#include "compiler/Dialects/Weir/Experts.h"

namespace weir::codegen::gpu {
namespace {

/// A tile's shortest length along K.
constexpr int64_t kRowBytes = 64;
constexpr Tile kTensorCoreTiles[] = {
    {128, 128, 64, 64}, {128, 64, 64, 32}, {64, 128, 32, 64}, {64, 64, 32, 32},
    {32, 64, 16, 32},   {64, 32, 32, 16},  {16, 64, 16, 16},  {64, 16, 16, 16}};
/// A Radeon holds each operand twice, and has no room for a warp of 64 x 64.
constexpr Tile kMatrixTiles[] = {
    {128, 128, 64, 32}, {128, 64, 32, 32}, {64, 128, 32, 32}, {64, 64, 32, 32},
    {32, 64, 16, 32},   {64, 32, 32, 16},  {16, 64, 16, 16},  {64, 16, 16, 16}};
/// Mesa's Intel compiler spills with a larger warp, or with longer rows.
constexpr Tile kIntelMatrixTiles[] = {{128, 64, 16, 16}, {64, 64, 16, 16},
                                      {32, 64, 16, 16},  {64, 32, 16, 16},
                                      {16, 64, 16, 16},  {64, 16, 16, 16}};

/// Whether K is so long that the operands are much larger than the result.
bool isThin(const Contraction &gemm) {
  return gemm.getK() >= 16 * std::min(gemm.lhs.size, gemm.rhs.size);
}

bool hasNarrowOperand(const Contraction &gemm) {
  return Packing::find(gemm, gemm.lhs) || Packing::find(gemm, gemm.rhs);
}

} // namespace

int64_t countTiles(const Contraction &gemm, int64_t m, int64_t n) {
  int64_t down = divideCeilSigned(gemm.lhs.size, m);
  int64_t across = gemm.batches * divideCeilSigned(gemm.rhs.size, n);
  // An expert's rows end anywhere, and the tiles past them cost nothing.
  bool endsEarly = gemm.lhs.value.getDefiningOp<LiveRowsOp>();
  return endsEarly ? (down + 1) * across / 2 : down * across;
}

int64_t chooseSplitK(const Machine &machine, int64_t sizeK, int64_t threads,
                     int64_t threadsPerSum, int64_t longestSum) {
  // A shorter sum would spend its time on storing partial sums.
  constexpr int64_t kMinSum = 256;
  int64_t splits = std::max(
      {int64_t{1}, divideCeilSigned(sizeK, longestSum * threadsPerSum),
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
  // split it until each multiprocessor has about two workgroups. A narrow
  // operand has fewer bytes in flight in each, and so needs four.
  bool hasMatrices = emitter == GpuEmitter::TensorCores;
  int64_t threads = config.getThreads();
  if (hasMatrices && isThin(gemm))
    threads = hasNarrowOperand(gemm) ? kWarpThreads / 2 : kWarpThreads;
  // Tensor cores add several terms at once. And a result that is narrower than
  // its sums, or is an integer, does not show their rounding errors.
  Type result = elementTypeOf(gemm.result);
  bool mayBeLong = hasMatrices || !(result.isF32() || result.isF64());
  config.splitK = chooseSplitK(
      machine, gemm.getK(), countTiles(gemm, tile.m, tile.n) * threads,
      /*threadsPerSum=*/1, mayBeLong ? 4 * kLongestSum : kLongestSum);
  return config;
}

int64_t chooseTileK(const Contraction &gemm, int64_t k, int64_t longest,
                    int64_t bytesForEach, int64_t room) {
  if (!hasNarrowOperand(gemm))
    return k;
  return std::clamp(floorToPowerOfTwo(room / bytesForEach), k, longest);
}

static Config configureTensorCores(const Machine &machine,
                                   const Contraction &gemm,
                                   ArrayRef<Tile> tiles) {
  constexpr int64_t kLongK = 512, kMostStages = 4;
  int64_t bytes = getFactorBytes(getFactorType(gemm));
  auto countStages = [&](const Tile &tile, int64_t k) {
    return machine.sharedMemoryBytes / ((tile.m + tile.n) * k * bytes);
  };
  // Only asynchronous copies can fill a third stage.
  bool isNarrow = hasNarrowOperand(gemm);
  bool isAsync = machine.computeCapability >= kAmpere && !isNarrow;
  int64_t stages = isAsync ? 3 : 2, k = kRowBytes / bytes;
  // The time of the busiest multiprocessor: its tiles' arithmetic and loads.
  auto getCost = [&](const Tile &tile) {
    constexpr double kLoadCost = 64;
    if (countStages(tile, k) < stages)
      return HUGE_VAL;
    return divideCeilSigned(countTiles(gemm, tile.m, tile.n), machine.cores) *
           (tile.m * tile.n + kLoadCost * (tile.m + tile.n));
  };
  Tile tile = chooseCheapest(machine, tiles, getCost);
  // What is left of shared memory buys fewer barriers, whole sectors of narrow
  // words, and more bytes in flight for a product that memory bounds.
  if (2 * k <= kSplitKUnit && countStages(tile, 2 * k) >= stages)
    k = isNarrow || gemm.getK() >= kLongK ? prefer(machine, 2 * k, k)
                                          : prefer(machine, k, 2 * k);
  if (isAsync && isThin(gemm))
    stages = std::min(countStages(tile, k), kMostStages);
  return configureTiles(machine, gemm, GpuEmitter::TensorCores, tile, k,
                        stages);
}

static void addMatrixVariants(Machine machine, const Contraction &gemm,
                              Config &config) {
  // Padding adds up to half, and every GPU with matrices has 48 KiB.
  machine.sharedMemoryBytes = 32 << 10;
  config.addVariant(kMatrices,
                    configureTensorCores(machine, gemm, kMatrixTiles));
  Config intel = configureTensorCores(machine, gemm, kIntelMatrixTiles);
  intel.warpThreads = kWarpThreads / 2;
  intel.tile[2] = intel.subTile[2] =
      kRowBytes / getFactorBytes(getFactorType(gemm));
  config.addVariant(kIntelMatrices, intel);
}

Config configureContraction(const Machine &machine,
                            fusion::DispatchOp dispatch) {
  Contraction gemm(unwrapPhase(dispatch.getDominantOp()));
  int64_t m = gemm.lhs.size, n = gemm.rhs.size, k = gemm.getK();
  // A depthwise convolution has too few features in a group to share loads.
  if (gemm.lhs.isPadded && n < 4 && k <= 256 &&
      dispatch.getKind() == fusion::Kind::Contraction)
    return configureLoop(machine, dispatch);

  if (std::min(m, n) > kGemvRows && std::min(m, n) <= kPackedGemvRows &&
      !getFactorType(gemm, machine.computeCapability)) {
    Contraction fewRows = gemm;
    if (n < m)
      fewRows.transpose();
    std::optional<Config> config = configurePackedGemv(machine, fewRows);
    if (config && prefer(machine, true, false)) {
      config->swap = n < m;
      return *config;
    }
  }

  // N should be contiguous in the result, but a GEMV's vector is on the left.
  bool isGemv = std::min(m, n) <= kGemvRows || m * n <= 256 || k <= 4;
  bool swap = linearize(gemm.locateResult(0, 1, 0), shapeOf(gemm.result)) == 1;
  if (std::min(m, n) <= kGemvRows && m != n)
    swap = n < m;
  swap = prefer(machine, swap, !swap);
  if (swap)
    gemm.transpose();
  Config config = isGemv ? configureGemv(machine, gemm)
                  : getFactorType(gemm, machine.computeCapability)
                      ? configureTensorCores(machine, gemm, kTensorCoreTiles)
                      : configureSimtGemm(machine, gemm);
  if (machine.target == Machine::Vulkan && !isGemv &&
      getCooperativeFactorType(gemm))
    addMatrixVariants(machine, gemm, config);
  config.swap = swap;
  return config;
}

} // namespace weir::codegen::gpu
