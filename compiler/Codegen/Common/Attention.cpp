//===- Attention.cpp - What all targets' attention kernels share ----------===//

#include "compiler/Codegen/Common/Attention.h"

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Common/Math.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "mlir/IR/IRMapping.h"

namespace weir {

/// The result of `op`, from the result `parts` that it gives with split keys.
static Expr mergeParts(AttentionOp op, Expr parts) {
  Shape shape(parts.shape().drop_front());
  int64_t width = shape.back() -= 2, count = parts.shape().front();
  auto take = [&](int64_t part, int64_t first, int64_t length) {
    return parts.slice(0, part, part + 1)
        .slice(parts.rank() - 1, first, first + length)
        .reshape(joinDims(ArrayRef(shape).drop_back(), length));
  };
  auto spread = [&](Expr x) {
    return x.broadcast(shape, getOtherDims(x.rank(), {}));
  };
  Expr greatest = take(0, width, 1), weighted = 0, sum = 0;
  for (int64_t part = 1; part < count; ++part)
    greatest = max(greatest, take(part, width, 1));
  for (int64_t part = 0; part < count; ++part) {
    Expr gap = take(part, width, 1) - greatest;
    Expr factor = op.getLinear()
                      ? Expr(1).like(gap)
                      : exp(op.getRate() ? gap * op.getRateOrOne() : gap);
    weighted = weighted + spread(factor) * take(part, 0, width);
    sum = sum + factor * take(part, width + 1, 1);
  }
  if (op.getParts())
    return concatenate({weighted, greatest, sum}, sum.rank() - 1)
        .reshape(shapeOf(op));
  if (op.getSafe())
    sum = select(sum == 0, Expr(1).like(sum), sum);
  return (weighted * spread(1 / sum)).convert(elementTypeOf(op));
}

namespace codegen {

Attention::Attention(fusion::DispatchOp dispatch)
    : op(cast<AttentionOp>(dispatch.getDominantOp())), keys(op.getKeyCount()),
      keyWidth(shapeOf(op.getKey()).back()),
      valueWidth(shapeOf(op.getValue()).back()),
      parts(op.getParts().value_or(1)),
      liveKeys(op.getLiveKeys() ? Size(*op.getLiveKeys()) : Size(keys)) {
  Box outer = Box(shapeOf(op.getQuery())).dropBack(1);
  Extents wanted = getExtents(op);
  for (auto [dim, extent] : llvm::zip(
           op.getOrder(), llvm::drop_begin(wanted, op.getParts() ? 1 : 0)))
    outer.extents[dim] = extent;
  batches = outer.slice(0, op.getBatchRank());
  rows = outer.takeBack(outer.shape.size() - op.getBatchRank());
}

Point Attention::locateQuery(const Index &batch, const Index &row,
                             const Index &d) const {
  Point point = delinearize(batch, batches.shape);
  point.append(delinearize(row, rows.shape));
  point.push_back(d);
  return point;
}

Point Attention::locateKey(const Index &batch, const Index &key,
                           const Index &d) const {
  Point point = delinearize(batch, batches.shape);
  point.append({key, d});
  return point;
}

Point Attention::locateInput(Value input, const Index &batch, const Index &row,
                             const Index &key) const {
  Point point = locateQuery(batch, row, key);
  for (auto [index, size] : llvm::zip_equal(point, shapeOf(input)))
    if (size == 1)
      index = 0;
  return point;
}

Value Attention::modifyScore(Evaluator &evaluator, Value score,
                             const Index &batch, const Index &row,
                             const Index &key, Region *body) const {
  Values arguments = {score};
  for (Value input : op.getInputs())
    arguments.push_back(
        evaluator.get(input, locateInput(input, batch, row, key)));
  return evaluator.apply(body ? *body : op.getBody(), arguments).front();
}

double Attention::getHiddenScore() const {
  return op.getLinear() ? 0 : -kInfinity;
}

Value Attention::getFactor(KernelBuilder &b, Value gap) const {
  Expr x(b, gap);
  return (op.getLinear() ? x.like(1)
                         : exp(op.getRate() ? x * op.getRateOrOne() : x))
      .value();
}

Value Attention::getWeight(KernelBuilder &b, Value score, Value max) const {
  return op.getLinear() ? score
                        : getFactor(b, (Expr(b, score) - Expr(b, max)).value());
}

Value Attention::getTerm(KernelBuilder &b, Value weight) const {
  return op.getAbsolute() ? abs(Expr(b, weight)).value() : weight;
}

void Attention::store(Evaluator &evaluator, const Index &part,
                      const Index &batch, const Index &row, const Index &d,
                      Value weighted, Value max, Value sum) const {
  KernelBuilder &b = evaluator.getBuilder();
  Expr total(b, sum);
  // A product over no keys is zero.
  if (liveKeys.getMin() == 0)
    total = select(Expr(b, b.getSize(liveKeys)) == 0, 1, total);
  Point point = pick(locateQuery(batch, row, 0), op.getOrder());
  point.push_back(d);
  if (op.getParts()) {
    point.insert(point.begin(), part);
    evaluator.storeResult(0, point, weighted);
    return b.when(b.isInside(d - b.lane(d.getLanes()), 1), [&] {
      for (auto [i, scalar] : llvm::enumerate(std::array{max, total.value()})) {
        point.back() = valueWidth + static_cast<int64_t>(i);
        evaluator.storeResult(0, point, scalar);
      }
    });
  }
  if (op.getSafe())
    total = select(total == 0, 1, total);
  Expr factor(b, b.splat((1 / total).value(), getLanes(weighted)));
  Value element = convertAccumulator(b, (Expr(b, weighted) * factor).value(),
                                     elementTypeOf(op));
  evaluator.define(op, [=](ArrayRef<Index>) { return element; });
  evaluator.storeResults(point, shapeOf(op));
}

std::array<fusion::DispatchOp, 2> splitKeys(fusion::DispatchOp dispatch,
                                            int64_t parts) {
  auto op = cast<AttentionOp>(dispatch.getDominantOp());
  ImplicitLocOpBuilder b(dispatch.getLoc(), dispatch);
  Box box = getBox(op);
  if (op.getParts())
    box = box.takeBack(box.shape.size() - 1);
  else
    box.shape.back() += 2;
  box.extents.back() = box.shape.back();
  box.shape.insert(box.shape.begin(), parts);
  box.extents.insert(box.extents.begin(), parts);
  auto type = RankedTensorType::get(box.shape, b.getF32Type());

  auto first = fusion::DispatchOp::create(b, dispatch.getKind(), type,
                                          dispatch.getInputs());
  first->setDiscardableAttrs(dispatch->getDiscardableAttrDictionary());
  IRMapping mapping;
  first.getBody().getBlocks().clear();
  dispatch.getBody().cloneInto(&first.getBody(), mapping);
  auto split = cast<AttentionOp>(first.getDominantOp());
  split.setParts(parts);
  split.getResult().setType(type);
  setExtents(split, box.extents);
  first.getBody().front().back().setOperands(split.getResult());

  dispatch.getInputsMutable().append(first.getResult(0));
  b.setInsertionPoint(op);
  Value merged = mergeParts(
      op, {b, dispatch.getBody().addArgument(type, dispatch.getLoc())});
  setExtents(merged.getDefiningOp(), getExtents(op));
  op.replaceAllUsesWith(merged);
  dispatch.setKind(fusion::Kind::Loop);
  dispatch.removeConfigAttr();
  eraseUnused(first);
  eraseUnused(dispatch);
  return {first, dispatch};
}

} // namespace codegen
} // namespace weir
