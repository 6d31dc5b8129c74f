//===- LoopKernels.cpp - Kernels that are one pass over their results -----===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Kernels.h"

namespace weir::codegen::cpu {

using namespace stablehlo;

namespace {

/// A square of this side uses whole cache lines both ways, and fits the cache.
constexpr int64_t kTurnedSide = 64;
/// A reduction down columns visits a page for each row, so it takes this many.
constexpr int64_t kReducedColumns = 64;

/// Whether the results need each element of `value` only at its own position.
bool isUsedInOrder(Value value, DenseSet<Value> &seen) {
  return !seen.insert(value).second ||
         llvm::all_of(value.getUsers(), [&](Operation *user) {
           return isa<fusion::YieldOp>(user) ||
                  ((isElementwise(user) || isa<ReshapeOp>(user)) &&
                   countElements(user->getResult(0)) == countElements(value) &&
                   isUsedInOrder(user->getResult(0), seen));
         });
}

/// The dimension of the result along which `op` reads neighbours.
int64_t getAdjacentDim(TransposeOp op) {
  ArrayRef<int64_t> order = op.getPermutation();
  return llvm::max_element(order) - order.begin();
}

/// A transpose that would make a plain loop gather each vector, or null.
TransposeOp findTurned(Evaluator &evaluator) {
  int64_t width =
      evaluator.getBuilder().getWidth(evaluator.getBuilder().getF32Type());
  for (auto op : evaluator.getDispatch().getOps<TransposeOp>()) {
    ArrayRef<int64_t> shape = shapeOf(op);
    DenseSet<Value> seen;
    if (getAdjacentDim(op) < std::ssize(shape) - 1 &&
        std::min(shape[getAdjacentDim(op)], shape.back()) >= width &&
        getComputeType(op.getType().getElementType()).getIntOrFloatBitWidth() >=
            32 &&
        isUsedInOrder(op, seen))
      return op;
  }
  return nullptr;
}

/// Goes square by square, and turns each in registers into scratch memory.
void emitTurned(Evaluator &evaluator, Grid &grid, TransposeOp op) {
  KernelBuilder &b = evaluator.getBuilder();
  ArrayRef<int64_t> shape = shapeOf(op);
  int64_t rowDim = getAdjacentDim(op);
  SmallVector<int64_t> squares(shape);
  for (int64_t *size : {&squares[rowDim], &squares.back()})
    *size = llvm::divideCeilSigned(*size, kTurnedSide);
  double cycles = 1.0 * product(shape) / product(squares);

  b.forEach(grid.share(b, product(squares), cycles), [&](const Index &number) {
    Point square = delinearize(number, squares);
    Span rows = b.cut(shape[rowDim], kTurnedSide, square[rowDim]);
    Span columns = b.cut(shape.back(), kTurnedSide, square.back());
    auto getPoint = [&](const Index &row, const Index &column) {
      Point point = square;
      std::tie(point[rowDim], point.back()) = std::tie(row, column);
      return point;
    };
    Type type = getComputeType(op.getType().getElementType());
    Matrix turned = Matrix::allocate(b, type, rows, kTurnedSide)
                        .skipColumns(columns.begin * -1);
    copyMatrix(
        b, rows, columns,
        [&](const Index &row, const Index &column) {
          return evaluator.get(op, getPoint(row, column));
        },
        turned.buffer, turned.locate);
    b.forEach(rows, [&](const Index &row) {
      b.forEachChunk(
          columns, b.getWidth(type), [&](const Index &first, int64_t count) {
            Index column = first + b.lane(count);
            Value elements = turned.load(b, row, column);
            evaluator.define(op, [=](ArrayRef<Index>) { return elements; });
            evaluator.storeResults(getPoint(row, column), shape);
          });
    });
  });
}

} // namespace

void emitLoop(Evaluator &evaluator, Grid &grid) {
  Operation *dominant = evaluator.getDispatch().getDominantOp();
  if (TransposeOp turned = dominant ? nullptr : findTurned(evaluator))
    return emitTurned(evaluator, grid, turned);
  // A reduction or a window is simplest to index in its own shape.
  ArrayRef<int64_t> shape =
      shapeOf(dominant ? dominant->getResult(0) : evaluator.getOutputs()[0]);
  sweep(
      evaluator.getBuilder(), grid, shape,
      [&](const Point &point) { evaluator.storeResults(point, shape); },
      isa_and_nonnull<ReduceOp>(dominant) ? kReducedColumns : 0);
}

void emitRepack(Evaluator &evaluator, Grid &grid) {
  KernelBuilder &b = evaluator.getBuilder();
  RankedTensorType type = typeOf(evaluator.getDispatch().getResult(0));
  auto layout = cast<fusion::LayoutAttr>(type.getEncoding());
  int64_t dim = layout.getDim(), size = type.getDimSize(dim);
  SmallVector<int64_t, 4> stored =
      pick(layout.getCounts(type.getShape()), layout.getOrder());

  b.forEach(grid.share(b, product(stored), layout.getBlock()),
            [&](const Index &at) {
              Point point(type.getRank());
              place(point, layout.getOrder(), delinearize(at, stored));
              b.forEachChunk(b.cut(size, layout.getBlock(), point[dim]),
                             b.getWidth(b.getF32Type()),
                             [&](const Index &first, int64_t count) {
                               point[dim] = first + b.lane(count);
                               evaluator.storeResults(point, type.getShape());
                             });
            });
}

void emitUpdate(Evaluator &evaluator, Grid &grid, DynamicUpdateSliceOp op) {
  sweep(evaluator.getBuilder(), grid, shapeOf(op.getUpdate()),
        [&](const Point &point) { evaluator.storeUpdate(op, point); });
}

/// Windows are applied in order by one thread, so that sums repeat exactly.
void emitScatter(Evaluator &evaluator, ScatterOp op) {
  KernelBuilder &b = evaluator.getBuilder();
  Indexing indexing(op);
  ArrayRef<int64_t> updateShape = shapeOf(op.getUpdates().front());
  SmallVector<int64_t> batchDims =
      getOtherDims(std::ssize(updateShape), indexing.packedWindowDims);

  auto update = [&](const Point &packed, const Point &start) {
    Point target = getWindowPoint(indexing, packed, start);
    Values arguments;
    for (unsigned result : llvm::seq(op.getNumResults()))
      arguments.push_back(evaluator.loadResult(result, target));
    for (Value updates : op.getUpdates())
      arguments.push_back(evaluator.get(updates, packed));
    Values elements = evaluator.apply(op.getUpdateComputation(), arguments);
    for (auto [result, element] : llvm::enumerate(elements))
      evaluator.storeResult(result, target, element);
  };
  b.foldPoints(pick(updateShape, batchDims), {},
               [&](const Point &batch, ValueRange) {
                 Point packed(updateShape.size());
                 place(packed, batchDims, batch);
                 auto [start, fits] = evaluator.getWindowStart(
                     indexing, shapeOf(op.getResult(0)), packed);
                 b.when(fits, [&] {
                   sweep(b, pick(updateShape, indexing.packedWindowDims),
                         [&](const Point &window) {
                           place(packed, indexing.packedWindowDims, window);
                           update(packed, start);
                         });
                 });
                 return Values();
               });
}

} // namespace weir::codegen::cpu
