//===- LocalOps.cpp - What an op becomes on one device --------------------===//
// Most ops only get smaller types. The ops here also name positions, need a
// halo, or must keep the padding of uneven shards out of a reduction.

#include "compiler/Analysis/Masks.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Spmd/ShardBuilder.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::spmd {
using namespace stablehlo;

namespace {

class Emitter {
public:
  Emitter(ShardBuilder &b, Operation *op, const Rule &rule,
          const Assignment &assignment, SmallVector<Shard> operands)
      : b(b), op(op), rule(rule), assignment(assignment),
        operands(std::move(operands)),
        reducedAxes(rule.getReducedAxes(assignment)) {
    for (size_t tensor : llvm::seq(this->operands.size(), rule.values.size()))
      results.push_back(b.makeShard(nullptr, rule.values[tensor],
                                    rule.project(assignment, tensor),
                                    rule.cuts[tensor]));
  }

  SmallVector<Shard> run(const Sharding &wanted) && {
    TypeSwitch<Operation *>(op)
        .Case<ConstantOp, IotaOp, SliceOp, PadOp, ConcatenateOp, DynamicSliceOp,
              DynamicUpdateSliceOp, GatherOp, ScatterOp, ReduceOp,
              ReduceWindowOp, DotGeneralOp, ConvolutionOp, CollectiveOp,
              ExpertDotOp, MaskOp, ShiftOp, RegroupOp>(
            [&](auto known) { emit(known); })
        .Case<EnterOp, LeaveOp>([&](auto) { emitBoundary(); })
        .Default([&](Operation *) {
          exchangeHalos();
          cloneOp();
        });
    if (!reducedAxes.empty())
      results[0] = b.reduce(results[0], reducedAxes, reduction, wanted,
                            explain("partial results"));
    for (Shard &shard : results)
      shard.value = Expr(b, shard.value).convert(shard.whole.getElementType());
    return std::move(results);
  }

private:
  Expr in(unsigned operand) const { return {b, operands[operand].value}; }
  RankedTensorType getType(unsigned result = 0) const {
    return b.mesh.getShardType(results[result].whole, results[result].sharding);
  }
  bool isSharded(unsigned operand, int64_t dim) const {
    return !operands[operand].sharding[dim].empty();
  }
  bool isReduced(unsigned operand, int64_t dim) const {
    return isSharded(operand, dim) &&
           rule.factors[rule.tensors[operand][dim].front()].isReduced;
  }
  /// Where a position along `dim` of operand 0 is in its shard.
  Expr locate(int64_t dim, Expr position) {
    return b.locate(operands[0], dim, position);
  }
  std::string explain(StringRef what) const {
    return (what + " of " + op->getName().stripDialect()).str();
  }

  Operation *cloneOp() {
    Operation *copy = b.clone(*op);
    for (auto [use, shard] : llvm::zip_equal(copy->getOpOperands(), operands))
      use.set(shard.value);
    for (OpResult result : copy->getResults()) {
      result.setType(getType(result.getResultNumber()));
      results[result.getResultNumber()].value = result;
    }
    return copy;
  }

  template <typename Op>
  Op clone(Op) {
    return cast<Op>(cloneOp());
  }
  /// Clones an op that accumulates. If each device gets only a partial result,
  /// narrow floats stay f32 until all parts are combined, as on one device.
  template <typename Op>
  Op clonePartial(Op op) {
    Op local = clone(op);
    if (!reducedAxes.empty())
      widenAccumulators(local);
    return local;
  }

  /// `fillers`, if given, has the scalar that lies outside each operand.
  void exchangeHalos(ValueRange fillers = {}) {
    for (const Stencil &stencil : rule.stencils) {
      if (!isSharded(stencil.operand, stencil.dim))
        continue;
      Shard &shard = operands[stencil.operand];
      Value filler = fillers.empty() ? Value() : fillers[stencil.operand];
      const Factor &factor = rule.factors[rule.getFactor(stencil)];
      if (factor.cut.varies() ||
          rule.cuts[stencil.operand][stencil.dim].varies()) {
        std::optional<Size> start;
        if (auto shift = dyn_cast<ShiftOp>(op))
          start = matchSize(shift.getStart());
        shard.value =
            b.exchangeEnds(shard, stencil, start.value_or(stencil.start),
                           factor, filler, explain("halo"));
      } else if (auto halo = Halo::find(rule, assignment, stencil)) {
        shard.value =
            b.exchangeHalo(shard, stencil, *halo, filler, explain("halo"));
      }
    }
  }

  void fillReducedPadding(unsigned operand, Value filler) {
    Shard &shard = operands[operand];
    // A mask with the same filler has done that, and must stay next to the op.
    Extents masked = getWhole(shard.whole.getShape());
    if (isa<ReduceOp>(op))
      masked = getMaskedExtents(op).value_or(masked);
    else if (!isa<ScatterOp>(op))
      masked = matchZeroMask(op->getOperand(operand)).value_or(masked);
    for (auto [dim, size] : llvm::enumerate(shard.whole.getShape()))
      if (isReduced(operand, dim) && masked[dim] == Size(size))
        shard.value = b.fillPadding(shard, dim, filler);
  }

  /// A scatter's initial value must count once, not once for each device.
  void keepOnFirstDevice(unsigned operand, Expr identity) {
    Value source = lookThrough<BroadcastInDimOp>(operands[operand].value);
    bool isZero = matchPattern(source, m_AnyZeroFloat()) ||
                  matchPattern(source, m_Zero());
    bool isSum = reduction == Reduction::Add || reduction == Reduction::Xor;
    if (isSum ? isZero : reduction != Reduction::Multiply)
      return;
    Expr x = in(operand);
    Expr index = b.getOffset(reducedAxes, 1, b.getI32Type());
    operands[operand].value = select((index == 0).broadcast(x.shape()), x,
                                     identity.broadcast(x.shape()));
  }

  /// The identity of addition, which keeps even the sign of a zero.
  Expr getZero(Type type) {
    return Expr::full(b, getScalarType(type), type.isFloat() ? -0.0 : 0.0);
  }

  /// The window's padding, but none along the input's `dims` that have a halo.
  DenseIntElementsAttr getPadding(ArrayRef<int64_t> dims) {
    Window window = getWindow(op);
    for (auto [dim, low, high] : llvm::zip_equal(dims, window.low, window.high))
      if (isSharded(0, dim))
        low = high = 0;
    return getPaddingAttr(b.getContext(), window.low, window.high);
  }

  /// Converts indices into operand 0 to the position type. An index that is out
  /// of range stays out of range, but only by one.
  Expr toPositions(Expr indices) {
    int64_t limit = std::ranges::max(operands[0].whole.getShape());
    Type type = b.getPositionType(limit);
    if (indices.element().getIntOrFloatBitWidth() <
        type.getIntOrFloatBitWidth())
      indices = indices.convert(type);
    if (!indices.element().isUnsignedInteger())
      indices = max(indices, -1);
    return min(indices, limit).convert(type);
  }

  /// Clamps the start of `size` elements, so that they lie within operand 0.
  Expr clampStart(Expr start, int64_t dim, int64_t size) {
    return min(max(start, 0), operands[0].whole.getDimSize(dim) - size);
  }

  /// Makes a gather's or a scatter's indices count from the start of the shard.
  /// Gives whether each index vector, once clamped, is inside the shard.
  std::optional<Expr> shiftIndices(unsigned operand, bool clamps) {
    Indexing indexing(op);
    // A window that spans a whole dimension is sharded with that dimension.
    auto isShifted = [&](int64_t dim) {
      return isSharded(0, dim) &&
             !(llvm::is_contained(indexing.operandWindowDims, dim) &&
               indexing.windowShape[dim] == operands[0].whole.getDimSize(dim));
    };
    if (llvm::none_of(indexing.startDims, isShifted))
      return std::nullopt;
    Expr indices = toPositions(in(operand));
    if (indexing.indexVectorDim == indices.rank())
      indices = indices.reshape(joinDims(indices.shape(), 1));
    SmallVector<Expr> parts;
    std::optional<Expr> inside;
    for (int64_t dim : indexing.startDims) {
      int64_t at = std::ssize(parts);
      Expr &part = parts.emplace_back(
          indices.slice(indexing.indexVectorDim, at, at + 1));
      if (!isShifted(dim))
        continue;
      if (clamps)
        part = clampStart(part, dim, 1);
      part = locate(dim, part);
      Expr here = (part >= 0) & (part < in(0).shape()[dim]);
      inside = inside ? *inside & here : here;
    }
    operands[operand].value = parts.size() == 1
                                  ? parts[0]
                                  : concatenate(parts, indexing.indexVectorDim);
    return inside->reshape(dropDims(inside->shape(), indexing.indexVectorDim));
  }

  void emit(ConstantOp op) {
    auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
    results[0].value = ConstantOp::create(
        b, splat ? splat.resizeSplat(getType()) : op.getValue());
  }

  void emit(IotaOp op) {
    int64_t dim = op.getIotaDimension();
    if (results[0].sharding[dim].empty())
      clone(op);
    else
      results[0].value =
          b.getPositions(results[0], dim).convert(elementTypeOf(op));
  }

  void emit(MaskOp op) {
    results[0].value = b.maskShard(operands[0], readExtents(op.getExtents()),
                                   op.getFiller() ? in(1).get() : Value());
  }

  void emit(ShiftOp op) {
    exchangeHalos();
    results[0].value =
        isSharded(0, op.getDim()) ? in(0).get() : clone(op).getResult();
  }

  void emit(RegroupOp op) {
    Extents from = readExtents(op.getFrom()), to = readExtents(op.getTo());
    size_t dim = op.getDim();
    if (!from.empty() && !to.empty() && isSharded(0, dim)) {
      from[0] = b.getBlocks(operands[0], dim).tile;
      to[0] = b.getBlocks(results[0], dim).tile;
    }
    ArrayRef<int64_t> shape = getType().getShape();
    if (product(shape) == product(in(0).shape()) &&
        weir::isPrefix(from, in(0).shape().slice(dim, from.size())) &&
        weir::isPrefix(to, shape.slice(dim, to.size()))) {
      Extents extents = getWhole(in(0).shape());
      llvm::copy(from, extents.begin() + dim);
      results[0].value = Expr(b, mask(b, in(0), extents)).reshape(shape);
      return;
    }
    RegroupOp local = clone(op);
    local.setFromAttr(toAttribute(b.getContext(), from));
    local.setToAttr(toAttribute(b.getContext(), to));
  }

  void emit(SliceOp op) {
    exchangeHalos();
    Shape starts(op.getStartIndices()), limits(op.getLimitIndices());
    for (int64_t dim : llvm::seq(rankOf(op)))
      if (isSharded(0, dim))
        std::tie(starts[dim], limits[dim]) = std::pair(0, in(0).shape()[dim]);
    results[0].value =
        SliceOp::create(b, in(0), starts, limits, op.getStrides());
  }

  void emit(PadOp op) {
    exchangeHalos(operands[1].value);
    Shape low(op.getEdgePaddingLow()), high(op.getEdgePaddingHigh()),
        interior(op.getInteriorPadding());
    for (int64_t dim : llvm::seq(rankOf(op)))
      if (isSharded(0, dim))
        low[dim] = high[dim] = interior[dim] = 0;
    results[0].value = PadOp::create(b, in(0), in(1), low, high, interior);
  }

  void emit(ConcatenateOp op) {
    int64_t dim = op.getDimension();
    if (!isSharded(0, dim)) {
      clone(op);
      return;
    }
    exchangeHalos();
    Expr positions = b.getPositions(results[0], dim);
    Expr result = in(0);
    for (const Stencil &stencil : llvm::drop_begin(rule.stencils))
      result = select(positions >= -stencil.start, in(stencil.operand), result);
    results[0].value = result;
  }

  void emit(DynamicSliceOp op) {
    Expr x = in(0);
    Shape sizes(getType().getShape());
    SmallVector<Value> starts;
    for (int64_t dim : llvm::seq(x.rank())) {
      Expr start = reducedAxes.empty() ? in(1 + dim) : toPositions(in(1 + dim));
      if (isReduced(0, dim)) {
        // Slice the shard with zeros around it. An all-reduce adds the slices.
        int64_t size = sizes[dim];
        start = locate(dim, clampStart(start, dim, size)) + size;
        x = b.padAlong(x, dim, size, size, 0, getZero(x.element()));
      }
      starts.push_back(start);
    }
    results[0].value = DynamicSliceOp::create(b, x, starts, sizes);
  }

  /// Each device rewrites a window of its shard, and keeps the old elements
  /// where the update does not reach.
  void emit(DynamicUpdateSliceOp op) {
    auto isShifted = [&](int64_t dim) {
      return isSharded(0, dim) && !isSharded(1, dim);
    };
    if (llvm::none_of(llvm::seq(rankOf(op)), isShifted)) {
      clone(op);
      return;
    }
    Expr x = in(0), update = in(1);
    SmallVector<Value> starts;
    SmallVector<std::pair<int64_t, Expr>> masks;
    for (int64_t dim : llvm::seq(x.rank())) {
      Expr start = toPositions(in(2 + dim));
      if (isShifted(dim)) {
        int64_t size = update.shape()[dim], shardSize = x.shape()[dim];
        int64_t length = std::min(size, shardSize);
        Expr wanted = locate(dim, clampStart(start, dim, size));
        start = min(max(wanted, 0), shardSize - length);
        Expr skip = start - wanted;
        update = b.sliceAlong(b.padAlong(update, dim, length - 1, length - 1),
                              dim, skip + (length - 1), length);
        Expr at = Expr::iota(b, skip.type().clone({length}), 0) +
                  skip.broadcast(length);
        masks.emplace_back(dim, (at >= 0) & (at < size));
      }
      starts.push_back(start);
    }
    Expr old = x.make<DynamicSliceOp>(x.get(), starts, update.shape());
    for (auto [dim, mask] : masks)
      update = select(mask.broadcast(update.shape(), dim), update, old);
    results[0].value =
        DynamicUpdateSliceOp::create(b, x.type(), x, update, starts);
  }

  void emit(GatherOp op) {
    std::optional<Expr> inside = shiftIndices(1, /*clamps=*/true);
    Shape sizes(op.getSliceSizes()), batchDims;
    for (auto [size, shardSize] : llvm::zip_equal(sizes, in(0).shape()))
      size = std::min(size, shardSize);
    GatherOp local = clone(op);
    local.setSliceSizes(sizes);
    local.setIndicesAreSorted(false);
    if (!inside)
      return;
    for (int64_t dim : llvm::seq(rankOf(op)))
      if (!llvm::is_contained(op.getDimensionNumbers().getOffsetDims(), dim))
        batchDims.push_back(dim);
    ArrayRef<int64_t> shape = shapeOf(local);
    results[0].value = select(inside->broadcast(shape, batchDims), {b, local},
                              getZero(elementTypeOf(op)).broadcast(shape));
  }

  void emit(ScatterOp op) {
    if (!reducedAxes.empty()) {
      Region &body = op.getUpdateComputation();
      reduction = getReduction(body);
      auto scalar = DenseElementsAttr::get(getScalarType(in(0).element()),
                                           Attribute(getIdentity(body)));
      Expr identity(b, ConstantOp::create(b, scalar));
      keepOnFirstDevice(0, identity);
      fillReducedPadding(2, identity);
    }
    shiftIndices(op.getNumResults(), /*clamps=*/false);
    // The indices in padding are in no order, and may repeat.
    ScatterOp local = clone(op);
    local.setIndicesAreSorted(false);
    if (!reducedAxes.empty())
      local.setUniqueIndices(false);
  }

  void emit(ReduceOp op) {
    unsigned count = op.getNumResults();
    for (unsigned input : llvm::seq(count))
      fillReducedPadding(input, in(count + input));
    ReduceOp local = clonePartial(op);
    if (reducedAxes.empty())
      return;
    if (getIdentity(op.getBody())) {
      reduction = getReduction(op.getBody());
      return;
    }

    // No collective has this body, so every device reduces all partial results.
    Exchange groups = b.mesh.getGroups(std::exchange(reducedAxes, {}),
                                       explain("partial results"));
    SmallVector<Value> partials;
    for (Value partial : local.getResults())
      partials.push_back(
          createCollective(b, CollectiveKind::AllGather, partial, groups));
    auto total = cast<ReduceOp>(b.clone(*local));
    total.getInputsMutable().assign(partials);
    total.setDimensions({0});
    for (auto [shard, result] : llvm::zip_equal(results, total.getResults()))
      shard.value = result;
  }

  void emit(ReduceWindowOp op) {
    auto inits = llvm::drop_begin(operands, op.getNumResults());
    exchangeHalos(llvm::map_to_vector(inits, std::mem_fn(&Shard::value)));
    clone(op).setPaddingAttr(
        getPadding(llvm::to_vector(llvm::seq(in(0).rank()))));
  }

  void emit(DotGeneralOp op) {
    for (unsigned side : {0, 1})
      fillReducedPadding(side,
                         Expr::full(b, getScalarType(in(0).element()), 0));
    clonePartial(op);
  }

  void emit(ExpertDotOp op) {
    int64_t stack = op.getStackRank(), summed = op.getSummedRank();
    for (unsigned side : {0, 1}) {
      Value zero = Expr::full(b, getScalarType(in(side).element()), 0);
      int64_t first = side == 0 ? in(0).rank() - summed : stack;
      for (int64_t dim : llvm::seq(first, first + summed))
        operands[side].value = b.fillPadding(operands[side], dim, zero);
    }
    bool isInRange = op.getInRange();
    for (auto [number, shard] :
         llvm::enumerate(llvm::drop_begin(operands, 2))) {
      int64_t dim = op.getBatchRank() + number;
      if (!isSharded(1, dim))
        continue;
      // The index must not name the padding of an uneven shard.
      Expr index(b, shard.value), own = b.locate(operands[1], dim, index);
      own = select(index < shapeOf(op.getExperts())[dim], own, -1);
      auto mark = index.get().getDefiningOp<MaskOp>();
      shard.value =
          mark ? mask(b, own, readExtents(mark.getExtents())) : own.get();
      isInRange = false;
    }
    ExpertDotOp local = clone(op);
    local.setInRange(isInRange);
    if (!reducedAxes.empty() && isNarrowFloat(local))
      local.getResult().setType(getType().clone(b.getF32Type()));
  }

  void emit(ConvolutionOp op) {
    Value zero = Expr::full(b, getScalarType(in(0).element()), 0);
    for (unsigned side : {0, 1})
      fillReducedPadding(side, zero);
    exchangeHalos(zero);
    ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
    ConvolutionOp local = clonePartial(op);
    local.setPaddingAttr(getPadding(dims.getInputSpatialDimensions()));
    if (int64_t groups = op.getFeatureGroupCount(); groups > 1)
      local.setFeatureGroupCount(b.mesh.getShardSize(
          groups, operands[0].sharding[dims.getInputFeatureDimension()]));
  }

  void emit(CollectiveOp op) {
    if (op.getGroupSize() == 1) {
      results[0].value = in(0).reshape(getType().getShape());
      return;
    }
    Exchange exchange{Shape(op.getDevices()),
                      static_cast<int64_t>(op.getGroupSize()),
                      (op.getReason() + " in a manual region").str()};
    results[0].value =
        createCollective(b, op.getKind(), in(0), exchange, op.getReduction());
  }

  /// Inside a manual region, shards are on the devices that the user named.
  void emitBoundary() {
    auto named = op->getAttrOfType<TilingAttr>("tiling");
    TilingAttr onMesh = b.mesh.getTiling(b.mesh.getSharding(named));
    bool enters = isa<EnterOp>(op);
    results[0].value =
        b.permute(in(0), enters ? onMesh : named, enters ? named : onMesh,
                  "order of devices in a manual region");
  }

  ShardBuilder &b;
  Operation *op;
  const Rule &rule;
  const Assignment &assignment;
  SmallVector<Shard> operands, results;
  /// Along these axes, the results are still to be combined by `reduction`.
  Axes reducedAxes;
  Reduction reduction = Reduction::Add;
};

} // namespace

SmallVector<Shard> emitLocalOp(ShardBuilder &b, Operation *op, const Rule &rule,
                               const Assignment &assignment,
                               SmallVector<Shard> operands,
                               const Sharding &wanted) {
  return Emitter(b, op, rule, assignment, std::move(operands)).run(wanted);
}

} // namespace weir::spmd
