//===- Gemm.cpp - A product's emitter, and tiles for tensor cores ---------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Contractions.h"
#include "compiler/Dialects/Weir/Experts.h"

namespace weir::codegen::gpu {
namespace {

constexpr int64_t kTensorCoreTileK = 32;
constexpr Tile kTensorCoreTiles[] = {
    {128, 128, 64, 64}, {128, 64, 64, 32}, {64, 128, 32, 64}, {64, 64, 32, 32},
    {32, 64, 16, 32},   {64, 32, 32, 16},  {16, 64, 16, 16},  {64, 16, 16, 16}};

} // namespace

int64_t countTiles(const Contraction &gemm, int64_t m, int64_t n) {
  int64_t down = divideCeilSigned(gemm.lhs.size, m);
  int64_t across = gemm.batches * divideCeilSigned(gemm.rhs.size, n);
  // An expert's rows end anywhere, and the tiles past them cost nothing.
  bool endsEarly = gemm.lhs.value.getDefiningOp<LiveRowsOp>();
  return endsEarly ? (down + 1) * across / 2 : down * across;
}

int64_t chooseSplitK(const Machine &machine, int64_t sizeK, int64_t threads,
                     int64_t threadsPerSum) {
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

int64_t chooseTileK(const Contraction &gemm, int64_t k, int64_t longest,
                    int64_t bytesForEach, int64_t room) {
  if (!Packing::find(gemm, gemm.lhs) && !Packing::find(gemm, gemm.rhs))
    return k;
  return std::clamp(floorToPowerOfTwo(room / bytesForEach), k, longest);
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

Config configureContraction(const Machine &machine,
                            fusion::DispatchOp dispatch) {
  Contraction gemm(unwrapPhase(dispatch.getDominantOp()));
  int64_t m = gemm.lhs.size, n = gemm.rhs.size, k = gemm.getK();
  // A depthwise convolution has too few features in a group to share loads.
  if (gemm.lhs.isPadded && n < 4 && k <= 256 &&
      dispatch.getKind() == fusion::Kind::Contraction)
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

} // namespace weir::codegen::gpu
