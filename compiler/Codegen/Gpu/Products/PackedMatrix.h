//===- PackedMatrix.h - A GEMV's matrix, read as words --------------------===//
// Loading and decoding are separate steps, so that a thread can multiply one
// block of the matrix while the next is on its way.

#pragma once

#include "compiler/Codegen/Gpu/Products/Gemm.h"

namespace weir::codegen::gpu {

/// The elements in a 32-bit word of the right operand, if a packed GEMV can
/// read it: a `weir.dequantize`, or an input that lies in whole vectors of 16
/// bytes and is at most converted to another float type.
std::optional<Patch> findWord(const Contraction &gemm);

/// One thread's blocks of the right operand, each the K x N of its thread tile.
/// Positions count from the corner of the block that was last unpacked.
class PackedMatrix {
public:
  /// The blocks start at column `n` of the workgroup's tile.
  PackedMatrix(Gemm &gemm, const Index &n);

  /// Starts to load the block at `k`. Nothing waits for the values it gives.
  Values load(const Index &k);
  /// Selects the block at `k`, given what `load` gave for it.
  void unpack(const Index &k, ValueRange loaded);

  /// An element as f32, or zero past the end of K. Where `getScaleRun` is not
  /// zero, the element still lacks its scale.
  Expr decode(int64_t k, int64_t n);
  /// How many products along K are summed before they are scaled.
  int64_t getScaleRun() const { return scaleRun; }

  /// The words, scales, zeros or offsets, with a cell for each `unit` of the
  /// block. The tensor is null if the matrix has no such part.
  struct Part {
    Expr at(int64_t k, int64_t n) const {
      return cells[k / unit.k * columns + n / unit.mn];
    }
    Value tensor;
    Patch unit;
    /// Whether all blocks have the same cells, so that one load serves them.
    bool isFixed = false;
    Values fixedLoads = {};
    int64_t columns = 0;
    Exprs cells = {};
  };
  Part words, scales, zeros, offsets;

private:
  using Load = function_ref<Value(const Buffer &, const Index &, int64_t)>;
  void read(Part &part, const Index &k, Load load, bool makesCells);
  Value loadWords(const Buffer &buffer, const Index &offset);
  Expr decodeInteger(int64_t k, int64_t n, int64_t shift, const Expr &zero);

  Gemm &gemm;
  GpuBuilder &b;
  /// Null for a matrix that is not narrow.
  DequantizeOp op;
  Type code;
  Patch shape;
  Index firstK, firstN;
  /// The zero of all codes, if it is a constant.
  std::optional<double> knownZero;
  bool rounds = false;
  int64_t scaleRun = 0;
};

} // namespace weir::codegen::gpu
