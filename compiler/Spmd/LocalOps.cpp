//===- LocalOps.cpp - What an op becomes once its factors are cut ---------===//
// Most ops only get smaller types. Those here also name positions, or must keep
// padding out of a sum.

#include "compiler/Spmd/LocalOps.h"

#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Stablehlo/Reducers.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace weir::spmd {
using namespace stablehlo;

std::optional<Halo> findHalo(Operation *op, const Rule &rule,
                             const Assignment &assignment, const Reach &reach,
                             const Mesh &mesh) {
  unsigned factor = rule.getFactor(reach);
  return Halo::find(reach, shapeOf(op->getOperand(reach.operand))[reach.dim],
                    rule.factors[factor].size,
                    mesh.countTiles(assignment[factor]));
}

namespace {

class Emitter {
public:
  Emitter(TileBuilder &b, Operation *op, const Rule &rule,
          const Assignment &assignment, SmallVector<Tile> operands)
      : b(b), op(op), rule(rule), assignment(assignment),
        operands(std::move(operands)),
        reducedAxes(rule.getReducedAxes(assignment)) {
    for (Value result : op->getResults())
      results.push_back(
          {nullptr, typeOf(result),
           rule.project(assignment, op->getNumOperands() + results.size())});
  }

  SmallVector<Tile> run(const Sharding &wanted) &&;

private:
  Expr in(unsigned operand) const { return {b, operands[operand].value}; }
  RankedTensorType getType(unsigned result = 0) const {
    return b.mesh.getTileType(results[result].whole, results[result].sharding);
  }
  bool isCut(unsigned operand, int64_t dim) const {
    return !operands[operand].sharding[dim].empty();
  }
  bool isReduced(unsigned operand, int64_t dim) const {
    return isCut(operand, dim) &&
           rule.factors[rule.tensors[operand][dim].front()].isReduced;
  }
  std::string explain(StringRef what) const {
    return (what + " of " + op->getName().stripDialect()).str();
  }

  Operation *cloneOp();
  template <typename Op>
  Op clone(Op) {
    return cast<Op>(cloneOp());
  }
  /// For an op that accumulates. If it gives each device only a partial result,
  /// narrow floats stay f32 until all parts are combined, as on one device.
  template <typename Op>
  Op clonePartial(Op op) {
    Op local = clone(op);
    if (!reducedAxes.empty())
      widenAccumulators(local);
    return local;
  }
  void exchangeHalos(function_ref<Value(unsigned)> getFiller = nullptr);
  void fillReducedPadding(unsigned operand, Value filler);
  void keepOnFirstDevice(unsigned operand, Expr identity);
  Expr getZero(Type type);
  DenseIntElementsAttr getPadding(ArrayRef<int64_t> dims);
  Expr toPositions(Expr indices);
  std::optional<Expr> shiftIndices(unsigned operand, bool clamps);

  void emit(ConstantOp op);
  void emit(IotaOp op);
  void emit(SliceOp op);
  void emit(PadOp op);
  void emit(ConcatenateOp op);
  void emit(DynamicSliceOp op);
  void emit(DynamicUpdateSliceOp op);
  void emit(GatherOp op);
  void emit(ScatterOp op);
  void emit(ReduceOp op);
  void emit(ReduceWindowOp op);
  void emit(DotGeneralOp op);
  void emit(ConvolutionOp op);
  void emit(CollectiveOp op);
  void emitBoundary();

  TileBuilder &b;
  Operation *op;
  const Rule &rule;
  const Assignment &assignment;
  SmallVector<Tile> operands, results;
  /// Along these axes, the results are still to be combined by `reduction`.
  Axes reducedAxes;
  Reduction reduction = Reduction::Add;
};

Operation *Emitter::cloneOp() {
  Operation *copy = b.clone(*op);
  for (auto [use, tile] : llvm::zip_equal(copy->getOpOperands(), operands))
    use.set(tile.value);
  for (OpResult result : copy->getResults()) {
    result.setType(getType(result.getResultNumber()));
    results[result.getResultNumber()].value = result;
  }
  return copy;
}

void Emitter::exchangeHalos(function_ref<Value(unsigned)> getFiller) {
  for (const Reach &reach : rule.reaches)
    if (isCut(reach.operand, reach.dim))
      if (auto halo = findHalo(op, rule, assignment, reach, b.mesh))
        operands[reach.operand].value = b.exchangeHalo(
            operands[reach.operand], reach, *halo,
            getFiller ? getFiller(reach.operand) : nullptr, explain("halo"));
}

void Emitter::fillReducedPadding(unsigned operand, Value filler) {
  Tile &tile = operands[operand];
  for (int64_t dim : llvm::seq(tile.whole.getRank()))
    if (isReduced(operand, dim))
      tile.value = b.fillPadding(tile, dim, filler);
}

/// What a scatter starts from must count once, not once for each device.
void Emitter::keepOnFirstDevice(unsigned operand, Expr identity) {
  Value source = operands[operand].value;
  while (auto broadcast = source.getDefiningOp<BroadcastInDimOp>())
    source = broadcast.getOperand();
  bool isZero =
      matchPattern(source, m_AnyZeroFloat()) || matchPattern(source, m_Zero());
  if (reduction != Reduction::Multiply &&
      (isZero || (reduction != Reduction::Add && reduction != Reduction::Xor)))
    return;
  Expr x = in(operand);
  Expr index =
      b.lookUp(reducedAxes, b.getI32Type(), [](int64_t i) { return i; });
  operands[operand].value = select((index == 0).broadcast(x.shape()), x,
                                   identity.broadcast(x.shape()));
}

/// Adding this changes nothing, not even the sign of a zero.
Expr Emitter::getZero(Type type) {
  return Expr::full(b, getScalarType(type), type.isFloat() ? -0.0 : 0.0);
}

/// The window's padding, but none along the input's `dims` that have a halo.
DenseIntElementsAttr Emitter::getPadding(ArrayRef<int64_t> dims) {
  Window window = getWindow(op);
  Shape padding;
  for (auto [dim, low, high] : llvm::zip_equal(dims, window.low, window.high))
    padding.append({isCut(0, dim) ? 0 : low, isCut(0, dim) ? 0 : high});
  return DenseIntElementsAttr::get(
      RankedTensorType::get({std::ssize(dims), 2}, b.getI64Type()), padding);
}

/// Converts indices into operand 0. Those out of range stay so, but only just.
Expr Emitter::toPositions(Expr indices) {
  int64_t limit = std::ranges::max(operands[0].whole.getShape());
  Type type = b.getPositionType(limit);
  if (indices.element().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    indices = indices.convert(type);
  if (!indices.element().isUnsignedInteger())
    indices = max(indices, -1);
  return min(indices, static_cast<double>(limit)).convert(type);
}

/// Makes the indices of a gather or a scatter count from the start of the tile.
/// Gives whether each index vector, once clamped, falls inside the tile.
std::optional<Expr> Emitter::shiftIndices(unsigned operand, bool clamps) {
  Indexing indexing(op);
  auto isShifted = [&](int64_t dim) {
    return isCut(0, dim) &&
           llvm::none_of(
               llvm::enumerate(indexing.getSources()), [&](auto source) {
                 return source.value().isWindow && source.value().dim == dim &&
                        shapeOf(indexing.packed)[source.index()] ==
                            operands[0].whole.getDimSize(dim);
               });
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
    Expr &part =
        parts.emplace_back(indices.slice(indexing.indexVectorDim, at, at + 1));
    if (!isShifted(dim))
      continue;
    auto last = static_cast<double>(operands[0].whole.getDimSize(dim) - 1);
    if (clamps)
      part = min(max(part, 0), last);
    part =
        part -
        b.getOffset(operands[0], dim, part.element()).broadcast(part.shape());
    Expr here = (part >= 0) & (part < static_cast<double>(in(0).shape()[dim]));
    inside = inside ? *inside & here : here;
  }
  operands[operand].value = parts.size() == 1
                                ? parts[0]
                                : concatenate(parts, indexing.indexVectorDim);
  return inside->reshape(dropDims(inside->shape(), indexing.indexVectorDim));
}

void Emitter::emit(ConstantOp op) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  results[0].value = ConstantOp::create(b, splat ? splat.resizeSplat(getType())
                                                 : op.getValue());
}

void Emitter::emit(IotaOp op) {
  int64_t dim = op.getIotaDimension();
  const Axes &axes = results[0].sharding[dim];
  if (axes.empty())
    clone(op);
  else
    results[0].value =
        b.getPositions(getType(), dim, axes).convert(elementTypeOf(op));
}

void Emitter::emit(SliceOp op) {
  exchangeHalos();
  Shape starts(op.getStartIndices()), limits(op.getLimitIndices());
  for (int64_t dim : llvm::seq(rankOf(op)))
    if (isCut(0, dim))
      std::tie(starts[dim], limits[dim]) = std::pair(0, in(0).shape()[dim]);
  results[0].value = SliceOp::create(b, in(0), starts, limits, op.getStrides());
}

void Emitter::emit(PadOp op) {
  exchangeHalos([&](unsigned) { return operands[1].value; });
  Shape low(op.getEdgePaddingLow()), high(op.getEdgePaddingHigh()),
      interior(op.getInteriorPadding());
  for (int64_t dim : llvm::seq(rankOf(op)))
    if (isCut(0, dim))
      low[dim] = high[dim] = interior[dim] = 0;
  results[0].value = PadOp::create(b, in(0), in(1), low, high, interior);
}

void Emitter::emit(ConcatenateOp op) {
  int64_t dim = op.getDimension();
  if (!isCut(0, dim)) {
    clone(op);
    return;
  }
  exchangeHalos();
  Expr positions = b.getPositions(getType(), dim, results[0].sharding[dim]);
  Expr result = in(0);
  for (const Reach &reach : llvm::drop_begin(rule.reaches))
    result = select(positions >= static_cast<double>(-reach.start),
                    in(reach.operand), result);
  results[0].value = result;
}

void Emitter::emit(DynamicSliceOp op) {
  Expr x = in(0);
  Shape sizes(getType().getShape());
  SmallVector<Value> starts;
  for (int64_t dim : llvm::seq(x.rank())) {
    Expr start = reducedAxes.empty() ? in(1 + dim) : toPositions(in(1 + dim));
    if (isReduced(0, dim)) {
      // The slice is taken from the tile with zeros all around it.
      int64_t size = sizes[dim];
      auto last = static_cast<double>(operands[0].whole.getDimSize(dim) - size);
      start = min(max(start, 0), last) + static_cast<double>(size) -
              b.getOffset(operands[0], dim, start.element());
      x = b.padAlong(x, dim, size, size, 0, getZero(x.element()));
    }
    starts.push_back(start);
  }
  results[0].value = DynamicSliceOp::create(b, x, starts, sizes);
}

/// Each device rewrites a window of its tile, with old elements where the
/// update does not reach.
void Emitter::emit(DynamicUpdateSliceOp op) {
  auto isShifted = [&](int64_t dim) { return isCut(0, dim) && !isCut(1, dim); };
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
      int64_t size = update.shape()[dim], room = x.shape()[dim];
      int64_t length = std::min(size, room);
      auto last = static_cast<double>(operands[0].whole.getDimSize(dim) - size);
      Expr wanted = min(max(start, 0), last) -
                    b.getOffset(operands[0], dim, start.element());
      start = min(max(wanted, 0), static_cast<double>(room - length));
      Expr skip = start - wanted;
      update =
          b.sliceAlong(b.padAlong(update, dim, length - 1, length - 1), dim,
                       skip + static_cast<double>(length - 1), length);
      Expr at = Expr::iota(b, skip.type().clone({length}), 0) +
                skip.broadcast(length);
      masks.emplace_back(dim, (at >= 0) & (at < static_cast<double>(size)));
    }
    starts.push_back(start);
  }
  Expr old = x.make<DynamicSliceOp>(x.get(), starts, update.shape());
  for (auto [dim, mask] : masks)
    update = select(mask.broadcast(update.shape(), dim), update, old);
  results[0].value =
      DynamicUpdateSliceOp::create(b, x.type(), x, update, starts);
}

void Emitter::emit(GatherOp op) {
  std::optional<Expr> inside = shiftIndices(1, /*clamps=*/true);
  Shape sizes(op.getSliceSizes()), batchDims;
  for (auto [size, room] : llvm::zip_equal(sizes, in(0).shape()))
    size = std::min(size, room);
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

void Emitter::emit(ScatterOp op) {
  if (!reducedAxes.empty()) {
    Region &body = op.getUpdateComputation();
    reduction = getReduction(body);
    Expr identity = b.getScalar(getIdentity(body), in(0).element());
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

void Emitter::emit(ReduceOp op) {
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
  for (auto [tile, result] : llvm::zip_equal(results, total.getResults()))
    tile.value = result;
}

void Emitter::emit(ReduceWindowOp op) {
  exchangeHalos([&](unsigned input) {
    return operands[op.getNumResults() + input].value;
  });
  clone(op).setPaddingAttr(
      getPadding(llvm::to_vector(llvm::seq(in(0).rank()))));
}

void Emitter::emit(DotGeneralOp op) {
  for (unsigned side : {0, 1})
    fillReducedPadding(side, Expr::full(b, getScalarType(in(0).element()), 0));
  clonePartial(op);
}

void Emitter::emit(ConvolutionOp op) {
  Value zero = Expr::full(b, getScalarType(in(0).element()), 0);
  for (unsigned side : {0, 1})
    fillReducedPadding(side, zero);
  exchangeHalos([&](unsigned) { return zero; });
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  ConvolutionOp local = clonePartial(op);
  local.setPaddingAttr(getPadding(dims.getInputSpatialDimensions()));
  if (int64_t groups = op.getFeatureGroupCount(); groups > 1)
    local.setFeatureGroupCount(b.mesh.getTileSize(
        groups, operands[0].sharding[dims.getInputFeatureDimension()]));
}

void Emitter::emit(CollectiveOp op) {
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

void Emitter::emitBoundary() {
  auto named = op->getAttrOfType<TilingAttr>("tiling");
  TilingAttr own = b.mesh.getTiling(b.mesh.getSharding(named));
  bool enters = isa<EnterOp>(op);
  results[0].value =
      b.permute(in(0), enters ? own : named, enters ? named : own,
                "order of devices in a manual region");
}

SmallVector<Tile> Emitter::run(const Sharding &wanted) && {
  TypeSwitch<Operation *>(op)
      .Case<ConstantOp, IotaOp, SliceOp, PadOp, ConcatenateOp, DynamicSliceOp,
            DynamicUpdateSliceOp, GatherOp, ScatterOp, ReduceOp, ReduceWindowOp,
            DotGeneralOp, ConvolutionOp, CollectiveOp>(
          [&](auto known) { emit(known); })
      .Case<EnterOp, LeaveOp>([&](auto) { emitBoundary(); })
      .Default([&](Operation *) {
        exchangeHalos();
        cloneOp();
      });
  if (!reducedAxes.empty())
    results[0] = b.reduce(results[0], reducedAxes, reduction, wanted,
                          explain("partial results"));
  for (Tile &tile : results)
    tile.value = Expr(b, tile.value).convert(tile.whole.getElementType());
  return std::move(results);
}

} // namespace

SmallVector<Tile> emitLocalOp(TileBuilder &b, Operation *op, const Rule &rule,
                              const Assignment &assignment,
                              SmallVector<Tile> operands,
                              const Sharding &wanted) {
  return Emitter(b, op, rule, assignment, std::move(operands)).run(wanted);
}

} // namespace weir::spmd
