//===- NarrowGemm.h - GEMMs whose right operand is a narrow weight --------===//
// The weight's words are prepacked in panels like any other weight, so a vector
// holds one word of each of its columns.

#pragma once

#include "compiler/Codegen/Cpu/Gemm.h"

namespace weir::codegen::cpu {

/// The `weir.dequantize` that `operand` of `gemm` is a view of, or null.
DequantizeOp findDequantize(const Gemm &gemm, const Gemm::Operand &operand);

/// K is cut into runs of this length, up to 32. A run is whole words of one
/// block of the right operand. Zero if K has no such runs.
int64_t findCodeRun(const Gemm &gemm);

/// The columns of each vector of `panel`. Columns past N repeat the last one,
/// unless the weight is padded to whole panels.
SmallVector<Index> getCodeColumns(KernelBuilder &b, const Gemm &gemm,
                                  int64_t tileN, const Index &panel);

/// Prefetches the words and scales that are read a while after those of the
/// `count` positions from `k` on.
void prefetchCodes(Evaluator &evaluator, const Gemm &gemm, int64_t tileN,
                   const Index &batch, const Index &panel, const Index &k,
                   int64_t count);

/// Whether `rhs = integer_codes` is allowed, and has instructions on `machine`.
bool canMultiplyIntegers(const Gemm &gemm, const Machine &machine);

/// Rounds `rows` of the left operand to integers, with a scale for each run.
Matrix roundLhs(KernelContext &context, const Gemm &gemm, const Index &batch,
                const Span &rows);

/// The f32 sums of one register tile, row by row. `lhs` is from `roundLhs`.
Values multiplyIntegers(KernelContext &context, const Gemm &gemm,
                        const Index &batch, const Matrix &lhs,
                        const Index &firstRow, int64_t height,
                        const Index &panel);

} // namespace weir::codegen::cpu
