//===- MatrixTile.h - An operand's tiles, on their way to a matrix unit ---===//

#pragma once

#include "compiler/Codegen/Gpu/Products/MatrixUnit.h"
#include "compiler/Codegen/Gpu/Products/NarrowOperand.h"

namespace weir::codegen::gpu {

/// Copies an operand to shared memory as the unit's factors, with up to 16
/// bytes in each access. All threads of the workgroup share each copy.
class MatrixTile : public SharedTile {
public:
  /// A tile is `operand.tileSize` x `tileK`. Both are powers of two, and give
  /// each thread at least a word. The stages lie one after the other, from word
  /// `start` of `shared`. Each copy reads `operand.first` anew.
  MatrixTile(Gemm &gemm, const Gemm::Operand &operand, MatrixUnit &unit,
             int64_t tileK, Buffer shared, int64_t start);
  /// The size of one stage.
  static int64_t countWords(const MatrixUnit &unit,
                            const Gemm::Operand &operand, int64_t tileK) {
    return unit.countWords({operand.tileSize, tileK, operand.isKMajor});
  }

  Values startCopy(const Index &k, const Index &stage) override;
  void endCopy(const Index &stage, ValueRange registers) override;
  /// `mn` and `k` count from the tile's corner.
  Values loadFragment(MatrixUnit::Side side, const Index &stage,
                      const Index &mn, const Index &k) {
    return unit.loadFragment(side, layout, shared, getStart(stage), mn, k);
  }

  const TileLayout layout;

private:
  Type findSource(int64_t length);
  Values evaluateVector(const Index &k, const Index &mn);
  Values decodeVector(NarrowBlock &block, ArrayRef<Patch> places);
  Values loadVector(const Index &k, const Index &mn, const Index &target);
  Index getStart(const Index &stage) const {
    return stage * unit.countWords(layout) + start;
  }
  Index locate(const Index &stage, const Index &k, const Index &mn,
               int64_t word = 0);
  void store(const Index &stage, const Index &k, const Index &mn,
             ValueRange words);

  Gemm &gemm;
  GpuBuilder &b;
  const Gemm::Operand &operand;
  MatrixUnit &unit;
  Buffer shared;
  int64_t start;
  /// A thread copies vectors of `lanes` elements. Those lie side by side in an
  /// input of type `source`. If that is null, they come from the evaluator, in
  /// pieces of `pieceLanes`.
  int64_t lanes = 1, pieceLanes = 1;
  Type source;
  bool isWidened = false;
  /// Where this thread's vectors start, along K and along M or N.
  SmallVector<std::pair<Index, Index>> vectors;
  std::optional<NarrowCopy> narrow;
};

} // namespace weir::codegen::gpu
