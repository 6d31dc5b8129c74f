//===- Gemv.cpp - Tiles for a product of few rows -------------------------===//

#include "compiler/Codegen/Gpu/Configure/Contractions.h"

namespace weir::codegen::gpu {
namespace {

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

} // namespace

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

} // namespace weir::codegen::gpu
