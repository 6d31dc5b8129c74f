//===- Attention.cpp - Tiles and parts for attention ----------------------===//

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Gpu/Configure/Contractions.h"

namespace weir::codegen::gpu {
namespace {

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

} // namespace

Config configureAttention(const Machine &machine, fusion::DispatchOp dispatch) {
  Attention attention(dispatch);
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

} // namespace weir::codegen::gpu
