//===- Attention.cpp - Tiles and parts for attention ----------------------===//

#include "compiler/Codegen/Gpu/Attention/MatrixAttention.h"
#include "compiler/Codegen/Gpu/Configure/Contractions.h"

namespace weir::codegen::gpu {
namespace {

/// Keys are split until `workgroups` fill the GPU, with `resident` of them on
/// each multiprocessor.
int64_t chooseParts(const Machine &machine, const Attention &attention,
                    int64_t workgroups, int64_t resident) {
  // Fewer keys are not worth a second launch, and its merge is unrolled.
  constexpr int64_t kMinSplitKeys = 256, kMinPartKeys = 128, kMaxParts = 32;
  // The parts' results take at most half of what 8-bit keys and values would.
  int64_t room =
      attention.keys * (attention.keyWidth + attention.valueWidth) / 2;
  int64_t partBytes =
      attention.rows.getCapacity() * (attention.valueWidth + 2) * sizeof(float);
  int64_t parts =
      std::min({resident * machine.cores / workgroups,
                attention.keys / kMinPartKeys, room / partBytes, kMaxParts});
  if (parts < 2 || attention.keys <= kMinSplitKeys)
    parts = 1;
  return prefer(machine, parts, parts % 3 + 1);
}

int64_t countWorkgroups(const Attention &attention, const Config &config) {
  int64_t columns = config.hasWarps()
                        ? config.tile[2]
                        : getValueTile(config.tile, config.subTile,
                                       config.stages, attention.valueWidth);
  return attention.batches.getCapacity() *
         divideCeilSigned(attention.rows.getCapacity(), config.tile[0]) *
         divideCeilSigned(attention.valueWidth, columns);
}

/// Nothing if the queries would not fit in registers.
std::optional<Config> chooseMatrixTiles(const Machine &machine,
                                        const Attention &attention) {
  constexpr int64_t kMaxRegisters = 176, kMaxColumns = 256;
  // Every GPU with a matrix unit has the first, but may then hold few
  // workgroups.
  constexpr int64_t kMaxBytes = 48 << 10;
  constexpr double kCrowdingCost = 2;
  int64_t depth = llvm::alignTo(attention.keyWidth, kFragment);
  int64_t width = llvm::alignTo(attention.valueWidth, kFragment);
  SmallVector<Config> candidates;
  // The warps down and across the tile, and the rows of each.
  for (auto [down, across, rows] : {std::array<int64_t, 3>{4, 1, 32},
                                    {4, 1, 16},
                                    {4, 2, 16},
                                    {2, 2, 16},
                                    {1, 4, 16}})
    for (int64_t keys : {64, 32}) {
      int64_t columns = std::min(width, kMaxColumns);
      if (across > 1)
        columns =
            std::max<int64_t>(llvm::PowerOf2Ceil(columns), across * kFragment);
      candidates.push_back({GpuEmitter::Attention,
                            {down * rows, keys, columns},
                            {rows, keys, columns / across}});
    }

  bool isOpaque = machine.target == Machine::Vulkan;
  // A mask or a bias in memory takes about as many registers as the scores.
  bool loadsInputs = llvm::any_of(attention.op.getInputs(), [](Value input) {
    return variesByKey(input) && !input.getDefiningOp<stablehlo::IotaOp>();
  });
  auto getCost = [&](const Config &config) {
    int64_t m = config.tile[0], keys = config.tile[1], all = config.tile[2];
    int64_t fragments = config.subTile[0] / kFragment, own = config.subTile[2];
    // Cooperative matrices have padded rows, and pass on scores and weights.
    auto getBytes = [&](int64_t rows, uint64_t columns) {
      return 2 * rows * columns +
             16 * isOpaque *
                 std::max<int64_t>(rows * std::popcount(columns), columns);
    };
    int64_t passed = isOpaque ? m * 4 * (keys + kLanes) : 0;
    int64_t bytes = std::max<int64_t>(getBytes(keys, depth), passed) +
                    getBytes(keys, all) + (isOpaque ? m * 2 * (keys + 10) : 0);
    bytes = std::max<int64_t>(bytes, getBytes(m, depth));
    bytes += 16 * config.getThreads(); // For the reductions.
    // A Radeon holds each left fragment twice, and copies through registers.
    int64_t registers = fragments * ((1 + isOpaque) * depth / 4 + own / 2 +
                                     (1 + loadsInputs) * keys / 2) +
                        isOpaque * keys / 2;
    if (bytes > kMaxBytes || registers > kMaxRegisters)
      return HUGE_VAL;
    // A warp's instructions for each key: products, loads of fragments, which
    // count twice, the softmax, and its share of the block's rescaling.
    double each = (fragments + 1) * (depth + own) / 128.0 + 3 * fragments +
                  (fragments * (own / 2.0 + 20) + 20) / keys;
    int64_t workgroups = countWorkgroups(attention, config);
    return workgroups * llvm::alignTo(attention.keys, keys) *
           (each * config.getThreads() / kWarpThreads + (depth + all) / 64.0) *
           (1 + getIdleShare(machine, workgroups)) *
           (bytes > machine.sharedMemoryBytes ? kCrowdingCost : 1);
  };
  Config config = chooseCheapest(machine, candidates, getCost);
  return std::isfinite(getCost(config)) ? std::optional(config) : std::nullopt;
}

Config chooseSimtTiles(const Machine &machine, const Attention &attention) {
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
  // A vector has at most 16 bytes.
  IndexPool pool;
  Value keys = attention.op.getKey();
  auto access = traceAccess(keys, pool.getPoint(shapeOf(keys)), pool);
  bool isWide = access && elementTypeOf(access->input).isF32();
  int64_t lanes = isWide || (width | attention.valueWidth) % (2 * kLanes)
                      ? kLanes
                      : 2 * kLanes;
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
    return countWorkgroups(attention, config) * m *
           (depth + getValues(config)) * (1 + loads);
  };
  Config config = chooseCheapest(machine, candidates, getCost);

  // An Intel GPU has registers for fewer sums in each thread.
  int64_t m = config.tile[0];
  if (config.stages && attention.valueWidth > 64)
    config.addVariant(kIntel,
                      {GpuEmitter::Attention, {32, 128, 16}, {4, 4, 16}, 2});
  else if (!config.stages && m * lanes > 24)
    config.addVariant(kIntel, {GpuEmitter::Attention,
                               {m, kDirectKeys, kThreadsPerKey * kLanes},
                               {m, kLanes, kLanes}});
  return config;
}

} // namespace

Config configureAttention(const Machine &machine, fusion::DispatchOp dispatch) {
  Attention attention(dispatch);
  Config config = chooseSimtTiles(machine, attention);
  // With fewer rows, padding them to a fragment costs more than it saves.
  int64_t leastRows = machine.target == Machine::Vulkan ? kFragment : 3;
  std::optional<Config> matrices;
  if (fitsMatrixUnit(attention, machine) &&
      (attention.rows.getCapacity() >= leastRows || machine.stressSeed))
    matrices = chooseMatrixTiles(machine, attention);
  if (matrices && machine.target == Machine::Vulkan)
    config.addVariant(kMatrices, *matrices);
  else if (matrices)
    config = *matrices;
  config.splitK =
      chooseParts(machine, attention, countWorkgroups(attention, config),
                  config.hasWarps() ? 3 : 4);
  return config;
}

} // namespace weir::codegen::gpu
