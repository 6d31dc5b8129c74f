//===- SplitSorts.cpp - The launches of long sorts and sorted scatters ----===//

#include "compiler/Codegen/Gpu/Configure/Configure.h"
#include "compiler/Codegen/Gpu/Launches/Splitter.h"
#include "compiler/Dialects/Stablehlo/Expr.h"

namespace weir::codegen::gpu {
namespace {

using namespace stablehlo;

/// NumPy's `take_along_axis`.
Value takeAlong(ImplicitLocOpBuilder &b, Value input, Value positions,
                int64_t dim) {
  int64_t rank = rankOf(input);
  Shape others = getOtherDims(rank, dim);
  auto dims = GatherDimensionNumbersAttr::get(b.getContext(), {}, dim, others,
                                              others, dim, rank);
  return GatherOp::create(b, input.getType(), input, positions, dims,
                          Shape(rank, 1), /*indices_are_sorted=*/false);
}

/// Orders `inputs` by the first of them, in total order.
void addComparator(ImplicitLocOpBuilder &b, Region &region, ValueRange inputs,
                   ComparisonDirection way) {
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&region);
  for (Value input : inputs)
    for (Type type : SmallVector<Type>(2, getScalarType(elementTypeOf(input))))
      body->addArgument(type, b.getLoc());
  auto compare =
      CompareOp::create(b, body->getArgument(0), body->getArgument(1), way);
  if (elementTypeOf(inputs[0]).isFloat())
    compare.setCompareType(ComparisonType::TOTALORDER);
  ReturnOp::create(b, compare.getResult());
}

/// For each row of updates, the offset in the result at which it starts, or -1
/// if its window does not fit, so that it is dropped.
Expr getDestinations(ImplicitLocOpBuilder &b, const ScatterSpace &space,
                     Type offsetType) {
  Indexing indexing(space.scatter);
  ArrayRef<int64_t> shape = shapeOf(indexing.operand);
  auto getStride = [&](int64_t dim) { return product(shape.slice(dim + 1)); };
  Expr indices(b, indexing.indices);
  auto type = RankedTensorType::get(
      space.rowShape,
      getElementBytes(indices.element()) > 4 ? b.getI64Type() : offsetType);
  Expr offset = Expr::full(b, type, 0);
  Expr fits = Expr::full(b, type.clone(b.getI1Type()), 1);

  int64_t vectorDim = indexing.indexVectorDim;
  Shape batch = dropDims(indices.shape(), vectorDim);
  for (auto [i, dim] : llvm::enumerate(indexing.startDims)) {
    Expr start = vectorDim < indices.rank() ? indices.slice(vectorDim, i, i + 1)
                                            : indices;
    start = start.convert(type.getElementType())
                .reshape(batch)
                .broadcast(space.rowShape, getOtherDims(std::ssize(batch), {}));
    fits = fits & (start >= 0);
    fits = fits & (start <= shape[dim] - indexing.windowShape[dim]);
    offset = offset + start * getStride(dim);
  }
  SmallVector<Indexing::Source> sources = indexing.getSources();
  for (auto [i, source] : llvm::enumerate(pick(sources, space.rowDims))) {
    if (source.isWindow)
      offset = offset + Expr::iota(b, type, i) * getStride(source.dim);
    for (auto [own, dim] :
         llvm::zip_equal(indexing.indexBatchDims, indexing.operandBatchDims))
      if (!source.isWindow && source.dim == own)
        offset = offset + Expr::iota(b, type, i) * getStride(dim);
  }
  return select(fits, offset, -1).convert(offsetType).reshape(space.rows);
}

} // namespace

void Splitter::splitSort() {
  SortSpace sort(op);
  // Positions go through the launches in place of payloads that are any wider.
  // The last launch then gathers those.
  SmallVector<Value> runs(sort.inputs);
  llvm::BitVector payloads(2 * runs.size()); // As the comparator's arguments.
  int64_t payloadBytes = 0;
  for (auto [i, input] : llvm::enumerate(runs))
    if (!llvm::is_contained(sort.keys, i)) {
      payloads.set(2 * i, 2 * i + 2);
      payloadBytes += getElementBytes(elementTypeOf(input));
    }
  Type position = sort.comparator ? getOffsetType(dispatch) : b.getI32Type();
  bool gathers = payloadBytes > getElementBytes(position);
  if (gathers) {
    runs = llvm::map_to_vector(sort.keys, [&](unsigned i) { return runs[i]; });
    sort.comparator->front().eraseArguments(payloads);
    for (Type type : SmallVector<Type>(2, getScalarType(position)))
      sort.comparator->addArgument(type, b.getLoc());
  }
  if (gathers || !sort.comparator)
    runs.push_back(
        Expr::iota(b, typeOf(sort.inputs[0]).clone(position), sort.dim));
  // Each launch makes a run of every `width` elements. A top-k cuts the runs
  // off at k, and so has less left for each launch.
  Extents live = getOperandExtents(op, 0);
  int64_t tile = config.getTile()[0];
  for (int64_t run = 0;;) {
    int64_t length = shapeOf(runs[0])[sort.dim];
    int64_t ways = run ? chooseWays(machine, sort, tile, length, run) : 1;
    int64_t width = ways > 1
                        ? ways * run
                        : std::min<int64_t>(tile, llvm::PowerOf2Ceil(length));
    Shape shape(shapeOf(runs[0]));
    int64_t kept = std::min(width, sort.kept);
    shape[sort.dim] = countKept(length, width, kept).getConstant();
    auto types = llvm::map_to_vector(
        runs, [&](Value input) -> Type { return typeOf(input).clone(shape); });
    Operation *step =
        ways > 1
            ? MergeRunsOp::create(b, types, runs, sort.dim, run, kept, ways)
                  .getOperation()
            : SortRunsOp::create(b, types, runs, sort.dim, width, kept);
    setOperandExtents(step, live);
    live[sort.dim] = countKept(live[sort.dim], width, kept);
    if (Region &body = step->getRegion(0); sort.comparator)
      b.cloneRegionBefore(*sort.comparator, body, body.end());
    else
      addComparator(b, body, runs, ComparisonDirection::GT);
    if (length <= width) {
      for (size_t next = 0; OpResult result : op->getResults()) {
        unsigned i = result.getResultNumber();
        result.replaceAllUsesWith(gathers && payloads[2 * i]
                                      ? takeAlong(b, sort.inputs[i],
                                                  step->getResults().back(),
                                                  sort.dim)
                                      : step->getResult(next++));
      }
      break;
    }
    runs = extractLaunch(step, run ? nullptr : config);
    run = kept;
  }
  dispatch.setKind(fusion::Kind::Phase);
  config = nullptr;
}

void Splitter::splitScatter() {
  ScatterSpace space(op);
  Expr destinations = getDestinations(b, space, getOffsetType(dispatch));
  SmallVector<Value> sorted = {destinations,
                               Expr::iota(b, destinations.type(), 0)};
  auto sort = SortOp::create(b, TypeRange(ValueRange(sorted)), sorted,
                             /*dimension=*/0, /*is_stable=*/true);
  addComparator(b, sort.getComparator(), sorted, ComparisonDirection::LT);
  Size ranks = space.liveRows.getEnd();
  setOperandExtents(sort, Extents{ranks});
  sorted = extractLaunch(sort);

  int64_t chunk = config.getChunk() ? config.getChunk() : space.rows;
  SmallVector<Value> carries;
  if (chunk < space.rows) {
    SmallVector<Value> matrices;
    SmallVector<Type> types;
    for (Value updates : space.updates) {
      Expr ordered(
          b, TransposeOp::create(b, updates,
                                 joinDims(space.rowDims, space.columnDims)));
      matrices.push_back(ordered.reshape({space.rows, space.columns}));
      types.push_back(RankedTensorType::get(
          {llvm::divideCeilSigned(space.rows, chunk), space.columns},
          isNarrowFloat(updates) ? b.getF32Type() : elementTypeOf(updates)));
    }
    auto combine = CombineUpdatesOp::create(b, types, sorted[0], sorted[1],
                                            matrices, chunk);
    setOperandExtents(combine,
                      {{ranks}, {ranks}, {ranks, space.liveColumns.getEnd()}});
    Region &body = combine.getBody();
    b.cloneRegionBefore(*space.combiner, body, body.end());
    carries = extractLaunch(combine);
  }
  auto last = SortedScatterOp::create(b, op->getResultTypes(), sorted[0],
                                      sorted[1], carries, chunk);
  op->replaceAllUsesWith(last);
  wrapIn(last);
  dispatch.setKind(fusion::Kind::Phase);
}

} // namespace weir::codegen::gpu
