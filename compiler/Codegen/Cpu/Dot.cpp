//===- Dot.cpp - A dot as a batch of matrix products ----------------------===//

#include "compiler/Codegen/Cpu/Dot.h"

#include "compiler/Codegen/Common/Elementwise.h"

namespace weir::codegen::cpu {

/// A loop over fewer steps than this spends too long on its ends.
constexpr int64_t kShortestRun = 16;
constexpr int64_t kMostTileRows = 12;

Dot::Dot(stablehlo::DotGeneralOp op, const Machine &machine, bool isSwapped)
    : Contraction(op, machine), leftSide(op, isSwapped ? 1 : 0),
      rightSide(op, isSwapped ? 0 : 1), isSwapped(isSwapped) {
  right = rightSide.value;
  batches = product(leftSide.getShape(leftSide.batchDims));
  depthShape = leftSide.getShape(leftSide.kDims);
  rows = product(leftSide.getShape(leftSide.freeDims));
  columns = product(rightSide.getShape(rightSide.freeDims));
  chooseTile(kMostTileRows);
  rowUnit = tileRows;
}

Point Dot::getResultPoint(const Index &batch, const Index &row,
                          const Index &column) const {
  Point point = delinearize(batch, leftSide.getShape(leftSide.batchDims));
  Point first = delinearize(row, leftSide.getShape(leftSide.freeDims));
  Point second = delinearize(column, rightSide.getShape(rightSide.freeDims));
  point.append(isSwapped ? second : first);
  point.append(isSwapped ? first : second);
  return point;
}

/// Rows are read where they lie if their elements are mostly adjacent.
Contraction::Left Dot::classifyLeft() const {
  if (typeOf(leftSide.value).getElementType() != sumType)
    return Left::Copied;
  IndexPool pool;
  Index batch = pool.getVariable(batches), row = pool.getVariable(rows);
  auto trace = [&](const Index &step) {
    return traceAccess(leftSide.value, getLeftPoint(batch, row, step), pool);
  };
  std::optional<Access> access = trace(0);
  if (!access || typeOf(access->input).getElementType() != sumType)
    return Left::Copied;
  auto [run, stride] = findEvenRun(getDepth(), pool, [&](const Index &step) {
    return getOffset(getStoredType(access->input), trace(step)->point);
  });
  bool isAdjacent = run >= kShortestRun && stride == 1;
  return isAdjacent || getDepth() <= kShortestRun ? Left::InPlace
                                                  : Left::Copied;
}

Matrix Dot::getLeft(Evaluator &evaluator, const Index &batch,
                    const Span &someRows) const {
  auto find = [=, this, &evaluator](const Index &row, const Index &step) {
    return *evaluator.locate(leftSide.value, getLeftPoint(batch, row, step));
  };
  if (classifyLeft() == Left::InPlace)
    return {find(0, 0).first, [=](const Index &row, const Index &step) {
              return find(row, step).second;
            }};

  KernelBuilder &b = evaluator.getBuilder();
  Matrix copy =
      Matrix::allocate(b, getComputeType(sumType), someRows, getDepth());
  auto get = [&](const Index &row, const Index &step) {
    return toSumType(
        b, evaluator.get(leftSide.value, getLeftPoint(batch, row, step)));
  };
  copyMatrix(b, someRows, getDepth(), get, copy.buffer, copy.locate);
  return copy;
}

} // namespace weir::codegen::cpu
