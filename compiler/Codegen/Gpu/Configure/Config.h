//===- Config.h - What the choices for all kinds of kernel share ----------===//

#pragma once

#include "compiler/Codegen/Gpu/IterationSpace.h"
#include "compiler/Cost/CostModel.h"

#include <bit>

namespace weir::codegen::gpu {

using llvm::divideCeilSigned;

inline constexpr int64_t kWorkgroupThreads = 256;

/// The classes of `schema::kVulkanVariants`.
inline constexpr StringLiteral kMatrices = "matrices",
                               kIntelMatrices = "intel_matrices",
                               kIntel = "intel";

/// The fields of `#codegen.gpu`. `subTile` is a thread's tile, or a warp's.
struct Config {
  GpuEmitter emitter;
  Shape tile, subTile;
  int64_t stages = 0, splitK = 1, chunk = 0;
  bool swap = false;
  std::optional<int64_t> transposedDim = {};
  bool integerDot = false, holdsRow = false;
  int64_t warpThreads = kWarpThreads;
  /// Each variant names its class of device in `variant`.
  std::vector<Config> variants = {};
  StringRef variant = {};

  /// On Vulkan, devices of the class `name` take `other`, with the `splitK` and
  /// the `swap` that this configuration has in the end.
  void addVariant(StringRef name, Config other) {
    variants.emplace_back(std::move(other)).variant = name;
  }

  bool hasWarps() const {
    return emitter == GpuEmitter::TensorCores ||
           (emitter == GpuEmitter::Attention && subTile[1] == tile[1]);
  }
  int64_t getThreads() const {
    return product(tile) / product(subTile) * (hasWarps() ? warpThreads : 1);
  }
};

/// About how many threads keep the whole GPU busy.
inline int64_t getBusyThreads(const Machine &machine) {
  return llvm::PowerOf2Ceil(machine.cores * kWorkgroupThreads);
}

inline int64_t floorToPowerOfTwo(int64_t value) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(value, 1));
}

/// `best`, unless a stress test asks for any valid choice.
inline int64_t prefer(const Machine &machine, int64_t best, int64_t other) {
  return chooseCheapest(
      machine, std::array{best, other},
      [&](int64_t choice) { return choice != best; }, 31 * best + other);
}

/// A thread for each vector of `lanes` among `elements`.
Config configureThreads(const Machine &machine, GpuEmitter emitter,
                        int64_t elements, int64_t lanes);
/// For `sums` reductions of `vectors` vectors each: the reductions per
/// workgroup, and the threads per reduction.
std::pair<int64_t, int64_t> chooseGroups(const Machine &machine, int64_t sums,
                                         int64_t vectors, bool isContiguous);

Config configureLoop(const Machine &machine, fusion::DispatchOp dispatch);
Config configureRows(const Machine &machine, fusion::DispatchOp dispatch);
Config configureColumns(const Machine &machine, stablehlo::ReduceOp op);
Config configureScan(const Machine &machine, ScanOp op);
Config configureContraction(const Machine &machine,
                            fusion::DispatchOp dispatch);
Config configureAttention(const Machine &machine, fusion::DispatchOp dispatch);
Config configureSort(const Machine &machine, fusion::DispatchOp dispatch);
Config configureMerge(const Machine &machine, fusion::DispatchOp dispatch);
Config configureScatter(const Machine &machine, Operation *op);

} // namespace weir::codegen::gpu
