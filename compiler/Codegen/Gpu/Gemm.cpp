//===- Gemm.cpp - What the GEMV, SIMT and tensor-core emitters share ------===//

#include "compiler/Codegen/Gpu/Gemm.h"

#include "compiler/Codegen/Common/Elementwise.h"

#include <numeric>

namespace weir::codegen::gpu {

using llvm::divideCeilSigned;

Gemm::Gemm(GpuBuilder &b, Evaluator &evaluator, ArrayRef<int64_t> tile)
    : b(b), evaluator(evaluator),
      whole(unwrapPhase(evaluator.getDispatch().getDominantOp())),
      sumType(getAccumulatorType(elementTypeOf(whole.result))),
      sizeK(whole.getK()), rangeK(sizeK) {
  if (auto phase = dyn_cast<SplitKOp>(evaluator.getDispatch().getDominantOp()))
    rangeK = phase.getRange();
  if (b.config.getSwap())
    whole.transpose();
  lhs = {whole.lhs, isKMajor(whole.lhs), tile[0]};
  rhs = {whole.rhs, isKMajor(whole.rhs), tile[1]};
}

Shape Gemm::countTiles() const {
  return {whole.batches, b.config.getSplitK(),
          divideCeilSigned(lhs.size, lhs.tileSize),
          divideCeilSigned(rhs.size, rhs.tileSize)};
}

void Gemm::selectTile(ArrayRef<Index> position) {
  batch = position[0];
  split = position[1];
  lhs.first = position[2] * lhs.tileSize;
  rhs.first = position[3] * rhs.tileSize;
}

Value Gemm::getElement(const Operand &operand, const Index &k,
                       const Index &mn) {
  Point point = operand.locate(batch, b.limit(k, sizeK),
                               b.limit(operand.first + mn, operand.size));
  Value zero = b.zero(getComputeType(elementTypeOf(operand.value)));
  Value element = operand.isPadded ? evaluator.getOr(operand.value, point, zero)
                                   : evaluator.get(operand.value, point);
  if (Value inside = b.isInside(k, sizeK))
    return arith::SelectOp::create(b, b.splatAlike({inside, element, zero}));
  return element;
}

Value Gemm::getFactor(const Operand &operand, const Index &k, const Index &mn) {
  Value element = emitConvert(b, getElement(operand, k, mn),
                              elementTypeOf(operand.value), sumType);
  return b.splat(element, std::max(k.getLanes(), mn.getLanes()));
}

Values Gemm::emitMainLoop(SharedTile &lhsTile, SharedTile &rhsTile,
                          ValueRange accumulators, KernelBuilder::Step multiply,
                          function_ref<void()> commit,
                          function_ref<void(int64_t)> await) {
  int64_t stages = b.config.getStages(), tileK = b.config.getTile()[2];
  int64_t tiles = divideCeilSigned(rangeK, tileK);
  // Past the last tile, the stage gets a tile that nothing multiplies.
  auto copy = [&](const Index &tile, function_ref<void()> meanwhile) {
    Index k = split * rangeK + b.limit(tile, tiles) * tileK;
    Values fromLhs = lhsTile.startCopy(k, tile % stages);
    Values fromRhs = rhsTile.startCopy(k, tile % stages);
    commit();
    meanwhile();
    lhsTile.endCopy(tile % stages, fromLhs);
    rhsTile.endCopy(tile % stages, fromRhs);
  };
  // Afterwards the next tile is whole, and the last one's stage is free.
  auto synchronize = [&] {
    await(stages - 2);
    b.barrier();
  };
  b.forEach(stages - 1, [&](const Index &tile) { copy(tile, [] {}); });
  synchronize();
  Values sums;
  sums = b.fold(tiles, accumulators, [&](const Index &tile, ValueRange before) {
    copy(tile + stages - 1, [&] { sums = multiply(tile % stages, before); });
    synchronize();
    return sums;
  });
  await(0);
  return sums;
}

void Gemm::emitEpilogue(const Index &m, const Index &n, Value sums) {
  Value result = evaluator.getDispatch().getDominantOp()->getResult(0);
  auto store = [&](Point point, Value some) {
    if (result != whole.result)
      point.insert(point.begin(), split);
    // Grouping ensures that the epilogue reads only this element.
    Value elements = convertAccumulator(b, some, elementTypeOf(result));
    evaluator.define(result, [=](ArrayRef<Index>) { return elements; });
    evaluator.storeResults(point, shapeOf(result));
  };
  int64_t lanes = getLanes(sums), unit = std::gcd(lanes, rhs.size);
  b.whenInside(lhs.first + m, lhs.size, [&](const Index &row) {
    for (int64_t lane = 0; lane < lanes; lane += unit)
      b.whenInside((rhs.first + n + lane) / unit, rhs.size / unit,
                   [&](const Index &vector) {
                     Index column = vector * unit + b.lane(unit);
                     store(whole.locateResult(batch, row, column),
                           b.takeLanes(sums, lane, unit));
                   });
  });
}

} // namespace weir::codegen::gpu
