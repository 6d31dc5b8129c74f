//===- MatrixGemm.cpp - GEMM on tensor cores or cooperative matrices ------===//
// Each warp accumulates its tile in fragments. The sums leave through shared
// memory, so that the epilogue is written once, and stores whole rows.

#include "compiler/Codegen/Gpu/Products/MatrixTile.h"

namespace weir::codegen::gpu {

void emitMatrixGemm(GpuBuilder &b, Evaluator &evaluator,
                    MakeMatrixUnit makeUnit) {
  ArrayRef<int64_t> tile = b.config.getTile(), own = b.config.getWarpTile();
  Gemm gemm(b, evaluator, tile);
  std::unique_ptr<MatrixUnit> unit = makeUnit(b, getFactorType(gemm.whole));
  if (unit->factor.isInteger())
    unit->hasUnsigned = {getUnwidenedType(gemm.lhs.value).isUnsignedInteger(),
                         getUnwidenedType(gemm.rhs.value).isUnsignedInteger()};
  MatrixUnit::Shape shape = unit->shape;
  auto [warp, lane] = b.getThread().divide(shape.threads);
  gemm.selectWorkgroupTile();
  auto [down, across] = warp.divide(tile[1] / own[1]);
  Point corner = {down * own[0], across * own[1]};
  int64_t rows = own[0] / shape.m, columns = own[1] / shape.n;

  // The sums reuse the stages' memory, in rows padded against bank conflicts.
  constexpr int64_t kPadding = 8;
  int64_t stride = own[1] + kPadding, warpWords = shape.m * stride;
  auto countWords = [&](const Gemm::Operand &operand) {
    return b.config.getStages() *
           MatrixTile::countWords(*unit, operand, tile[2]);
  };
  Buffer shared = b.allocateShared(
      b.getI32Type(),
      std::max(countWords(gemm.lhs) + countWords(gemm.rhs),
               b.config.getThreads() / shape.threads * warpWords));
  MatrixTile lhs(gemm, gemm.lhs, *unit, tile[2], shared, 0);
  MatrixTile rhs(gemm, gemm.rhs, *unit, tile[2], shared, countWords(gemm.lhs));

  Values zeros = unit->getZeroSums(), sums;
  auto getFragment = [&](ValueRange all, int64_t row, int64_t column) {
    return all.slice((row * columns + column) * zeros.size(), zeros.size());
  };
  auto multiply = [&](const Index &stage, const Index &, ValueRange before) {
    Values latest = before;
    for (int64_t k = 0; k < tile[2]; k += shape.k) {
      auto rights = llvm::map_to_vector(llvm::seq(columns), [&](int64_t j) {
        return rhs.loadFragment(MatrixUnit::Right, stage,
                                corner[1] + j * shape.n, k);
      });
      Values after;
      for (int64_t i : llvm::seq(rows)) {
        Values left = lhs.loadFragment(MatrixUnit::Left, stage,
                                       corner[0] + i * shape.m, k);
        for (auto [j, right] : llvm::enumerate(rights))
          after.append(unit->multiply(left, right, getFragment(latest, i, j)));
      }
      latest = after;
    }
    return latest;
  };
  for (int64_t i = 0; i < rows * columns; ++i)
    sums.append(zeros);
  sums = gemm.emitMainLoop(
      lhs, rhs, sums, multiply, [&] { unit->commitCopies(); },
      [&](int64_t groups) { unit->awaitCopies(groups); });

  // A warp passes one row of fragments at a time to the epilogue.
  Index start = warp * warpWords;
  b.forEach(rows, [&](const Index &row) {
    b.barrier();
    for (int64_t i : llvm::seq(rows))
      b.when((b.toExpr(row) == i).value(), [&] {
        for (int64_t j : llvm::seq(columns))
          unit->storeSums(getFragment(sums, i, j), shared, start + j * shape.n,
                          stride, lhs.layout, rhs.layout);
      });
    b.barrier();
    b.forEach(shape.m * own[1] / (shape.threads * kLanes), [&](const Index &i) {
      auto [m, n] = ((i * shape.threads + lane) * kLanes).divide(own[1]);
      Expr bits(b, b.load(shared, start + m * stride + n + b.lane(kLanes)));
      gemm.emitEpilogue(
          corner[0] + row * shape.m + m, corner[1] + n,
          (gemm.sumType.isFloat() ? bits.asFloat() : bits).value());
    });
  });
}

} // namespace weir::codegen::gpu
