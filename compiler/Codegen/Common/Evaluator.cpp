//===- Evaluator.cpp - Any fused op's elements at a point -----------------===//

#include "compiler/Codegen/Common/Evaluator.h"

#include "compiler/Analysis/Values.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

namespace weir::codegen {

using namespace stablehlo;

namespace {

Buffer getBuffer(Value tensor, Value pointer) {
  Type element = elementTypeOf(tensor);
  return {pointer, getStorageType(element),
          fusion::getSizeBytes(tensor.getType()) / getElementBytes(element)};
}

/// A store rounds, so a rounding that only the store reads is not needed.
Value skipRounding(Value output) {
  auto convert = output.getDefiningOp<ConvertOp>();
  return convert && convert->hasOneUse() &&
                 convert.getOperand().getType() == convert.getType()
             ? convert.getOperand()
             : output;
}

/// Whether each element of the result is a constant, or an operand's.
bool onlyMoves(Operation *op) {
  return isView(op) ||
         isa<ConstantOp, ConcatenateOp, DynamicSliceOp, DynamicUpdateSliceOp,
             GatherOp, PadOp, RegroupOp, SelectOp, ShiftOp>(op);
}

/// Whether `value` comes from arithmetic, so that its NaNs' bits mean nothing.
bool isComputed(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && isView(op))
    return isComputed(op->getOperand(0));
  return op && (isa<AttentionOp, ConvolutionOp, DotGeneralOp>(op) ||
                (isElementwise(op) &&
                 !isa<AbsOp, BitcastConvertOp, NegOp, SelectOp>(op)));
}

} // namespace

Evaluator::Evaluator(KernelBuilder &b, fusion::DispatchOp dispatch,
                     ValueRange pointers)
    : b(b), dispatch(dispatch) {
  for (auto [input, pointer] : llvm::zip(dispatch.getInputs(), pointers)) {
    inputs.push_back(getBuffer(input, pointer));
    inputs.back().isConstant = true;
    if (isSizeTable(input))
      b.setSizeTable(inputs.back());
  }
  for (size_t i = 1; i < dispatch.getReusable().size(); i += 2)
    inputs[dispatch.getReusable()[i]].isConstant = false;
  for (auto [result, pointer] : llvm::zip_equal(
           dispatch.getResults(), pointers.drop_front(inputs.size())))
    results.push_back(getBuffer(result, pointer));
}

ValueRange Evaluator::getOutputs() {
  return dispatch.getBody().front().getTerminator()->getOperands();
}

void Evaluator::define(Value value,
                       std::function<Value(ArrayRef<Index>)> source) {
  sources[value] = std::move(source);
}

void Evaluator::keepMovesEncoded() {
  for (Value output : getOutputs())
    if (isNarrowFloat(output))
      encodedTypes.push_back(elementTypeOf(output));
  for (Operation &op : dispatch.getBody().front().without_terminator())
    if (!onlyMoves(&op))
      for (Value value : llvm::concat<Value>(ValueRange(op.getOperands()),
                                             ValueRange(op.getResults())))
        llvm::erase(encodedTypes, elementTypeOf(value));
}

bool Evaluator::isEncoded(Value value) const {
  return llvm::is_contained(encodedTypes, elementTypeOf(value));
}

Value Evaluator::get(Value value, ArrayRef<Index> point) {
  if (auto source = sources.find(value); source != sources.end())
    return source->second(point);
  if (countElements(value) == 0)
    return b.zero(isEncoded(value) ? getStorageType(elementTypeOf(value))
                                   : getComputeType(elementTypeOf(value)));
  if (auto input = dyn_cast<BlockArgument>(value)) {
    unsigned index = input.getArgNumber();
    Index offset = getOffset(typeOf(dispatch.getOperand(index)), point);
    Value stored = b.load(inputs[index], offset, speculating);
    return isEncoded(value) ? stored
                            : emitDecode(b, stored, elementTypeOf(value));
  }

  Operation *op = value.getDefiningOp();
  unsigned number = cast<OpResult>(value).getResultNumber();
  llvm::erase_if(known[op],
                 [&](Known &entry) { return !b.isOpen(entry.scope); });
  for (const Known &entry : known[op])
    if (ArrayRef(entry.point) == point)
      return entry.results[number];
  Values elements = evaluate(op, point);
  known[op].push_back({Point(point), b.getScope(), elements});
  return elements[number];
}

Value Evaluator::select(Value condition, Value onTrue, Value onFalse) {
  if (!condition)
    return onTrue;
  return arith::SelectOp::create(b, b.splatAlike({condition, onTrue, onFalse}));
}

Value Evaluator::getOr(Value value, ArrayRef<Index> point, Value filler,
                       ArrayRef<Size> extents) {
  Value inside;
  for (auto [dim, size] : llvm::enumerate(shapeOf(value)))
    inside = b.both(
        inside, b.isLive(point[dim], extents.empty() ? size : extents[dim]));
  // One branch for a whole vector is cheaper than masks on its loads.
  if (int64_t lanes = weir::getLanes(point);
      inside && getLanes(inside) == 1 && lanes > 1)
    return b
        .choose(
            inside, [&] { return getEach(value, point, lanes); },
            [&] { return Values{b.splat(filler, lanes)}; })
        .front();
  llvm::SaveAndRestore speculate(speculating, speculating || inside);
  return select(inside, get(value, point), filler);
}

Index Evaluator::getIndex(Value value, ArrayRef<Index> point, int64_t count) {
  bool isUnsigned = elementTypeOf(value).isUnsignedInteger();
  if (auto start = dyn_cast_or_null<IntegerAttr>(getSplatElement(value)))
    return !isUnsigned && start.getValue().isNegative()
               ? 0
               : static_cast<int64_t>(
                     start.getValue().getLimitedValue(count - 1));
  auto getKnown = [&]() -> auto & { return knownIndices[{value, count}]; };
  llvm::erase_if(getKnown(),
                 [&](KnownIndex &entry) { return !b.isOpen(entry.scope); });
  for (const KnownIndex &entry : getKnown())
    if (ArrayRef(entry.point) == point)
      return entry.index;
  Index index = b.clamp(get(value, point), isUnsigned, count);
  getKnown().push_back({Point(point), b.getScope(), index});
  return index;
}

Value Evaluator::countLiveRows(Value operand, const Index &batch) {
  auto rows = operand.getDefiningOp<LiveRowsOp>();
  // An epilogue may give the other rows a meaning.
  if (!rows || !llvm::all_of(getOutputs(), [&](Value output) {
        return lookThrough<ConvertOp>(output) ==
               dispatch.getDominantOp()->getResult(0);
      }))
    return nullptr;
  return b.materialize(getIndex(rows.getCounts(), batch, shapeOf(rows)[1] + 1));
}

std::pair<Point, Value> Evaluator::getWindowStart(const Indexing &indexing,
                                                  ArrayRef<int64_t> shape,
                                                  const Point &packed) {
  Point start(shape.size());
  Value fits;
  Type type = elementTypeOf(indexing.indices);
  Type wide =
      type.getIntOrFloatBitWidth() > 32 ? b.getI64Type() : b.getOffsetType();
  for (auto [component, dim] : llvm::enumerate(indexing.startDims)) {
    int64_t count = shape[dim] - indexing.windowShape[dim] + 1;
    Value index = emitConvert(
        b, get(indexing.indices, getIndexPoint(indexing, packed, component)),
        type, wide);
    fits = b.both(
        fits, compare(arith::CmpIPredicate::ult, {b, index}, count).value());
    start[dim] = b.getPool().getVariable(count, index);
  }
  return {start, fits};
}

Element Evaluator::trace(Value value, const Point &point) {
  return traceElement(value, point,
                      std::bind_front(&Evaluator::getIndex, this));
}

std::optional<std::pair<Buffer, Index>> Evaluator::locate(Value value,
                                                          const Point &point) {
  Element element = trace(value, point);
  auto input = dyn_cast<BlockArgument>(element.value);
  if (!input)
    return std::nullopt;
  unsigned index = input.getArgNumber();
  return std::pair(inputs[index], getOffset(typeOf(dispatch.getOperand(index)),
                                            element.point));
}

Values Evaluator::evaluate(Operation *op, ArrayRef<Index> point) {
  if (isView(op))
    return {
        get(op->getOperand(0), b.limitOvershoot(getOperandPoint(op, point),
                                                shapeOf(op->getOperand(0))))};
  if (isElementwise(op))
    return {emitElementwise(
        b, op, b.splatAlike(getEach(op->getOperands(), point, 1)))};
  return TypeSwitch<Operation *, Values>(op)
      .Case([&](ConstantOp op) -> Values {
        TypedAttr element = getSplatElement(op);
        if (isEncoded(op))
          element = b.getIntegerAttr(getStorageType(element.getType()),
                                     cast<FloatAttr>(element)
                                         .getValue()
                                         .bitcastToAPInt()
                                         .getZExtValue());
        return {emitConstant(b, element)};
      })
      .Case([&](IotaOp op) -> Values {
        Value index = b.materialize(point[op.getIotaDimension()]);
        return {emitConvert(b, index, getElementTypeOrSelf(index),
                            elementTypeOf(op))};
      })
      .Case([&](DynamicSliceOp op) -> Values {
        return {get(op.getOperand(),
                    shiftPoint(Point(point), op.getStartIndices(), shapeOf(op),
                               shapeOf(op.getOperand()),
                               std::bind_front(&Evaluator::getIndex, this)))};
      })
      .Case([&](GatherOp op) -> Values {
        return {
            get(op.getOperand(),
                getGatheredPoint(op, point,
                                 std::bind_front(&Evaluator::getIndex, this)))};
      })
      .Case(
          [&](LiveRowsOp op) -> Values { return {get(op.getSource(), point)}; })
      .Case([&](ConcatenateOp op) -> Values {
        return {concatenate(op.getInputs(), op.getDimension(), Point(point))};
      })
      .Case([&](SizeOp op) -> Values {
        Size size(op.getSize());
        Type type = b.getIntegerType(llvm::isInt<32>(size.getMin()) &&
                                             llvm::isInt<32>(size.getMax())
                                         ? 32
                                         : 64);
        return {emitConvert(b, b.getSize(size, type), type, elementTypeOf(op))};
      })
      .Case<PadOp, ConvolutionOp, ShiftOp, RegroupOp, DequantizeOp>(
          [&](auto op) -> Values { return {evaluate(op, point)}; })
      .Case<ReduceOp, ReduceWindowOp>(
          [&](auto op) { return evaluate(op, point); })
      .DefaultUnreachable("this op has a kernel of its own");
}

Value Evaluator::evaluate(PadOp op, ArrayRef<Index> point) {
  Point source;
  Value onElement;
  for (auto [index, low, interior] : llvm::zip_equal(
           point, op.getEdgePaddingLow(), op.getInteriorPadding())) {
    auto [quotient, remainder] = (index - low).divide(interior + 1);
    source.push_back(quotient);
    onElement = b.both(onElement, b.isInside(remainder, 1));
  }
  Value filler = get(op.getPaddingValue(), {});
  return select(onElement, getOr(op.getOperand(), source, filler), filler);
}

/// Halves `inputs` until one is left. Where all lanes fall in the same half,
/// only that half is computed.
Value Evaluator::concatenate(ValueRange inputs, int64_t dim, Point point) {
  if (inputs.size() == 1)
    return get(inputs.front(), point);
  ValueRange first = inputs.take_front(inputs.size() / 2);
  int64_t split = 0;
  for (Value input : first)
    split += shapeOf(input)[dim];
  Point later = point;
  later[dim] = point[dim] - split;
  auto getFirst = [&] { return concatenate(first, dim, point); };
  auto getSecond = [&] {
    return concatenate(inputs.drop_front(first.size()), dim, later);
  };
  if (point[dim].getMax() < split)
    return getFirst();
  if (point[dim].getMin() >= split)
    return getSecond();

  Value inFirst = b.isInside(point[dim], split);
  if (getLanes(inFirst) > 1) {
    llvm::SaveAndRestore speculate(speculating, true);
    return select(inFirst, getFirst(), getSecond());
  }
  int64_t lanes = weir::getLanes(point);
  return b
      .choose(
          inFirst, [&] { return Values{b.splat(getFirst(), lanes)}; },
          [&] { return Values{b.splat(getSecond(), lanes)}; })
      .front();
}

Values Evaluator::getEach(ValueRange values, ArrayRef<Index> point,
                          int64_t lanes) {
  return llvm::map_to_vector<2>(
      values, [&](Value value) { return b.splat(get(value, point), lanes); });
}

Values Evaluator::apply(Region &body, ValueRange arguments) {
  IRMapping elements;
  elements.map(body.getArguments(), arguments);
  auto getOperands = [&](Operation &op) {
    return llvm::map_to_vector<2>(
        op.getOperands(), [&](Value value) { return elements.lookup(value); });
  };
  for (Operation &op : body.front().without_terminator())
    elements.map(op.getResult(0),
                 isa<ConstantOp>(op)
                     ? emitConstant(b, getSplatElement(op.getResult(0)))
                     : emitElementwise(b, &op, b.splatAlike(getOperands(op))));
  int64_t lanes = getLanes(b.splatAlike(arguments).front());
  return llvm::map_to_vector<2>(
      getOperands(body.front().back()),
      [&](Value value) { return b.splat(value, lanes); });
}

std::pair<Buffer, Index> Evaluator::locateResult(unsigned index,
                                                 ArrayRef<Index> point) {
  return {results[index], getOffset(typeOf(dispatch.getResult(index)), point)};
}

Value Evaluator::loadResult(unsigned index, ArrayRef<Index> point) {
  RankedTensorType type = typeOf(dispatch.getResult(index));
  return emitDecode(b, b.load(results[index], getOffset(type, point)),
                    type.getElementType());
}

void Evaluator::storeResult(unsigned index, ArrayRef<Index> point,
                            Value element) {
  RankedTensorType type = typeOf(dispatch.getResult(index));
  Type elementType = type.getElementType();
  Value output = getOutputs()[index];
  // A conversion is one instruction on a GPU, but keeps no NaN's bits.
  if (elementType.isBF16() && b.isGpu() && isComputed(output))
    element = emitConvert(b, element, elementType, elementType);
  b.store(results[index], getOffset(type, point),
          isEncoded(output) ? element : emitEncode(b, element, elementType));
}

void Evaluator::storeUpdate(DynamicUpdateSliceOp op, const Point &point) {
  Point target =
      shiftPoint(point, op.getStartIndices(), shapeOf(op.getUpdate()),
                 shapeOf(op), std::bind_front(&Evaluator::getIndex, this));
  storeResult(0, target, get(op.getUpdate(), point));
}

void Evaluator::storeResults(ArrayRef<Index> point, ArrayRef<int64_t> shape) {
  SmallVector<std::tuple<unsigned, Point, Value>, 2> stores;
  for (auto [index, output] : llvm::enumerate(getOutputs())) {
    if (countElements(output) != product(shape))
      continue;
    Point own = reshapePoint(point, shape, shapeOf(output));
    stores.emplace_back(index, own, get(skipRounding(output), own));
  }
  for (auto &[index, own, element] : stores)
    storeResult(index, own, element);
}

} // namespace weir::codegen
