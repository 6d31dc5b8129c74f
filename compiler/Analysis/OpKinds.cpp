//===- OpKinds.cpp - How core ops behave under fusion ---------------------===//

#include "compiler/Analysis/OpKinds.h"

#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Dialects/Weir/Dequantize.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir {

using namespace stablehlo;

bool isComputation(Operation *op) {
  if (isa<ConstantOp>(op))
    return isSplat(op);
  return usesSize(op) || isa<AttentionOp, LiveRowsOp, DequantizeOp>(op) ||
         (isa<StablehloDialect, chlo::ChloDialect>(op->getDialect()) &&
          !isa<WhileOp, CaseOp, ReturnOp>(op));
}

bool isView(Operation *op) {
  return isa<BroadcastInDimOp, ReshapeOp, TransposeOp, SliceOp, ReverseOp>(op);
}

Point getOperandPoint(Operation *op, ArrayRef<Index> point) {
  ArrayRef<int64_t> shape = shapeOf(op->getOperand(0));
  Point source(shape.size());
  TypeSwitch<Operation *>(op)
      .Case([&](BroadcastInDimOp op) {
        for (auto [dim, to] : llvm::enumerate(op.getBroadcastDimensions()))
          if (shape[dim] != 1)
            source[dim] = point[to];
      })
      .Case([&](ReshapeOp op) {
        source = reshapePoint(point, shapeOf(op), shape);
      })
      .Case([&](TransposeOp op) { place(source, op.getPermutation(), point); })
      .Case([&](SliceOp op) {
        // The stride of a single element may be any number, however large.
        for (auto [dim, index] : llvm::enumerate(point))
          source[dim] =
              index * (shapeOf(op)[dim] == 1 ? 0 : op.getStrides()[dim]) +
              op.getStartIndices()[dim];
      })
      .Case([&](ReverseOp op) {
        source = Point(point);
        for (int64_t dim : op.getDimensions())
          source[dim] = shape[dim] - 1 - point[dim];
      });
  return source;
}

std::pair<Value, std::optional<int64_t>> traceViews(Value value) {
  // To follow each value of a long chain to its start would take quadratic
  // time.
  constexpr int kMaxViews = 64;
  IndexPool pool;
  Point point = pool.getPoint(shapeOf(value));
  Index position = linearize(point, shapeOf(value));
  Operation *op = value.getDefiningOp();
  for (int views = 0; op && isView(op) && views < kMaxViews; ++views) {
    point = getOperandPoint(op, point);
    value = op->getOperand(0);
    op = value.getDefiningOp();
  }
  Index offset = (linearize(point, shapeOf(value)) - position) *
                 getElementBytes(typeOf(value).getElementType());
  return {value, offset.isConstant() ? std::optional(offset.getConstant())
                                     : std::nullopt};
}

TypedAttr getSplatElement(Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  auto splat =
      constant ? dyn_cast<SplatElementsAttr>(constant.getValue()) : nullptr;
  return splat ? splat.getSplatValue<TypedAttr>() : nullptr;
}

bool isSplat(Operation *op) {
  return isa<ConstantOp>(op) && (countElements(op->getResult(0)) == 0 ||
                                 getSplatElement(op->getResult(0)));
}

bool isFree(Operation *op) {
  if (auto convert = dyn_cast<ConvertOp>(op))
    return getElementBytes(typeOf(convert).getElementType()) >
           getElementBytes(typeOf(convert.getOperand()).getElementType());
  // To merge dimensions takes a division for each row.
  if (auto regroup = dyn_cast<RegroupOp>(op))
    return regroup.getFrom().size() == 1;
  return isView(op) || isSplat(op) || usesSize(op) ||
         isa<IotaOp, DynamicSliceOp, LiveRowsOp, DequantizeOp>(op);
}

bool isTranscendental(Operation *op) {
  return isa<ExpOp, Expm1Op, LogOp, Log1pOp, LogisticOp, TanhOp, PowOp, SineOp,
             CosineOp, TanOp, Atan2Op, CbrtOp, chlo::ErfOp, chlo::ErfcOp>(op);
}

OperandRange getTiedOperands(Operation *op) {
  bool updates = isa<DynamicUpdateSliceOp, ScatterOp>(op);
  return op->getOperands().take_front(updates ? op->getNumResults() : 0);
}

} // namespace weir
