//===- Cells.h - The words or scales of a thread's block of an operand ----===//

#pragma once

#include "compiler/Codegen/Gpu/Products/Gemm.h"

namespace weir::codegen::gpu {

/// A value for each `unit` of the block of `shape` at `k` and `mn`, which count
/// from the operand's start, with K as the major dimension. `get` gives those
/// of `lanes` units at a point of the operand, or null to leave them zero.
/// Vectors run the way that the words are contiguous, and a unit past the
/// operand's end gets the value of one inside.
inline Exprs readCells(Gemm &gemm, const Gemm::Operand &operand, const Index &k,
                       const Index &mn, Patch shape, Patch unit,
                       function_ref<Value(Point, int64_t lanes)> get) {
  GpuBuilder &b = gemm.b;
  int64_t rows = shape.k / unit.k, columns = shape.mn / unit.mn;
  int64_t lanes = getDividingLanes(operand.isKMajor ? rows : columns);
  Patch step = operand.isKMajor ? Patch{lanes, 1} : Patch{1, lanes};
  auto limit = [&](const Index &cell, int64_t size, int64_t length) {
    return b.limit(cell, llvm::divideCeilSigned(size, length)) * length;
  };
  Exprs cells(rows * columns, 0);
  for (int64_t i = 0; i < rows; i += step.k)
    for (int64_t j = 0; j < columns; j += step.mn) {
      Point point = gemm.locate(
          operand, limit(k / unit.k + i + b.lane(step.k), gemm.sizeK, unit.k),
          limit(mn / unit.mn + j + b.lane(step.mn), operand.size, unit.mn));
      Value vector = get(point, lanes);
      for (int64_t lane = 0; vector && lane < lanes; ++lane)
        cells[i * columns + j + lane * (step.k > 1 ? columns : 1)] = {
            b, getLanes(vector) == 1 ? vector : b.takeLanes(vector, lane, 1)};
    }
  return cells;
}

} // namespace weir::codegen::gpu
