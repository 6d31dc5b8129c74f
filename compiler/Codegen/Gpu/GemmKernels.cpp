//===- GemmKernels.cpp - GEMV, and GEMM without tensor cores --------------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/NarrowOperand.h"
#include "compiler/Codegen/Gpu/ReductionGroup.h"

namespace weir::codegen::gpu {
namespace {

Value getZeros(Gemm &gemm, int64_t lanes) {
  return gemm.b.splat(gemm.b.zero(getComputeType(gemm.sumType)), lanes);
}

/// For each of `lanesK` positions from `k`, a vector of `lanesMn` from `mn`.
/// With several positions, the loads run along K and are then transposed.
Values loadBlock(Gemm &gemm, const Gemm::Operand &operand, const Index &k,
                 int64_t lanesK, const Index &mn, int64_t lanesMn) {
  GpuBuilder &b = gemm.b;
  if (lanesK == 1)
    return {gemm.getFactor(operand, k, mn + b.lane(lanesMn))};
  auto lines = llvm::map_to_vector(llvm::seq(lanesMn), [&](int64_t i) {
    return gemm.getFactor(operand, k + b.lane(lanesK), mn + i);
  });
  return llvm::map_to_vector<2>(llvm::seq(lanesK), [&](int64_t lane) {
    return b.join(llvm::map_to_vector(
        lines, [&](Value line) { return b.takeLanes(line, lane, 1); }));
  });
}

/// Holds an operand as [stage, K, M or N], in the accumulators' type.
class SimtTile : public SharedTile {
public:
  SimtTile(Gemm &gemm, const Gemm::Operand &operand, const Index &thread)
      : gemm(gemm), b(gemm.b), operand(operand), tileK(b.config.getTile()[2]),
        // The padding spreads a store along K over the banks.
        stride(operand.tileSize + (operand.isKMajor ? kLanes : 0)),
        shared(b.allocateShared(getComputeType(gemm.sumType),
                                b.config.getStages() * tileK * stride)) {
    // A thread copies blocks of at least two along M or N, so that it stores
    // vectors even where it has loaded them along K.
    if (NarrowCopy::fits(operand, tileK)) {
      narrow.emplace(gemm, operand, thread, lanesMn);
      return;
    }
    int64_t threads = b.config.getThreads();
    int64_t share = tileK * operand.tileSize / threads;
    if (operand.isKMajor)
      lanesK = std::min(getDividingLanes(gemm.sizeK), share / lanesMn);
    else if (operand.size % kLanes == 0)
      lanesMn = std::min(kLanes, share);
    for (int64_t block : llvm::seq(share / (lanesK * lanesMn))) {
      auto [outer, inner] =
          (block * threads + thread)
              .divide(operand.isKMajor ? tileK / lanesK
                                       : operand.tileSize / lanesMn);
      corners.push_back({(operand.isKMajor ? inner : outer) * lanesK,
                         (operand.isKMajor ? outer : inner) * lanesMn});
    }
  }

  Values startCopy(const Index &k, const Index &) override {
    if (narrow)
      narrow->load(k);
    Values registers;
    for (const Corner &corner : corners)
      registers.append(
          loadBlock(gemm, operand, k + corner.k, lanesK, corner.mn, lanesMn));
    return registers;
  }
  void endCopy(const Index &stage, ValueRange registers) override {
    if (narrow)
      narrow->decode(/*isAlongK=*/false, kLanes,
                     [&](const Index &k, const Index &mn, Value vector) {
                       b.store(shared,
                               locate(stage, k, mn + b.lane(getLanes(vector))),
                               toFactor(gemm, operand, vector));
                     });
    for (auto [i, vector] : llvm::enumerate(registers)) {
      auto [k, mn] = corners[i / lanesK];
      b.store(shared, locate(stage, k + i % lanesK, mn + b.lane(lanesMn)),
              vector);
    }
  }

  /// Where vector `number` of `count` starts, for the thread at `position`.
  /// Neighbouring threads have neighbouring vectors, in different banks.
  Index getVectorStart(const Index &position, const Index &number,
                       int64_t count) const {
    return position * kLanes + number * (operand.tileSize / count);
  }
  Values loadVectors(const Index &stage, int64_t k, const Index &position,
                     int64_t count) {
    return llvm::map_to_vector<2>(llvm::seq(count), [&](int64_t number) {
      Index mn = getVectorStart(position, number, count) + b.lane(kLanes);
      return b.load(shared, locate(stage, k, mn));
    });
  }

private:
  struct Corner {
    Index k, mn;
  };
  Index locate(const Index &stage, const Index &k, const Index &mn) const {
    return (stage * tileK + k) * stride + mn;
  }

  Gemm &gemm;
  GpuBuilder &b;
  const Gemm::Operand &operand;
  int64_t tileK, stride;
  Buffer shared;
  /// The size of the blocks that this thread copies, and where they start.
  int64_t lanesK = 1, lanesMn = 2;
  SmallVector<Corner, 2> corners;
  std::optional<NarrowCopy> narrow;
};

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
    Values rhs = loadBlock(gemm, gemm.rhs, k, tile[2], 0, tile[1]);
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
  gemm.selectTile(b.getWorkgroup(gemm.countTiles()));
  b.exitUnless(gemm.isNeeded);
  Point position = delinearize(thread, {tile[0] / own[0], tile[1] / own[1]});
  int64_t vectorsM = own[0] / kLanes, vectorsN = own[1] / kLanes;
  SimtTile lhs(gemm, gemm.lhs, thread), rhs(gemm, gemm.rhs, thread);

  auto multiply = [&](const Index &stage, ValueRange before) {
    Values sums = before;
    for (int64_t k : llvm::seq(tile[2])) {
      Values columns = rhs.loadVectors(stage, k, position[1], vectorsN), after;
      for (Value rows : lhs.loadVectors(stage, k, position[0], vectorsM))
        for (int64_t lane : llvm::seq(kLanes))
          for (Value factors : columns)
            after.push_back(multiplyAdd(b, b.takeLanes(rows, lane, 1), factors,
                                        sums[after.size()]));
      sums = after;
    }
    return sums;
  };
  Values sums(own[0] * vectorsN, getZeros(gemm, kLanes));
  sums = gemm.emitMainLoop(lhs, rhs, sums, multiply, [] {}, [](int64_t) {});

  // A loop, so that the epilogue is written once and not for each row.
  b.forEach(own[0], [&](const Index &i) {
    Index m =
        lhs.getVectorStart(position[0], i / kLanes, vectorsM) + i % kLanes;
    for (int64_t j : llvm::seq(vectorsN)) {
      Value sum = sums[j];
      for (int64_t row = 1; row < own[0]; ++row)
        sum = arith::SelectOp::create(
            b, b.splatAlike({(b.toExpr(i) == row).value(),
                             sums[row * vectorsN + j], sum}));
      gemm.emitEpilogue(m, rhs.getVectorStart(position[1], j, vectorsN), sum);
    }
  });
}

} // namespace weir::codegen::gpu
