//===- Gemm.cpp - Where a GEMM's operands lie in memory -------------------===//

#include "compiler/Codegen/Cpu/Gemm.h"

#include "compiler/Codegen/Common/Elementwise.h"

namespace weir::codegen::cpu {

KRun findKRun(int64_t k, int64_t limit, IndexPool &pool,
              function_ref<Index(Index)> locate) {
  for (int64_t length = k; length > 1; length = std::min(length - 1, limit)) {
    if (k % length != 0)
      continue;
    Index inRun = pool.getVariable(length);
    Index offset = locate(pool.getVariable(k / length) * length + inRun);
    if (std::optional<int64_t> stride = offset.getStride(inRun))
      return {length, *stride};
  }
  return {1, 0};
}

Gemm::Gemm(Operation *op, const Machine &machine, bool swap)
    : Contraction(op, /*featuresLast=*/true),
      sumType(getAccumulatorType(typeOf(result).getElementType())),
      lanes(machine.vectorBytes / getElementBytes(sumType)) {
  if (swap)
    transpose();
}

Value Gemm::toSumType(KernelBuilder &b, Value element) const {
  return emitConvert(b, element, typeOf(rhs.value).getElementType(), sumType);
}

Value Gemm::read(Evaluator &evaluator, const Operand &operand,
                 const Index &batch, const Index &k, const Index &free) const {
  KernelBuilder &b = evaluator.getBuilder();
  Index position = &operand == &lhs ? b.locate(lhs.box, free) : free;
  Point point = operand.locate(batch, b.locate(kBox, k), position);
  return toSumType(b, evaluator.get(operand.value, point));
}

std::optional<KRun> Gemm::findLhsRun(int64_t kBlock) const {
  IndexPool pool;
  Index batch = pool.getVariable(batches), m = pool.getVariable(getM());
  auto trace = [&](const Index &k) {
    return traceAccess(lhs.value, lhs.locate(batch, k, m), pool);
  };
  std::optional<Access> access = trace(0);
  if (!access || typeOf(lhs.value).getElementType() != sumType ||
      typeOf(access->input).getElementType() != sumType || !kBox.isPrefix())
    return std::nullopt;
  return findKRun(getK(), kBlock, pool, [&](const Index &k) {
    return getOffset(getStoredType(access->input), trace(k)->point);
  });
}

Matrix Gemm::getLhs(Evaluator &evaluator, CpuAccess access, const Index &batch,
                    const Span &rows) const {
  auto find = [=, this, &evaluator](const Index &m, const Index &k) {
    Index row = evaluator.getBuilder().locate(lhs.box, m);
    return *evaluator.locate(lhs.value, lhs.locate(batch, k, row));
  };
  if (access == CpuAccess::InPlace)
    return {find(0, 0).first,
            [=](const Index &m, const Index &k) { return find(m, k).second; }};

  KernelBuilder &b = evaluator.getBuilder();
  Matrix packed = Matrix::allocate(b, getComputeType(sumType), rows, getK());
  auto get = [&](const Index &m, const Index &k) {
    return read(evaluator, lhs, batch, k, m);
  };
  copyMatrix(b, rows, b.countLive(kBox), get, packed);
  return packed;
}

Gemm::RhsStorage Gemm::getRhsStorage(int64_t tileN) const {
  IndexPool pool;
  Index k = pool.getVariable(getK()), lane = pool.getLane(tileN);
  Index n = pool.getVariable(divideCeilSigned(getN(), tileN)) * tileN + lane;
  std::optional<Access> access =
      traceAccess(rhs.value, rhs.locate(pool.getVariable(batches), k, n), pool);
  if (!access)
    return {};
  RankedTensorType type = getStoredType(access->input);
  Index offset = getOffset(type, access->point);
  // The last panel may read past N, but not past the buffer.
  bool staysInside = offset.getMax() * getElementBytes(type.getElementType()) <
                     fusion::getSizeBytes(type);
  return {type, offset.getStride(k),
          offset.getStride(k) && offset.getStride(lane) == 1 && staysInside};
}

SmallVector<Element, 1> Gemm::traceRhs(const Point &point,
                                       IndexPool &pool) const {
  Element element = traceElement(rhs.value, point, pool);
  auto op = element.value.getDefiningOp<DequantizeOp>();
  if (!op)
    return {element};
  SmallVector<Element, 1> parts = {
      traceElement(op.getWords(), getWordPoint(op, element.point), pool)};
  for (Value operand : op.getOperands().drop_front())
    parts.push_back(
        traceElement(operand, getBlockPoint(op, element.point), pool));
  return parts;
}

SmallVector<LayoutRequest, 1> Gemm::getPanelLayouts(int64_t tileN) const {
  IndexPool pool;
  Point k = pool.getPoint(kShape);
  Index n = pool.getVariable(getN()), batch = pool.getVariable(batches);
  SmallVector<LayoutRequest, 1> requests;
  for (const auto &[value, point] :
       traceRhs(rhs.locate(batch, linearize(k, kShape), n), pool)) {
    auto findDims = [&](const Index &variable) {
      return llvm::filter_to_vector(
          llvm::seq(std::ssize(point)),
          [&](int64_t dim) { return point[dim].getStride(variable) != 0; });
    };
    auto input = dyn_cast<BlockArgument>(value);
    SmallVector<int64_t> nDims = findDims(n);
    if (!input || nDims.size() != 1 || (point[nDims[0]] - n) % tileN != 0)
      continue;

    llvm::SetVector<int64_t> inner(llvm::from_range, nDims);
    for (const Index &variable : k)
      inner.insert_range(findDims(variable));
    auto order = getOtherDims(std::ssize(point), inner.getArrayRef());
    llvm::append_range(order, inner);
    requests.push_back(
        {input, fusion::LayoutAttr::get(result.getContext(), order, nDims[0],
                                        tileN, 0)});
  }
  return requests;
}

LayoutRequest getFilterLayout(stablehlo::ConvolutionOp op, int64_t tileN,
                              int64_t window) {
  auto dims = op.getDimensionNumbers();
  int64_t nDim = dims.getKernelOutputFeatureDimension();
  SmallVector<int64_t> order(dims.getKernelSpatialDimensions());
  order.push_back(dims.getKernelInputFeatureDimension());
  order.insert(window != 0 ? order.begin() : order.end(), nDim);
  return {dyn_cast<BlockArgument>(op.getRhs()),
          fusion::LayoutAttr::get(op.getContext(), order, nDim, tileN, window)};
}

} // namespace weir::codegen::cpu
