//===- Contractions.h - What the choices for products share ---------------===//

#pragma once

#include "compiler/Codegen/Gpu/Configure/Config.h"

namespace weir::codegen::gpu {

/// Up to this M, a product is a GEMV. Without tensor cores, a packed GEMV also
/// takes a few more rows.
inline constexpr int64_t kGemvRows = 4, kPackedGemvRows = 16;
inline constexpr int64_t kSimtTileK = 8;
/// A longer sum in one thread would pile up rounding errors.
inline constexpr int64_t kLongestSum = 8192;

/// M x N for a workgroup, and for each of its threads or warps.
struct Tile {
  int64_t m, n, subM, subN;
};

int64_t countTiles(const Contraction &gemm, int64_t m, int64_t n);
/// K is split where it is too long, or where `threads` would leave the GPU
/// idle. `threadsPerSum` threads already share each sum.
int64_t chooseSplitK(const Machine &machine, int64_t sizeK, int64_t threads,
                     int64_t threadsPerSum = 1,
                     int64_t longestSum = kLongestSum);
Config configureTiles(const Machine &machine, const Contraction &gemm,
                      GpuEmitter emitter, Tile tile, int64_t k, int stages);
/// A narrow operand needs a longer K than `k` to be read in whole sectors. It
/// gets what fits in `room`, given the bytes of shared memory for each
/// position.
int64_t chooseTileK(const Contraction &gemm, int64_t k, int64_t longest,
                    int64_t bytesForEach, int64_t room);

/// Nothing if the matrix is small, or cannot be read as words.
std::optional<Config> configurePackedGemv(const Machine &machine,
                                          const Contraction &gemm);
Config configureGemv(const Machine &machine, const Contraction &gemm);
Config configureSimtGemm(const Machine &machine, const Contraction &gemm);

} // namespace weir::codegen::gpu
