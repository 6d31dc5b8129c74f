//===- AttentionTile.cpp - What the GPUs' attention kernels share ---------===//

#include "compiler/Codegen/Gpu/Attention/AttentionTile.h"

namespace weir::codegen::gpu {
namespace {

Contraction getScoring(const Attention &attention) {
  auto locateQuery = [&](const Index &batch, const Index &d, const Index &row) {
    return attention.locateQuery(batch, row, d);
  };
  auto locateKey = [&](const Index &batch, const Index &d, const Index &key) {
    return attention.locateKey(batch, key, d);
  };
  Contraction gemm;
  gemm.lhs = {attention.op.getQuery(), attention.rows.getCapacity(),
              locateQuery, false, attention.rows};
  gemm.rhs = {attention.op.getKey(), attention.keys, locateKey, false,
              Box(attention.keys, attention.liveKeys)};
  gemm.result = attention.op;
  gemm.batches = attention.batches.getCapacity();
  gemm.batchBox = attention.batches;
  gemm.kShape = {attention.keyWidth};
  gemm.kBox = Box(gemm.kShape);
  return gemm;
}

/// The queries stand in for the weights, to give M.
Contraction getWeighting(const Attention &attention) {
  Contraction gemm = getScoring(attention);
  gemm.kShape = {attention.keys};
  gemm.kBox = gemm.rhs.box;
  gemm.rhs = {attention.op.getValue(), attention.valueWidth,
              std::bind_front(&Attention::locateValue, attention), false,
              Box(attention.valueWidth)};
  return gemm;
}

/// How many batches run side by side: as many as keep their keys and values in
/// L2 together.
int64_t countGroupedBatches(const Attention &attention) {
  constexpr int64_t kCachedElements = 8 << 20;
  int64_t batches = attention.batches.getCapacity();
  int64_t each = attention.keys * (attention.keyWidth + attention.valueWidth);
  int64_t count = attention.batches.isWhole()
                      ? std::clamp<int64_t>(kCachedElements / each, 1, batches)
                      : 1;
  while (batches % count != 0)
    --count;
  return count;
}

} // namespace

AttentionTile::AttentionTile(GpuBuilder &b, Evaluator &evaluator,
                             int64_t columns)
    : b(b), evaluator(evaluator), attention(evaluator.getDispatch()),
      threads(b.config.getThreads()), tileRows(b.config.getTile()[0]),
      blockKeys(b.config.getTile()[1]), thread(b.getThread()),
      scoring(b, evaluator, getScoring(attention), {tileRows, blockKeys}),
      weighting(b, evaluator, getWeighting(attention), {tileRows, columns}) {
  // Under a causal mask the last rows take longest. So within a group of
  // batches, those of every batch start first.
  int64_t grouped = countGroupedBatches(attention);
  Box tiles = weighting.countTiles();
  tiles.shape[0] /= grouped;
  tiles.extents[0] = divideFloor(tiles.extents[0], grouped);
  tiles.shape.push_back(grouped);
  tiles.extents.push_back(grouped);
  Point position = b.getWorkgroup(tiles);
  if (attention.rows.isWhole())
    position[2] = tiles.shape[2] - 1 - position[2];
  scoring.batch = weighting.batch = batch =
      b.locate(attention.batches, position[0] * grouped + position[4]);
  part = position[1];
  scoring.lhs.first = position[2] * tileRows;
  weighting.rhs.first = position[3] * columns;
  weighting.rangeK = blockKeys;
}

Index AttentionTile::locateRow(const Index &row) {
  return b.locate(attention.rows, b.limit(scoring.lhs.first + row,
                                          attention.rows.getCapacity()));
}

Value AttentionTile::modifyScores(Value raw, const Index &position,
                                  const Index &key) {
  return evaluator.select(
      b.isLive(key, attention.liveKeys),
      attention.modifyScore(evaluator, raw, batch, position,
                            b.limit(key, attention.keys)),
      Expr(b, raw).like(attention.getHiddenScore()).value());
}

KeyLoop AttentionTile::getKeyLoop() {
  int64_t lanes = attention.keys >= threads * kLanes ? kLanes : 1;
  Team team{thread * lanes + b.lane(lanes), threads * lanes,
            std::bind_front(&AttentionTile::reduceWorkgroup, this)};
  Span rows = b.cut(b.countLive(attention.rows), tileRows,
                    scoring.lhs.first / tileRows);
  return {batch, rows, part, blockKeys, 1, team};
}

Value AttentionTile::getLeastMax(ArrayRef<Index> rows, ValueRange maxima) {
  auto getLower = [&](Value x, Value y) {
    return atMost({b, x}, {b, y}).value();
  };
  Value least = Expr(b, maxima[0]).like(kInfinity).value();
  for (auto [row, max] : llvm::zip_equal(rows, maxima))
    least = evaluator.select(
        b.isLive(scoring.lhs.first + row, attention.rows.getCount()),
        getLower(least, max), least);
  return reduceWorkgroup(least, getLower);
}

void AttentionTile::storeVector(const Index &position, const Index &column,
                                Value vector, Value max, Value sum) {
  int64_t unit = getDividingLanes(attention.valueWidth);
  for (int64_t lane = 0; lane < kLanes; lane += unit)
    b.whenInside((weighting.rhs.first + column + lane) / unit,
                 attention.valueWidth / unit, [&](const Index &d) {
                   attention.store(evaluator, part, batch, position,
                                   d * unit + b.lane(unit),
                                   b.takeLanes(vector, lane, unit), max, sum);
                 });
}

Value AttentionTile::foldLanes(Value init, Value vector, Combiner combiner) {
  for (int64_t lane : llvm::seq(getLanes(vector))) {
    Value next = b.takeLanes(vector, lane, 1);
    init = init ? combiner(init, next) : next;
  }
  return init;
}

Value AttentionTile::combineNeighbours(Value value, int64_t count,
                                       Combiner combiner) {
  for (int64_t bit = 1; bit < count; bit *= 2)
    value = combiner(value, b.shuffle(value, {b, arith::ConstantIntOp::create(
                                                     b, b.getI32Type(), bit)}));
  return value;
}

/// Gives every thread the combination of all lanes of all threads' `value`, by
/// a butterfly. `combiner` is a minimum or a maximum.
Value AttentionTile::reduceWorkgroup(Value value, Combiner combiner) {
  if (!exchanged.pointer)
    exchanged = b.allocateShared(b.getI64Type(), 2 * threads);
  Expr own(b, foldLanes(nullptr, value, combiner));
  auto store = [&](const Index &place, const Expr &x) {
    b.store(exchanged, place, x.bits().resize(64).value());
    b.barrier();
  };
  auto load = [&](const Index &place) {
    Expr bits(b, b.load(exchanged, place));
    return bits.resize(own.width())
        .to<arith::BitcastOp>(own.elementType())
        .value();
  };
  // Only on a matrix unit is the size of a warp known.
  if (b.config.getWarpTile()) {
    Value total = combineNeighbours(own.value(), kWarpThreads, combiner);
    b.barrier();
    store(thread, {b, total});
    total = load(0);
    for (int64_t first = kWarpThreads; first < threads; first += kWarpThreads)
      total = combiner(total, load(first));
    return total;
  }
  // An even number of steps alternate between two halves of the buffer, so one
  // barrier for each is enough. In a spare step a thread is its own partner.
  auto exchange = [&](const Index &bit, ValueRange before) {
    Index half = bit % 2 * threads;
    store(half + thread, {b, before[0]});
    Expr partner = (b.toExpr(thread) ^ 1 << b.toExpr(bit)) & (threads - 1);
    return Values{
        combiner(before[0], load(half + b.toIndex(partner, threads)))};
  };
  return b.fold(llvm::alignTo(llvm::Log2_64(threads), 2), own.value(),
                exchange)[0];
}

} // namespace weir::codegen::gpu
