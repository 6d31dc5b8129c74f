//===- Gemm.cpp - What the GEMV, SIMT and tensor-core emitters share ------===//

#include "compiler/Codegen/Gpu/Products/Gemm.h"

#include "compiler/Codegen/Common/Elementwise.h"

#include <numeric>

namespace weir::codegen::gpu {

using llvm::divideCeilSigned;

static Contraction getContraction(GpuBuilder &b, Evaluator &evaluator) {
  Contraction whole(unwrapPhase(evaluator.getDispatch().getDominantOp()));
  if (b.config.getSwap())
    whole.transpose();
  return whole;
}

Gemm::Gemm(GpuBuilder &b, Evaluator &evaluator, ArrayRef<int64_t> tile)
    : Gemm(b, evaluator, getContraction(b, evaluator), tile) {
  if (auto phase = dyn_cast<SplitKOp>(evaluator.getDispatch().getDominantOp()))
    rangeK = phase.getRange();
}

Gemm::Gemm(GpuBuilder &b, Evaluator &evaluator, Contraction product,
           ArrayRef<int64_t> tile)
    : b(b), evaluator(evaluator), whole(std::move(product)),
      sumType(getAccumulatorType(elementTypeOf(whole.result))),
      sizeK(whole.getK()), rangeK(sizeK) {
  lhs = {whole.lhs, isKMajor(whole.lhs), Packing::find(whole, whole.lhs),
         tile[0]};
  rhs = {whole.rhs, isKMajor(whole.rhs), Packing::find(whole, whole.rhs),
         tile[1]};
}

Box Gemm::countTiles() const {
  return {{whole.batches, b.config.getSplitK(),
           divideCeilSigned(lhs.size, lhs.tileSize),
           divideCeilSigned(rhs.size, rhs.tileSize)},
          {whole.batchBox.getCount(), b.config.getSplitK(),
           divideCeil(lhs.box.getCount(), lhs.tileSize),
           divideCeil(rhs.box.getCount(), rhs.tileSize)}};
}

void Gemm::selectTile(ArrayRef<Index> position) {
  batch = b.locate(whole.batchBox, position[0]);
  split = position[1];
  lhs.first = position[2] * lhs.tileSize;
  rhs.first = position[3] * rhs.tileSize;
  for (const Operand *operand : {&lhs, &rhs}) {
    if (Value rows = evaluator.countLiveRows(operand->value, batch))
      isNeeded = (b.toExpr(operand->first) < Expr(b, rows)).value();
    // The index of an expert is then read once, before the loop over K.
    evaluator.trace(operand->value, operand->locate(batch, 0, 0));
  }
}

/// Workgroups start in about the order of their numbers. So that those that run
/// together share their operands in L2, they take a group of rows of tiles
/// column by column.
void Gemm::selectWorkgroupTile() {
  constexpr int64_t kGroupRows = 16;
  Box tiles = countTiles();
  Point position = b.getWorkgroup(tiles);
  if (tiles.shape[2] > 1 && tiles.shape[3] > 1) {
    auto getLive = [&](int dim) {
      return Expr(b, b.getSize(tiles.extents[dim]));
    };
    auto [group, row] = position[2].divide(kGroupRows);
    Expr first = b.toExpr(group * kGroupRows);
    Expr rows = atMost(getLive(2) - first, kGroupRows);
    Expr number = b.toExpr(row) * getLive(3) + b.toExpr(position[3]);
    Expr column = emit<arith::DivUIOp>(number, rows);
    position[2] = b.toIndex(first + number - column * rows, tiles.shape[2]);
    position[3] = b.toIndex(column, tiles.shape[3]);
  }
  selectTile(position);
  b.exitUnless(isNeeded);
}

Point Gemm::locate(const Operand &operand, const Index &k, const Index &mn) {
  Index position = b.locate(whole.kBox, k);
  return operand.locate(batch, position, b.locate(operand.box, mn));
}

Value Gemm::getElement(const Operand &operand, const Index &k,
                       const Index &mn) {
  Point point = locate(operand, b.limit(k, sizeK),
                       b.limit(operand.first + mn, operand.size));
  Value zero = b.zero(getComputeType(elementTypeOf(operand.value)));
  Value element = operand.isPadded ? evaluator.getOr(operand.value, point, zero,
                                                     operand.extents)
                                   : evaluator.get(operand.value, point);
  return evaluator.select(b.isLive(k, whole.kBox.getCount()), element, zero);
}

Value Gemm::getFactor(const Operand &operand, const Index &k, const Index &mn) {
  Value element = emitConvert(b, getElement(operand, k, mn),
                              elementTypeOf(operand.value), sumType);
  return b.splat(element, std::max(k.getLanes(), mn.getLanes()));
}

Values Gemm::loadBlock(const Operand &operand, const Index &k, int64_t lanesK,
                       const Index &mn, int64_t lanesMn) {
  if (lanesK == 1)
    return {getFactor(operand, k, mn + b.lane(lanesMn))};
  auto lines = llvm::map_to_vector(llvm::seq(lanesMn), [&](int64_t i) {
    return getFactor(operand, k + b.lane(lanesK), mn + i);
  });
  return llvm::map_to_vector<2>(llvm::seq(lanesK), [&](int64_t lane) {
    return b.join(llvm::map_to_vector(
        lines, [&](Value line) { return b.takeLanes(line, lane, 1); }));
  });
}

Values Gemm::emitMainLoop(SharedTile &lhsTile, SharedTile &rhsTile,
                          ValueRange accumulators, Multiply multiply,
                          function_ref<void()> commit,
                          function_ref<void(int64_t)> await) {
  int64_t stages = b.config.getStages(), tileK = b.config.getTile()[2];
  int64_t tiles = divideCeilSigned(rangeK, tileK);
  // Past the last tile, the stage gets a tile that nothing multiplies.
  auto copy = [&](const Index &tile, const Index &stage,
                  function_ref<void()> meanwhile) {
    Index k = split * rangeK + b.limit(tile, tiles) * tileK;
    Values fromLhs = lhsTile.startCopy(k, stage);
    Values fromRhs = rhsTile.startCopy(k, stage);
    commit();
    meanwhile();
    lhsTile.endCopy(stage, fromLhs);
    rhsTile.endCopy(stage, fromRhs);
  };
  // Afterwards the next tile is whole, and the last one's stage is free.
  auto synchronize = [&] {
    await(stages - 2);
    b.barrier();
  };
  b.forEach(stages - 1, [&](const Index &tile) { copy(tile, tile, [] {}); });
  synchronize();
  Span live(tiles);
  if (!whole.kBox.isWhole())
    live.end = (Expr(b, b.getSize(divideCeil(whole.kBox.getCount(), tileK))) -
                b.toExpr(split * rangeK / tileK))
                   .value();
  // The loop carries the free stage. Of a remainder by three, LLVM would make
  // several instructions for each address.
  Values carried = accumulators;
  carried.push_back(b.constant(stages - 1));
  carried = b.fold(live, carried, [&](const Index &tile, ValueRange before) {
    Expr free(b, before.back());
    Expr full = select(free == stages - 1, 0, free + 1);
    Values after;
    copy(tile + stages - 1, b.toIndex(free, stages), [&] {
      after = multiply(b.toIndex(full, stages), tile, before.drop_back());
    });
    synchronize();
    after.push_back(full.value());
    return after;
  });
  carried.pop_back();
  await(0);
  return carried;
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
  int64_t lanes = getLanes(sums), unit = std::gcd(lanes, getGrain(rhs.box));
  Box vectors(rhs.size / unit, divideCeil(rhs.box.getCount(), unit));
  b.whenLive(lhs.first + m, lhs.box, [&](const Index &row) {
    for (int64_t lane = 0; lane < lanes; lane += unit)
      b.whenLive(
          (rhs.first + n + lane) / unit, vectors, [&](const Index &vector) {
            Index column = b.locate(rhs.box, vector * unit + b.lane(unit));
            store(whole.locateResult(batch, row, column),
                  b.takeLanes(sums, lane, unit));
          });
  });
}

} // namespace weir::codegen::gpu
