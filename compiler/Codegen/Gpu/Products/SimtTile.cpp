//===- SimtTile.cpp - The tiles of a GEMM without tensor cores ------------===//

#include "compiler/Codegen/Gpu/Products/SimtTile.h"

#include "compiler/Codegen/Common/Elementwise.h"

namespace weir::codegen::gpu {

/// The padding spreads a store along K over the banks.
static int64_t getStride(const Gemm::Operand &operand) {
  return operand.tileSize + (operand.isKMajor ? kLanes : 0);
}

int64_t SimtTile::countElements(GpuBuilder &b, const Gemm::Operand &operand) {
  return b.config.getStages() * b.config.getTile()[2] * getStride(operand);
}

SimtTile::SimtTile(Gemm &gemm, const Gemm::Operand &operand,
                   const Index &thread, Buffer memory, int64_t start)
    : gemm(gemm), b(gemm.b), operand(operand), tileK(b.config.getTile()[2]),
      stride(getStride(operand)), start(start),
      shared(memory.pointer ? memory
                            : b.allocateShared(getComputeType(gemm.sumType),
                                               countElements(b, operand))) {
  // A thread copies blocks of at least two along M or N, so that it stores
  // vectors even where it has loaded them along K.
  if (NarrowCopy::fits(operand, tileK)) {
    narrow.emplace(gemm, operand, thread, tileK, Patch{1, lanesMn});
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

Values SimtTile::startCopy(const Index &k, const Index &) {
  if (narrow)
    narrow->load(k);
  Values registers;
  for (const Corner &corner : corners)
    registers.append(
        gemm.loadBlock(operand, k + corner.k, lanesK, corner.mn, lanesMn));
  return registers;
}

void SimtTile::endCopy(const Index &stage, ValueRange registers) {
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

Values SimtTile::loadVectors(const Index &stage, const Index &k,
                             const Index &position, int64_t count) {
  return llvm::map_to_vector<2>(llvm::seq(count), [&](int64_t number) {
    Index mn = getVectorStart(position, number, count) + b.lane(kLanes);
    return b.load(shared, locate(stage, k, mn));
  });
}

Values SimtTile::multiply(SimtTile &rhs, const Index &stage,
                          ArrayRef<Index> position, Values sums) {
  ArrayRef<int64_t> own = b.config.getThreadTile();
  for (int64_t k : llvm::seq(tileK)) {
    Values columns = rhs.loadVectors(stage, k, position[1], own[1] / kLanes),
           after;
    for (Value rows : loadVectors(stage, k, position[0], own[0] / kLanes))
      for (int64_t lane : llvm::seq(kLanes))
        for (Value factors : columns)
          after.push_back(multiplyAdd(b, b.takeLanes(rows, lane, 1), factors,
                                      sums[after.size()]));
    sums = after;
  }
  return sums;
}

Values selectRow(GpuBuilder &b, ValueRange sums, int64_t rows,
                 const Index &row) {
  int64_t count = std::ssize(sums) / rows;
  Values chosen = sums.take_front(count);
  for (int64_t i = count; i < std::ssize(sums); ++i)
    chosen[i % count] = arith::SelectOp::create(
        b, b.splatAlike({(b.toExpr(row) == i / count).value(), sums[i],
                         chosen[i % count]}));
  return chosen;
}

} // namespace weir::codegen::gpu
