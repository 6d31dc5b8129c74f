//===- GemmKernels.cpp - GEMV, and GEMM without tensor cores --------------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Products/SimtTile.h"
#include "compiler/Codegen/Gpu/ReductionGroup.h"

namespace weir::codegen::gpu {
namespace {

Value getZeros(Gemm &gemm, int64_t lanes) {
  return gemm.b.splat(gemm.b.zero(getComputeType(gemm.sumType)), lanes);
}

} // namespace

/// A GEMV is bound by memory. A group of threads shares the K of a few results,
/// and reads straight from the operands.
void emitGemv(GpuBuilder &b, Evaluator &evaluator) {
  ArrayRef<int64_t> tile = b.config.getThreadTile();
  Gemm gemm(b, evaluator, tile);
  ReductionGroup group(b, gemm.countTiles(), gemm.rhs.isKMajor);
  gemm.selectTile(delinearize(group.getNumber(), gemm.countTiles().shape));
  Box vectors(
      llvm::divideCeilSigned(gemm.rangeK, tile[2]),
      divideCeil(min(gemm.whole.kBox.getCount(), gemm.rangeK), tile[2]));

  auto accumulate = [&](const Index &vector, ValueRange before) {
    Index k = gemm.split * gemm.rangeK + vector * tile[2];
    Values rhs = gemm.loadBlock(gemm.rhs, k, tile[2], 0, tile[1]);
    Values sums = before;
    for (auto [m, sum] : llvm::enumerate(sums)) {
      Value lhs = gemm.getFactor(gemm.lhs, k + b.lane(tile[2]), m);
      for (auto [lane, factors] : llvm::enumerate(rhs))
        sum = multiplyAdd(b, b.takeLanes(lhs, lane, 1), factors, sum);
    }
    return sums;
  };
  group.skipUnless(gemm.isNeeded);
  Values sums =
      group.fold(vectors, Values(tile[0], getZeros(gemm, tile[1])), accumulate);
  for (Value &sum : sums)
    sum = group.sum(sum);
  group.onLeader([&] {
    for (auto [m, sum] : llvm::enumerate(sums))
      gemm.emitEpilogue(m, 0, sum);
  });
}

/// A SIMT GEMM: each thread accumulates outer products in its own registers.
void emitGemm(GpuBuilder &b, Evaluator &evaluator) {
  ArrayRef<int64_t> tile = b.config.getTile(), own = b.config.getThreadTile();
  Gemm gemm(b, evaluator, tile);
  Index thread = b.getThread();
  gemm.selectWorkgroupTile();
  Point position = delinearize(thread, {tile[0] / own[0], tile[1] / own[1]});
  int64_t vectorsM = own[0] / kLanes, vectorsN = own[1] / kLanes;
  SimtTile lhs(gemm, gemm.lhs, thread), rhs(gemm, gemm.rhs, thread);

  auto multiply = [&](const Index &stage, const Index &, ValueRange sums) {
    return lhs.multiply(rhs, stage, position, sums);
  };
  Values sums(own[0] * vectorsN, getZeros(gemm, kLanes));
  // The largest tile's loop needs all of a thread's registers, so the tile's
  // corner waits for the epilogue in shared memory.
  SmallVector<std::pair<Gemm::Operand *, Buffer>, 2> parked;
  if (b.config.getThreads() * own[0] * own[1] >= 128 * 128)
    for (Gemm::Operand *operand : {&gemm.lhs, &gemm.rhs}) {
      Buffer slot = b.allocateShared(b.getOffsetType(), 1);
      b.whenInside(thread, 1, [&](const Index &) {
        b.store(slot, 0, b.materialize(operand->first / operand->tileSize));
      });
      parked.emplace_back(operand, slot);
    }
  sums = gemm.emitMainLoop(lhs, rhs, sums, multiply);
  for (auto &[operand, slot] : parked)
    operand->first =
        b.toIndex({b, b.load(slot, 0)},
                  llvm::divideCeilSigned(operand->size, operand->tileSize)) *
        operand->tileSize;

  b.forEach(own[0], [&](const Index &i) {
    Index m =
        lhs.getVectorStart(position[0], i / kLanes, vectorsM) + i % kLanes;
    for (auto [j, sum] : llvm::enumerate(selectRow(b, sums, own[0], i)))
      gemm.emitEpilogue(m, rhs.getVectorStart(position[1], j, vectorsN), sum);
  });
}

} // namespace weir::codegen::gpu
