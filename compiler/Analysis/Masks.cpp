//===- Masks.cpp - Masks that the op after them could apply ---------------===//

#include "compiler/Analysis/Masks.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/Values.h"
#include "mlir/IR/Matchers.h"

namespace weir {
using namespace stablehlo;

static bool isCutOnlyAlong(Value tensor, ArrayRef<Size> extents,
                           ArrayRef<int64_t> dims) {
  return Box(shapeOf(tensor), extents)
      .pick(getOtherDims(rankOf(tensor), dims))
      .isWhole();
}

/// Whether two scalars are the same value, or equal conversions of one.
static bool areSame(Value a, Value b) {
  auto first = a.getDefiningOp<ConvertOp>(),
       second = b.getDefiningOp<ConvertOp>();
  TypedAttr constant = getSplatElement(a);
  return a == b || (constant && constant == getSplatElement(b)) ||
         (first && second && a.getType() == b.getType() &&
          areSame(first.getOperand(), second.getOperand()));
}

std::optional<Extents> matchZeroMask(Value tensor) {
  auto mask = tensor.getDefiningOp<MaskOp>();
  if (!mask || !mask.getFiller())
    return std::nullopt;
  Value filler = lookThrough<ConvertOp>(mask.getFiller());
  if (!matchPattern(filler, m_AnyZeroFloat()) &&
      !matchPattern(filler, m_Zero()))
    return std::nullopt;
  return readExtents(mask.getExtents());
}

bool hasZeroPadding(DotGeneralOp op) {
  DotOperand lhs(op, 0), rhs(op, 1);
  std::optional<Extents> left = matchZeroMask(lhs.value),
                         right = matchZeroMask(rhs.value);
  return left && right && pick(*left, lhs.kDims) == pick(*right, rhs.kDims) &&
         isCutOnlyAlong(lhs.value, *left, lhs.kDims) &&
         isCutOnlyAlong(rhs.value, *right, rhs.kDims);
}

std::optional<Extents> getMaskedExtents(Operation *op) {
  auto first = op->getOperand(0).getDefiningOp<MaskOp>();
  for (unsigned i = 0, count = op->getNumResults(); i < count; ++i)
    if (auto mask = op->getOperand(i).getDefiningOp<MaskOp>();
        !mask || !mask.getFiller() || mask.getExtents() != first.getExtents() ||
        !areSame(mask.getFiller(), op->getOperand(count + i)))
      return std::nullopt;
  Extents extents = readExtents(first.getExtents());
  if (auto reduce = dyn_cast<ReduceOp>(op);
      reduce && !isCutOnlyAlong(first, extents, reduce.getDimensions()))
    return std::nullopt;
  return extents;
}

} // namespace weir
