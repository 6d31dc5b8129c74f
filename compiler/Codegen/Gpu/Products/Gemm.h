//===- Gemm.h - What the GEMV, SIMT and tensor-core emitters share --------===//

#pragma once

#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {

/// One operand's tiles in shared memory, a tile in each stage.
class SharedTile {
public:
  virtual ~SharedTile() = default;
  /// Starts to copy this thread's share of the tile at `k` to `stage`. Gives
  /// the registers that are loaded, for `endCopy` to store.
  virtual Values startCopy(const Index &k, const Index &stage) = 0;
  virtual void endCopy(const Index &stage, ValueRange registers) = 0;
};

/// One tile of a `Contraction`, over one range of split-K. Positions along M
/// and N count from the tile's corner, and those along K from the start of K.
/// All three number only the live positions.
class Gemm {
public:
  struct Operand : Contraction::Operand {
    bool isKMajor = false;
    std::optional<Packing> packing;
    /// The tile's size and its start, along M or N.
    int64_t tileSize = 0;
    Index first = 0;
  };

  /// For the evaluator's dispatch, cut into tiles of `tile[0]` x `tile[1]`.
  Gemm(GpuBuilder &b, Evaluator &evaluator, ArrayRef<int64_t> tile);
  /// For a product inside another op, with one range of K.
  Gemm(GpuBuilder &b, Evaluator &evaluator, Contraction product,
       ArrayRef<int64_t> tile);

  /// The batches, the ranges of K, and the tiles along M and along N.
  Box countTiles() const;
  /// Makes this the tile at a point of `countTiles()`.
  void selectTile(ArrayRef<Index> position);
  /// Launches a workgroup for each tile, and selects this one's. A workgroup
  /// whose tile is not needed ends at once.
  void selectWorkgroupTile();

  /// The point of `operand`, for `k` and `mn` that count from its start.
  Point locate(const Operand &operand, const Index &k, const Index &mn);
  /// An element in its own compute type; `k` or `mn` may have lanes. It is zero
  /// past the end of K, and unspecified past the end of M or N.
  Value getElement(const Operand &operand, const Index &k, const Index &mn);
  /// That element in the accumulators' type, and a vector if there are lanes.
  Value getFactor(const Operand &operand, const Index &k, const Index &mn);
  /// For each of `lanesK` positions from `k`, a vector of `lanesMn` from `mn`.
  /// With several positions, the loads run along K and are then transposed.
  Values loadBlock(const Operand &operand, const Index &k, int64_t lanesK,
                   const Index &mn, int64_t lanesMn);

  /// Adds a stage, which holds the range's tile number `tile`, to the sums.
  using Multiply = function_ref<Values(Index stage, Index tile, ValueRange)>;
  /// The pipelined loop over K: `multiply` adds one stage to the accumulators
  /// while later tiles are copied to the other stages. With `cp.async`,
  /// `commit` and `await` are its commit_group and wait_group.
  Values emitMainLoop(
      SharedTile &lhsTile, SharedTile &rhsTile, ValueRange accumulators,
      Multiply multiply, function_ref<void()> commit = [] {},
      function_ref<void(int64_t)> await = [](int64_t) {});
  /// Applies the epilogue to a vector of `sums` along N, and stores the results
  /// that lie inside M and N. `n` is a multiple of the vector's length.
  void emitEpilogue(const Index &m, const Index &n, Value sums);

  GpuBuilder &b;
  Evaluator &evaluator;
  Contraction whole;
  Operand lhs, rhs;
  Type sumType;
  /// Without split-K there is one range, of the whole K.
  int64_t sizeK, rangeK;
  Index batch, split;
  /// Whether the tile has any of the rows of a `weir.live_rows`. Null if so.
  Value isNeeded;
};

} // namespace weir::codegen::gpu
