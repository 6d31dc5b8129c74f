//===- SimtGemm.cpp - Tiles for a GEMM without tensor cores ---------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Contractions.h"

namespace weir::codegen::gpu {
namespace {

constexpr Tile kSimtTiles[] = {
    {128, 128, 8, 8}, {128, 64, 8, 8}, {64, 128, 8, 8}, {64, 64, 8, 8},
    {32, 128, 8, 8},  {128, 32, 8, 8}, {32, 64, 8, 8},  {64, 32, 8, 8},
    {16, 128, 8, 8},  {128, 16, 8, 8}, {8, 128, 8, 4},  {128, 8, 4, 8},
    {64, 64, 4, 4},   {32, 32, 4, 4},  {16, 32, 4, 4}};
/// A thread of an Intel GPU has 128 registers at most, too few for 8 x 8 sums.
constexpr Tile kIntelTiles[] = {
    {64, 128, 4, 8}, {128, 64, 4, 8}, {64, 64, 4, 8}, {32, 128, 4, 8},
    {128, 32, 4, 8}, {32, 64, 4, 8},  {64, 64, 4, 4}, {16, 64, 4, 4},
    {64, 16, 4, 4},  {32, 32, 4, 4},  {16, 32, 4, 4}};

Config chooseTiles(const Machine &machine, const Contraction &gemm,
                   ArrayRef<Tile> tiles, int64_t accumulatorBytes) {
  constexpr int64_t kStages = 2;
  int64_t bytes =
      std::max<int64_t>(getElementBytes(elementTypeOf(gemm.result)), 4);
  // The multiply-adds with their padding, the loads from shared and global
  // memory that each takes, and a little for leaving much of the GPU idle.
  auto getCost = [&](const Tile &tile) {
    if (tile.subM * tile.subN * bytes > accumulatorBytes ||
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
  Tile tile = chooseCheapest(machine, tiles, getCost);
  int64_t k = chooseTileK(gemm, kSimtTileK, 2 * kSimtTileK,
                          kStages * (tile.m + tile.n + 2 * kLanes) * bytes,
                          machine.sharedMemoryBytes / 8 * 5);
  return configureTiles(machine, gemm, GpuEmitter::Gemm, tile, k, kStages);
}

/// Whether the kernel has little to keep in registers but its sums and factors:
/// it is a static product in f32, whose other ops take an instruction at most.
bool isPlain(const Contraction &gemm) {
  using namespace stablehlo;
  constexpr size_t kMostInputs = 6;
  Operation *product = Value(gemm.result).getDefiningOp();
  auto dispatch = product->getParentOfType<fusion::DispatchOp>();
  auto isCheap = [&](Operation &op) {
    return op.isAncestor(product) ||
           isa<AddOp, SubtractOp, MulOp, NegOp, MaxOp, MinOp, CompareOp,
               SelectOp, ConstantOp, BroadcastInDimOp, ReshapeOp, TransposeOp,
               SliceOp>(op);
  };
  return !hasSizes(dispatch) && dispatch.getNumOperands() <= kMostInputs &&
         llvm::all_of(
             std::array<Value, 3>{gemm.lhs.value, gemm.rhs.value, gemm.result},
             [](Value x) { return elementTypeOf(x).isF32(); }) &&
         llvm::all_of(dispatch.getBody().front().without_terminator(), isCheap);
}

} // namespace

Config configureSimtGemm(const Machine &machine, const Contraction &gemm) {
  // On CUDA the 256 threads of the first tile have 128 registers each, which a
  // plain product just fills. Smaller blocks have as many as they need.
  bool mayBeLargest = machine.target == Machine::Vulkan || isPlain(gemm);
  Config config =
      chooseTiles(machine, gemm,
                  ArrayRef(kSimtTiles).drop_front(mayBeLargest ? 0 : 1), 256);
  // Correctly rounded quotients and roots take many registers in an epilogue.
  auto ops = llvm::make_pointer_range(*Value(gemm.result).getParentBlock());
  bool isCrowded =
      config.splitK == 1 &&
      llvm::count_if(ops, llvm::IsaPred<stablehlo::DivOp, stablehlo::SqrtOp>) >
          2;
  config.addVariant(
      kIntel, chooseTiles(machine, gemm, kIntelTiles, isCrowded ? 64 : 128));
  return config;
}

} // namespace weir::codegen::gpu
