//===- LoopKernels.cpp - Kernels that are one pass over their results -----===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Kernels.h"

namespace weir::codegen::cpu {

using namespace stablehlo;

/// Whether the results need each element of `value` only at its own position.
static bool isUsedInOrder(Value value, DenseSet<Value> &seen) {
  return !seen.insert(value).second ||
         llvm::all_of(value.getUsers(), [&](Operation *user) {
           return isa<fusion::YieldOp>(user) ||
                  ((isElementwise(user) || isa<ReshapeOp>(user)) &&
                   countElements(user->getResult(0)) == countElements(value) &&
                   isUsedInOrder(user->getResult(0), seen));
         });
}

std::optional<int64_t> getTransposedDim(TransposeOp op) {
  ArrayRef<int64_t> order = op.getPermutation();
  int64_t dim = llvm::max_element(order) - order.begin();
  DenseSet<Value> seen;
  if (dim >= std::ssize(order) - 1 || !isUsedInOrder(op, seen))
    return std::nullopt;
  return dim;
}

/// Transposes each tile into scratch memory, and runs the other ops from there.
void emitTranspose(KernelContext &context) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  TransposeOp op = *std::next(context.dispatch.getOps<TransposeOp>().begin(),
                              context.config.getTranspose());
  ArrayRef<int64_t> shape = shapeOf(op), tile = context.config.getTile();
  int64_t rowDim = *getTransposedDim(op);
  Extents extents = getLoopExtents(context.dispatch, shape);
  Box tiles(shape, extents);
  for (auto [dim, size] : llvm::zip(std::array{rowDim, rankOf(op) - 1}, tile)) {
    tiles.shape[dim] = divideCeilSigned(shape[dim], size);
    tiles.extents[dim] = divideCeil(extents[dim], size);
  }

  b.forEach(
      context.distribute(b.countLive(tiles))[0], [&](const Index &number) {
        Point position = delinearize(b.locate(tiles, number), tiles.shape);
        Span rows = b.cut(b.getSpan(shape[rowDim], extents[rowDim]), tile[0],
                          position[rowDim]);
        Span columns = b.cut(b.getSpan(shape.back(), extents.back()), tile[1],
                             position.back());
        auto getPoint = [&](const Index &row, const Index &column) {
          Point point = position;
          std::tie(point[rowDim], point.back()) = std::tie(row, column);
          return point;
        };
        auto get = [&](const Index &row, const Index &column) {
          return evaluator.get(op, getPoint(row, column));
        };
        Type type = getComputeType(op.getType().getElementType());
        Matrix transposed = Matrix::allocate(b, type, rows, tile[1])
                                .skipColumns(columns.begin * -1);
        copyMatrix(b, rows, columns, get, transposed);
        auto storeResults = [&](const Index &row, const Index &column) {
          Value elements = transposed.load(b, row, column);
          evaluator.define(op, [=](ArrayRef<Index>) { return elements; });
          evaluator.storeResults(getPoint(row, column), shape);
        };
        forEachVector(b, rows, columns, b.getWidth(type), storeResults);
      });
}

void emitLoopBody(Evaluator &evaluator, const Point &point) {
  DispatchOp dispatch = evaluator.getDispatch();
  if (dispatch.getKind() != fusion::Kind::Update)
    return evaluator.storeResults(point, getLoopShape(dispatch));
  evaluator.storeUpdate(cast<DynamicUpdateSliceOp>(dispatch.getDominantOp()),
                        point);
}

void emitLoop(KernelContext &context) {
  Box box = getLoopBox(context.dispatch);
  Vectorization vectors{context.config.getVectorDims(),
                        context.config.getTile()[0]};
  SmallVector<Span> block =
      context.distribute(vectors.collapse(context.b, box));
  vectors.emit(context.b, box, block[0], block[1], [&](const Point &point) {
    emitLoopBody(context.evaluator, point);
  });
}

void emitRepack(KernelContext &context) {
  KernelBuilder &b = context.b;
  RankedTensorType type = typeOf(context.dispatch.getResult(0));
  ArrayRef<int64_t> shape = type.getShape();
  auto layout = cast<fusion::LayoutAttr>(type.getEncoding());
  int64_t dim = layout.getDim(), lanes = context.config.getTile()[0];
  auto blocks = pick(layout.getCounts(shape), layout.getOrder());
  b.forEach(
      context.distribute(Span(product(blocks)))[0], [&](const Index &number) {
        Point point(shape.size());
        place(point, layout.getOrder(), delinearize(number, blocks));
        Span block = b.cut(shape[dim], layout.getBlock(), point[dim]);
        b.forEachChunk(block, lanes, [&](const Index &first, int64_t count) {
          point[dim] = first + b.lane(count);
          context.evaluator.storeResults(point, shape);
        });
      });
}

/// Windows are applied in order by one thread, so that sums repeat exactly.
void emitScatter(KernelContext &context) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  auto op = cast<ScatterOp>(context.dispatch.getDominantOp());
  Indexing indexing(op);
  Box updates = getOperandBox(op, op.getNumResults() + 1);
  ArrayRef<int64_t> updateShape = updates.shape;
  SmallVector<int64_t> batchDims =
      getOtherDims(std::ssize(updateShape), indexing.packedWindowDims);

  auto update = [&](const Point &packed, const Point &start) {
    Point target = getWindowPoint(indexing, packed, start);
    Values arguments;
    for (unsigned result : llvm::seq(op.getNumResults()))
      arguments.push_back(evaluator.loadResult(result, target));
    for (Value source : op.getUpdates())
      arguments.push_back(evaluator.get(source, packed));
    Values elements = evaluator.apply(op.getUpdateComputation(), arguments);
    for (auto [result, element] : llvm::enumerate(elements))
      evaluator.storeResult(result, target, element);
  };
  auto applyWindow = [&](const Point &batch, ValueRange) {
    Point packed(updateShape.size());
    place(packed, batchDims, batch);
    auto [start, fits] =
        evaluator.getWindowStart(indexing, shapeOf(op.getResult(0)), packed);
    ArrayRef<int64_t> windowDims = indexing.packedWindowDims;
    b.when(fits, [&] {
      vectorLoop(b, updates.pick(windowDims), [&](const Point &window) {
        place(packed, windowDims, window);
        update(packed, start);
      });
    });
    return Values();
  };
  b.foldPoints(updates.pick(batchDims), {}, applyWindow);
}

} // namespace weir::codegen::cpu
