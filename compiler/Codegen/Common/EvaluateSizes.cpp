//===- EvaluateSizes.cpp - Elements that move by a size -------------------===//

#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Codegen/Common/Expr.h"
#include "llvm/Support/SaveAndRestore.h"

namespace weir::codegen {

Value Evaluator::evaluate(ShiftOp op, ArrayRef<Index> point) {
  int64_t before = shapeOf(op)[op.getDim()];
  int64_t after = shapeOf(op.getSource())[op.getDim()];
  Point source(point);
  Index &index = source[op.getDim()];
  if (auto start =
          dyn_cast_or_null<IntegerAttr>(getSplatElement(op.getStart())))
    index = index + std::clamp(start.getInt(), -before, after);
  else
    index = index - before +
            b.clamp((Expr(b, get(op.getStart(), {})) + before).value(),
                    /*isUnsigned=*/false, before + after + 1);
  // Even a load that is masked off is slow if its page is not mapped.
  bool isUniform = index.getLanes() == 1 && after > 0;
  if (isUniform && (index.getMin() < 0 || index.getMax() >= after))
    index = b.clamp(b.materialize(index), /*isUnsigned=*/false, after);
  llvm::SaveAndRestore speculate(speculating, speculating || !isUniform);
  return get(op.getSource(), source);
}

Value Evaluator::evaluate(RegroupOp op, ArrayRef<Index> point) {
  auto getBox = [&](Value tensor, ArrayAttr extents) {
    return Box(shapeOf(tensor).slice(op.getDim(), extents.size()),
               readExtents(extents));
  };
  Box from = getBox(op.getSource(), op.getFrom()), to = getBox(op, op.getTo());
  auto limit = [&](const Index &index, int64_t size) {
    return index.getMin() >= 0 && index.getMax() < size
               ? index
               : b.clamp(b.materialize(index), /*isUnsigned=*/false, size);
  };

  // The number of the element among the live ones.
  Index number;
  int64_t count = 1;
  for (auto [index, size, extent] :
       llvm::zip(point.drop_front(op.getDim()), to.shape, to.extents)) {
    if (extent.isConstant() || number == 0) {
      number = number * extent.getConstant();
    } else {
      Expr outer(b, b.materialize(limit(number, count)));
      Value stride = b.splat(b.getSize(extent, outer.elementType()),
                             getLanes(outer.value()));
      number = b.getPool().getVariable((count - 1) * size + 1,
                                       (outer * Expr(b, stride)).value());
    }
    number = number + index;
    count *= size;
  }
  if (from.isPrefix() && !speculating)
    number = limit(number, from.getCapacity());

  int64_t lanes = weir::getLanes(point);
  auto read = [&](const Index &at, const Index &lane) {
    Point source(point.take_front(op.getDim()));
    source.append(delinearize(b.locate(from, at), from.shape));
    if (lane != 0)
      source.back() = source.back() + lane;
    llvm::append_range(source, point.drop_front(op.getDim() + to.shape.size()));
    return Values{b.splat(get(op.getSource(), source), lanes)};
  };
  if (from.isPrefix() || from.takeBack(1).isWhole() || lanes == 1 ||
      number.getStride(b.lane(lanes)) != 1)
    return read(number, 0).front();

  // Most vectors lie within one row, and so need one division and no gather.
  Index first = number - b.lane(lanes);
  Expr start(b, b.materialize(first));
  Expr row(b, b.getSize(max(from.extents.back(), 1)));
  Expr isInRow = emit<arith::RemUIOp>(start, row) + lanes <= row;
  return b
      .choose(
          b.both(isInRow.value(), b.isLive(first, from.getCount())),
          [&] { return read(first, b.lane(lanes)); },
          [&] { return read(number, 0); })
      .front();
}

} // namespace weir::codegen
