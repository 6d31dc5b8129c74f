//===- Access.cpp - Where in memory an operand's elements lie -------------===//

#include "compiler/Codegen/Common/Access.h"

#include "compiler/Dialects/Weir/Experts.h"

namespace weir::codegen {

Element traceElement(Value value, Point point, GetStart getStart) {
  bool isConverted = false;
  while (Operation *op = value.getDefiningOp()) {
    if (isView(op))
      point = getOperandPoint(op, point);
    else if (auto slice = dyn_cast<stablehlo::DynamicSliceOp>(op))
      point = shiftPoint(point, slice.getStartIndices(), shapeOf(slice),
                         shapeOf(slice.getOperand()), getStart);
    else if (auto gather = dyn_cast<stablehlo::GatherOp>(op))
      point = getGatheredPoint(gather, point, getStart);
    else if (isa<stablehlo::ConvertOp>(op) ? std::exchange(isConverted, true)
                                           : !isa<LiveRowsOp>(op))
      break;
    value = op->getOperand(0);
  }
  return {value, point};
}

Element traceElement(Value value, Point point, IndexPool &pool) {
  auto getUnknown = [&](Value starts, ArrayRef<Index> at, int64_t count) {
    // The division keeps the dependence on `at`, but hides its direction.
    int64_t total = countElements(starts);
    return (linearize(at, shapeOf(starts)) +
            pool.getVariable((count - 1) * total + 1)) /
           total;
  };
  return traceElement(value, std::move(point), getUnknown);
}

static std::optional<Access> toAccess(const Element &element) {
  auto input = dyn_cast<BlockArgument>(element.value);
  return input ? std::optional(Access{input, element.point}) : std::nullopt;
}

std::optional<Access> traceAccess(Value value, Point point, GetStart getStart) {
  return toAccess(traceElement(value, std::move(point), getStart));
}

std::optional<Access> traceAccess(Value value, Point point, IndexPool &pool) {
  return toAccess(traceElement(value, std::move(point), pool));
}

Point getWordPoint(DequantizeOp op, ArrayRef<Index> point) {
  Point word(point);
  word[op.getAxis()] = point[op.getAxis()] / op.getCodesPerWord();
  return word;
}

Point getBlockPoint(DequantizeOp op, ArrayRef<Index> point) {
  Point block;
  for (auto [index, size, count] :
       llvm::zip_equal(point, op.getBlocks(), shapeOf(op.getScales())))
    block.push_back(count == 1 ? 0 : index / size);
  return block;
}

Point shiftPoint(Point point, ValueRange starts, ArrayRef<int64_t> sizes,
                 ArrayRef<int64_t> whole, GetStart getStart) {
  for (auto [dim, start] : llvm::enumerate(starts))
    if (sizes[dim] < whole[dim])
      point[dim] =
          point[dim] + getStart(start, {}, whole[dim] - sizes[dim] + 1);
  return point;
}

ArrayRef<int64_t> getLoopShape(fusion::DispatchOp dispatch) {
  Operation *op = dispatch.getDominantOp();
  if (auto update = dyn_cast_or_null<stablehlo::DynamicUpdateSliceOp>(op))
    return shapeOf(update.getUpdate());
  // A reduction or a window is simplest to index in its own shape.
  return shapeOf(op ? op->getResult(0) : dispatch.getResult(0));
}

Box getLoopBox(fusion::DispatchOp dispatch) {
  if (dispatch.getKind() == fusion::Kind::Update)
    return getOperandBox(dispatch.getDominantOp(), 1);
  ArrayRef<int64_t> shape = getLoopShape(dispatch);
  return {shape, getLoopExtents(dispatch, shape)};
}

RowSpace::RowSpace(fusion::DispatchOp dispatch) {
  using stablehlo::ReduceOp;
  auto reduces = dispatch.getOps<ReduceOp>();
  auto getSize = [](ReduceOp op) {
    return std::pair(countElements(op.getResult(0)),
                     countElements(op.getOperand(0)));
  };
  ReduceOp first = *llvm::max_element(
      reduces, [&](ReduceOp x, ReduceOp y) { return getSize(x) < getSize(y); });
  Shape dims(first.getDimensions());
  llvm::sort(dims);
  ArrayRef<int64_t> outer = shapeOf(first.getResult(0));
  Shape shape = joinDims(outer, pick(shapeOf(first.getOperand(0)), dims));
  for (Value result : dispatch.getResults())
    if (countElements(result) > product(shape))
      shape = joinDims(outer, countElements(result) / product(outer));
  Extents extents = getLoopExtents(dispatch, shape);
  rows = {outer, unite(getLoopExtents(dispatch, outer),
                       ArrayRef(extents).take_front(outer.size()))};
  for (ReduceOp op : reduces)
    if (getSize(op) == std::pair(product(outer), product(shape)))
      extents =
          unite(extents, reshapeExtents(getOperandExtents(op, 0),
                                        shapeOf(op.getOperand(0)), shape));
  row = Box(shape, extents).takeBack(shape.size() - outer.size());
}

static Point getBatchPoint(const Indexing &indexing, ArrayRef<Index> packed) {
  Point point =
      pick(packed, getOtherDims(std::ssize(packed), indexing.packedWindowDims));
  if (indexing.indexVectorDim < rankOf(indexing.indices))
    point.insert(point.begin() + indexing.indexVectorDim, 0);
  return point;
}

Point getIndexPoint(const Indexing &indexing, ArrayRef<Index> packed,
                    int64_t component) {
  Point point = getBatchPoint(indexing, packed);
  if (indexing.indexVectorDim < std::ssize(point))
    point[indexing.indexVectorDim] = component;
  return point;
}

Point getWindowPoint(const Indexing &indexing, ArrayRef<Index> packed,
                     ArrayRef<Index> start) {
  Point point(start.size());
  place(point, indexing.operandWindowDims,
        pick(packed, indexing.packedWindowDims));
  place(point, indexing.operandBatchDims,
        pick(getBatchPoint(indexing, packed), indexing.indexBatchDims));
  for (auto [index, offset] : llvm::zip_equal(point, start))
    index = index + offset;
  return point;
}

Point getGatheredPoint(stablehlo::GatherOp op, ArrayRef<Index> packed,
                       GetStart getStart) {
  Indexing indexing(op);
  Point start(indexing.windowShape.size());
  for (auto [component, dim] : llvm::enumerate(indexing.startDims)) {
    int64_t count =
        shapeOf(op.getOperand())[dim] - indexing.windowShape[dim] + 1;
    if (count > 1)
      start[dim] = getStart(indexing.indices,
                            getIndexPoint(indexing, packed, component), count);
  }
  return getWindowPoint(indexing, packed, start);
}

} // namespace weir::codegen
