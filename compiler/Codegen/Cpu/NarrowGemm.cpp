//===- NarrowGemm.cpp - Where a narrow weight's codes lie in memory -------===//

#include "compiler/Codegen/Cpu/NarrowGemm.h"

namespace weir::codegen::cpu {

DequantizeOp findDequantize(const Gemm &gemm, const Gemm::Operand &operand) {
  IndexPool pool;
  return traceElement(operand.value, operand.locate(0, 0, 0), pool)
      .value.getDefiningOp<DequantizeOp>();
}

int64_t findCodeRun(const Gemm &gemm) {
  DequantizeOp op = findDequantize(gemm, gemm.rhs);
  if (!op || !gemm.kBox.isWhole())
    return 0;
  size_t axis = op.getAxis();
  int64_t longest = std::gcd(gemm.getK(), 32);
  if (shapeOf(op.getScales())[axis] > 1)
    longest = std::gcd(longest, op.getBlocks()[axis]);
  for (int64_t run = longest; run >= op.getCodesPerWord(); run /= 2) {
    IndexPool pool;
    Index inRun = pool.getVariable(run);
    Point point =
        gemm.rhs.locate(pool.getVariable(gemm.batches),
                        pool.getVariable(gemm.getK() / run) * run + inRun,
                        pool.getVariable(gemm.getN()));
    point = traceElement(gemm.rhs.value, point, pool).point;
    point[axis] = point[axis] - inRun;
    if (point[axis] % run == 0 && llvm::all_of(point, [&](const Index &index) {
          return index.getStride(inRun) == 0;
        }))
      return run;
  }
  return 0;
}

/// Whether a load of the last panel's whole width stays inside every buffer.
static bool isPadded(const Gemm &gemm, int64_t tileN) {
  IndexPool pool;
  Point point = gemm.rhs.locate(
      pool.getVariable(gemm.batches), pool.getVariable(gemm.getK()),
      pool.getVariable(llvm::alignTo(gemm.getN(), tileN)));
  return llvm::all_of(gemm.traceRhs(point, pool), [](const Element &element) {
    auto input = dyn_cast<BlockArgument>(element.value);
    if (!input)
      return bool(getSplatElement(element.value));
    RankedTensorType type = getStoredType(input);
    Index offset = getOffset(type, element.point);
    return offset.getMin() >= 0 &&
           offset.getMax() * getElementBytes(type.getElementType()) <
               fusion::getSizeBytes(type);
  });
}

SmallVector<Index> getCodeColumns(KernelBuilder &b, const Gemm &gemm,
                                  int64_t tileN, const Index &panel) {
  bool clamps = gemm.getN() % tileN != 0 && !isPadded(gemm, tileN);
  SmallVector<Index> columns;
  for (int64_t first = 0; first < tileN; first += gemm.lanes) {
    Index n = panel * tileN + first + b.lane(gemm.lanes);
    columns.push_back(clamps ? b.clamp(b.materialize(n), true, gemm.getN())
                             : n);
  }
  return columns;
}

/// A panel is too short for the hardware's prefetcher to get far ahead.
void prefetchCodes(Evaluator &evaluator, const Gemm &gemm, int64_t tileN,
                   const Index &batch, const Index &panel, const Index &k,
                   int64_t count) {
  constexpr int64_t kAheadBytes = 3072, kWordBytes = 4;
  KernelBuilder &b = evaluator.getBuilder();
  auto [value, point] =
      evaluator.trace(gemm.rhs.value, gemm.rhs.locate(batch, k, panel * tileN));
  auto op = value.getDefiningOp<DequantizeOp>();
  if (auto words = evaluator.locate(op.getWords(), getWordPoint(op, point)))
    for (int64_t i = 0; i < count / op.getCodesPerWord() * tileN;
         i += kCacheLineBytes / kWordBytes)
      b.prefetch(words->first, words->second + (kAheadBytes / kWordBytes + i));
  if (auto scales = evaluator.locate(op.getScales(), getBlockPoint(op, point)))
    b.prefetch(scales->first,
               scales->second + kAheadBytes / kWordBytes *
                                    op.getCodesPerWord() /
                                    op.getBlocks()[op.getAxis()]);
}

} // namespace weir::codegen::cpu
