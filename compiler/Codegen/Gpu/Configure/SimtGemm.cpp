//===- SimtGemm.cpp - Tiles for a GEMM without tensor cores ---------------===//

#include "compiler/Codegen/Gpu/Configure/Contractions.h"

namespace weir::codegen::gpu {
namespace {

constexpr Tile kSimtTiles[] = {
    {128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {64, 64, 8, 8},
    {32, 128, 8, 8},  {128, 32, 8, 8}, {32, 64, 8, 8},  {64, 32, 8, 8},
    {16, 128, 8, 8},  {128, 16, 8, 8}, {8, 128, 8, 4},  {128, 8, 4, 8},
    {64, 64, 4, 4},   {32, 32, 4, 4},  {16, 32, 4, 4}};

} // namespace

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

} // namespace weir::codegen::gpu
