//===- LowerIndexing.cpp - Slices, gathers and scatters on varying sizes --===//
// A start is clamped, or a window dropped, by the true size and not by the
// capacity. The padding of an update must not reach a live element.

#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Import/Shapes/BoundShapes.h"

namespace weir::importer {
using namespace stablehlo;

Results OpLowering::lowerSlice(SliceOp slice) {
  Sized x = in(0);
  for (ArrayRef<int64_t> list :
       {slice.getStartIndices(), slice.getLimitIndices(), slice.getStrides()})
    if (std::ssize(list) != x.rank() ||
        llvm::any_of(list, [](uint64_t n) { return n > kMaxElements; }))
      return refuseMisfit();
  for (auto [dim, start, limit, stride] :
       llvm::enumerate(slice.getStartIndices(), slice.getLimitIndices(),
                       slice.getStrides())) {
    if (stride == 0 || limit < start)
      return refuseMisfit();
    b.requireAtLeast(x.extents[dim], limit);
    x = b.slice(x, dim, Size(start), divideCeil(limit - start, stride), stride);
  }
  return {{x}};
}

Results OpLowering::lowerSlice(DynamicSliceOp slice) {
  Sized x = in(0);
  if (std::ssize(slice.getStartIndices()) != x.rank() ||
      std::ssize(slice.getSliceSizes()) != x.rank() ||
      llvm::any_of(slice.getSliceSizes(), [](int64_t n) { return n < 0; }))
    return refuseMisfit();
  for (auto [dim, start, size] :
       llvm::enumerate(slice.getStartIndices(), slice.getSliceSizes()))
    x = b.slice(x, dim,
                b.clampStart(getElement(start, 0), x.extents[dim] - size),
                size);
  return {{x}};
}

Results OpLowering::lowerSlice(RealDynamicSliceOp slice) {
  Sized x = in(0);
  Value starts = slice.getStartIndices(), limits = slice.getLimitIndices();
  std::optional<Extents> strides = getSizes(slice.getStrides(), x.rank());
  if (!strides)
    return std::nullopt;
  if (rankOf(slice) != x.rank() || starts.getType() != limits.getType() ||
      starts.getType() != slice.getStrides().getType())
    return refuseMisfit();
  // With a start that depends on data, the limit is that plus a size.
  Value spans;
  if (auto sum = limits.getDefiningOp<AddOp>();
      sum && sum->getNumOperands() == 2 &&
      llvm::is_contained(sum->getOperands(), starts))
    spans = sum->getOperand(sum->getOperand(0) == starts);

  for (auto [dim, stride, declared] :
       llvm::enumerate(*strides, shapeOf(slice))) {
    Scalar start = getElement(starts, dim);
    std::optional<Size> span = folder.get(spans, dim), size;
    if (std::optional<Size> limit = folder.get(limits, dim);
        limit && start.size)
      span = *limit - *start.size;
    if (ShapedType::isStatic(declared))
      size = declared;
    else if (span)
      size = divideCeil(*span, stride);
    else
      return refuseDataDependent();
    b.requireAtLeast(stride, 1);
    if (b.hasFailed)
      return std::nullopt;
    x = b.slice(x, dim, start, *size, stride);
  }
  return {{x}};
}

Results OpLowering::lowerUpdate(DynamicUpdateSliceOp update) {
  Sized x = in(0), part = in(1);
  if (part.rank() != x.rank() ||
      std::ssize(update.getStartIndices()) != x.rank())
    return refuseMisfit();
  Type type = b.getPositionType(x.tensor.shape());
  SmallVector<Expr> starts;
  bool overhangs = false;
  for (auto [dim, start] : llvm::enumerate(update.getStartIndices())) {
    Size room = x.extents[dim] - part.extents[dim];
    starts.push_back(
        b.toTensor(b.clampStart(getElement(start, 0), room), type));
    if (room == Size(0))
      part = b.conform(part, dim, x.extents[dim]);
    else
      overhangs |= part.varies(dim);
  }
  if (!overhangs) {
    Values operands = {x.tensor, b.mark(part)};
    llvm::append_range(operands, starts);
    return keep(operands, x.extents);
  }

  // A scatter can leave out the update's padding.
  Shape all = getOtherDims(x.rank(), {});
  auto scatter =
      ScatterOp::create(b, TypeRange(x.tensor.type()), update.getOperand(),
                        stack(starts, 0), update.getUpdate(),
                        ScatterDimensionNumbersAttr::get(b.getContext(), all,
                                                         {}, {}, {}, all, 0));
  Type scalar = getScalarType(x.tensor.element());
  buildBody(b, scatter.getUpdateComputation(), {scalar, scalar},
            [](ValueRange pair) { return Values{pair[1]}; });
  Results results = OpLowering(scatter, b, folder, shapes).run();
  scatter.erase();
  return results;
}

/// A tensor of signed integers for each element of the index vector.
SmallVector<Expr> OpLowering::splitIndices(const Sized &indices,
                                           int64_t vectorDim) {
  Expr all =
      b.toPositions(b.mark(indices), b.getPositionType(in(0).tensor.shape()));
  if (vectorDim == all.rank())
    return {all};
  return llvm::map_to_vector(llvm::seq(all.shape()[vectorDim]), [&](int64_t i) {
    return all.slice(vectorDim, i, i + 1)
        .reshape(dropDims(all.shape(), vectorDim));
  });
}

/// Whether a gather's or a scatter's dimension numbers are safe to follow.
static bool isWellFormed(const Sized &operand, const Sized &indices,
                         int64_t vectorDim, ArrayRef<int64_t> startDims,
                         ArrayRef<int64_t> batchDims,
                         ArrayRef<int64_t> indexBatchDims) {
  return vectorDim >= 0 && vectorDim <= indices.rank() &&
         batchDims.size() == indexBatchDims.size() &&
         !llvm::is_contained(indexBatchDims, vectorDim) &&
         Size(std::ssize(startDims)) ==
             (vectorDim == indices.rank() ? 1 : indices.extents[vectorDim]);
}

Results OpLowering::lowerGather(GatherDimensionNumbersAttr dims,
                                const std::optional<Extents> &window) {
  if (!window)
    return std::nullopt;
  Sized x = in(0), indices = in(1);
  int64_t vectorDim = dims.getIndexVectorDim(), rank = rankOf(op->getResult(0));
  ArrayRef<int64_t> startDims = dims.getStartIndexMap();
  Shape dropped =
      joinDims(dims.getCollapsedSliceDims(), dims.getOperandBatchingDims());
  Shape windowDims = getOtherDims(x.rank(), dropped);
  Shape batchDims = getOtherDims(indices.rank(), vectorDim);
  if (std::ssize(*window) != x.rank() || !areDims(dropped, x.rank()) ||
      !areDims(startDims, x.rank()) || !areDims(dims.getOffsetDims(), rank) ||
      !areDims(dims.getStartIndicesBatchingDims(), indices.rank()) ||
      !isWellFormed(x, indices, vectorDim, startDims,
                    dims.getOperandBatchingDims(),
                    dims.getStartIndicesBatchingDims()) ||
      dims.getOffsetDims().size() != windowDims.size() ||
      std::ssize(windowDims) + std::ssize(batchDims) != rank)
    return refuseMisfit();

  // JAX writes `x[a:b]` as a gather of one window.
  if (batchDims.empty() && dims.getOperandBatchingDims().empty()) {
    for (auto [dim, size] : llvm::enumerate(*window)) {
      const int64_t *at = llvm::find(startDims, static_cast<int64_t>(dim));
      Scalar start = at == startDims.end()
                         ? Size(0)
                         : getElement(indices.tensor, at - startDims.begin());
      x = b.slice(x, dim, b.clampStart(start, x.extents[dim] - size), size);
    }
    return {{b.reshape(x, pick(*window, windowDims))}};
  }

  for (auto [own, dim] : llvm::zip(dims.getStartIndicesBatchingDims(),
                                   dims.getOperandBatchingDims()))
    indices = b.conform(indices, own, x.extents[dim]);
  SmallVector<Expr> starts = splitIndices(indices, vectorDim);
  Shape sizes = getCapacity(*window), room(x.tensor.shape());
  for (int64_t dim : windowDims)
    room[dim] = std::max(room[dim], sizes[dim]);
  for (auto [start, dim] : llvm::zip(starts, startDims)) {
    Size last = x.extents[dim] - (*window)[dim];
    room[dim] = std::max(room[dim], last.getMax() + sizes[dim]);
    if (last != Size(room[dim] - sizes[dim]))
      start = min(start, b.splat(last, start));
  }

  Extents extents(rank);
  for (auto [dim, from] : llvm::zip(dims.getOffsetDims(), windowDims))
    extents[dim] = (*window)[from];
  for (auto [dim, from] :
       llvm::zip(getOtherDims(rank, dims.getOffsetDims()), batchDims))
    extents[dim] = indices.extents[from];
  Expr vectors = starts.empty()
                     ? indices.tensor
                     : stack(starts, std::min(vectorDim, starts[0].rank()));
  Type type = x.tensor.type().clone(getCapacity(extents));
  Expr operand = b.mark({b.fit(x.tensor, room), x.extents});
  return give({GatherOp::create(b, type, operand, vectors, dims, sizes, false)},
              extents, b);
}

Results OpLowering::lowerScatter(ScatterOp scatter) {
  if (op->getNumOperands() != 2 * op->getNumResults() + 1)
    return refuseMisfit();
  Results inputs = getAlike(scatter.getInputs());
  Results updates = inputs ? getAlike(scatter.getUpdates()) : std::nullopt;
  if (!inputs || !updates)
    return std::nullopt;
  const Sized &x = inputs->front();
  Sized indices = get(scatter.getScatterIndices());
  Extents packed = updates->front().extents;
  Indexing indexing(op);
  int64_t vectorDim = indexing.indexVectorDim;
  if (!areDims(indexing.getDroppedDims(), x.rank()) ||
      !areDims(indexing.startDims, x.rank()) ||
      !areDims(indexing.packedWindowDims, std::ssize(packed)) ||
      !areDims(indexing.indexBatchDims, indices.rank()) ||
      !isWellFormed(x, indices, vectorDim, indexing.startDims,
                    indexing.operandBatchDims, indexing.indexBatchDims) ||
      indexing.packedWindowDims.size() != indexing.operandWindowDims.size() ||
      packed.size() != indexing.packedWindowDims.size() +
                           getOtherDims(indices.rank(), vectorDim).size())
    return refuseMisfit();
  for (auto [own, dim] :
       llvm::zip(indexing.indexBatchDims, indexing.operandBatchDims))
    indices = b.conform(indices, own, x.extents[dim]);

  // Where a window's size varies and is not the operand's, its padding would
  // reach live elements. Each of its positions there gets an index of its own.
  Extents window(x.rank(), 1), batch;
  Shape windowDims, inserted(indexing.collapsedDims), oldPlaces;
  SmallVector<std::pair<int64_t, int64_t>> unrolled;
  for (auto [own, source] : llvm::enumerate(indexing.getSources())) {
    Size &size = packed[own];
    Size whole = (source.isWindow ? x : indices).extents[source.dim];
    if (!source.isWindow || areEqual(size, whole))
      size = whole;
    if (source.isWindow)
      window[source.dim] = size;
    if (source.isWindow && (size.isConstant() || size == whole)) {
      windowDims.push_back(own);
      continue;
    }
    if (source.isWindow) {
      inserted.push_back(source.dim);
      unrolled.emplace_back(source.dim, batch.size());
    } else {
      oldPlaces.push_back(std::ssize(batch));
    }
    batch.push_back(size);
  }
  llvm::sort(inserted);

  Shape shape = getCapacity(batch), startDims(indexing.startDims);
  SmallVector<Expr> starts = splitIndices(indices, vectorDim);
  Type type = starts.empty() ? b.getPositionType(x.tensor.shape())
                             : starts[0].element();
  for (auto [start, dim] : llvm::zip(starts, startDims)) {
    // A start that is far out of range stays so as positions are added to it.
    if (Size last = x.extents[dim] - window[dim];
        !last.isConstant() || !window[dim].isConstant())
      start = select((start >= 0) & (start <= b.splat(last, start)), start,
                     -x.tensor.shape()[dim] - 1);
    start = start.broadcast(shape, oldPlaces);
  }
  for (auto [dim, place] : unrolled) {
    Expr at = Expr::iota(b, RankedTensorType::get(shape, type), place);
    if (auto *found = llvm::find(startDims, dim); found != startDims.end()) {
      Expr &start = starts[found - startDims.begin()];
      start = start + at;
    } else {
      startDims.push_back(dim);
      starts.push_back(at);
    }
  }
  Expr vectors =
      Expr::full(b, RankedTensorType::get(joinDims(shape, 0), type), 0);
  if (!starts.empty()) {
    starts[0] = b.fill({starts[0], batch}, getOtherDims(std::ssize(shape), {}),
                       Expr::full(b, getScalarType(type), -1));
    vectors = stack(starts, std::ssize(shape));
  } else if (indexing.indexBatchDims.size() != batch.size() &&
             !isWhole(batch, shape)) {
    return refuse("needs an index for each update");
  }

  Values operands;
  for (const Sized &input : *inputs)
    operands.push_back(input.tensor);
  operands.push_back(vectors);
  for (const Sized &update : *updates)
    operands.push_back(b.mark(b.conform(update, packed)));
  auto lowered = cast<ScatterOp>(copy(operands, x.tensor.shape()));
  lowered.setScatterDimensionNumbersAttr(ScatterDimensionNumbersAttr::get(
      b.getContext(), windowDims, inserted, indexing.operandBatchDims,
      llvm::map_to_vector(
          indexing.indexBatchDims,
          [&](int64_t dim) { return oldPlaces[dim - (dim > vectorDim)]; }),
      startDims, std::ssize(shape)));
  lowered.setIndicesAreSorted(false);
  if (oldPlaces.empty())
    lowered.setUniqueIndices(true);
  return give(lowered.getResults(), x.extents, b);
}

} // namespace weir::importer
