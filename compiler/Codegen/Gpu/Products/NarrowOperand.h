//===- NarrowOperand.h - Products that read packed codes ------------------===//
// The evaluator loads a word and a scale for every element of a dequantize. A
// product instead loads whole blocks of words, and decodes them in registers.

#pragma once

#include "compiler/Codegen/Gpu/Products/Gemm.h"
#include "compiler/Codegen/Gpu/Products/MatrixUnit.h"

namespace weir::codegen::gpu {

/// A block of an operand that has a `Packing`, in one thread's registers.
/// Positions count from the block's corner.
class NarrowBlock {
public:
  /// Loads the words and scales of the block at `k` and `mn`, which count as in
  /// `Gemm`. `shape` holds whole words, and divides the block's position.
  NarrowBlock(Gemm &gemm, const Gemm::Operand &operand, const Index &k,
              const Index &mn, Patch shape);

  /// An element of the dequantize, as f32. It is zero past the end of K.
  Expr decode(int64_t k, int64_t mn);
  /// That element's code. Past the end of K, its scale is zero.
  MatrixUnit::Code getCode(int64_t k, int64_t mn);

  /// A value for each `unit` of the block. Empty for absent offsets.
  struct Grid {
    Expr at(int64_t k, int64_t mn) const {
      return cells[k / unit.k * columns + mn / unit.mn];
    }
    Patch unit;
    int64_t columns = 0;
    Exprs cells;
  };
  Grid words, scales, zeros, offsets;

private:
  int64_t getShift(int64_t k, int64_t mn) {
    return (k % packing.word.k + mn % packing.word.mn) * packing.op.getBits();
  }

  Gemm &gemm;
  Packing packing;
  Index firstK;
};

/// Applies any conversion between the dequantize and the product.
Value toFactor(Gemm &gemm, const Gemm::Operand &operand, Value decoded);

/// One thread's share in copying a narrow operand's tiles to shared memory.
class NarrowCopy {
public:
  /// Whether the operand is narrow, and its tile holds whole words.
  static bool fits(const Gemm::Operand &operand, int64_t tileK);
  /// A block is at least as long as `least`, each way.
  NarrowCopy(Gemm &gemm, const Gemm::Operand &operand, const Index &thread,
             int64_t tileK, Patch least);

  /// Loads the words of the tile at `k`.
  void load(const Index &k);
  /// Decodes them into f32 vectors of up to `lanes`, along K or else along M or
  /// N. `store` gets each, and its position in the tile.
  void decode(bool isAlongK, int64_t lanes,
              function_ref<void(Index k, Index mn, Value)> store);
  /// The same vectors, each as the places of its elements in a block.
  void forEachVector(
      bool isAlongK, int64_t lanes,
      function_ref<void(Index k, Index mn, NarrowBlock &, ArrayRef<Patch>)>
          visit);

private:
  Gemm &gemm;
  const Gemm::Operand &operand;
  Patch shape;
  /// False in a thread that has no block, or null if all threads have some.
  Value isActive;
  SmallVector<std::pair<Index, Index>> corners;
  std::vector<NarrowBlock> blocks;
};

} // namespace weir::codegen::gpu
