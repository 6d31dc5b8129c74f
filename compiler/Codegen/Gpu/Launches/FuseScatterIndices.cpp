//===- FuseScatterIndices.cpp - Scatters compute their own indices --------===//
// Fusion stores the indices of a scatter, since each is read once for each
// column. On a GPU, a few integer ops in each thread cost less than a launch.
//
// This pass also marks indices as unique if each batch dimension counts up in
// one of their components, as in `cache.at[arange(batch), positions].set(new)`.
// Expects: no configurations yet.

#include "compiler/Codegen/Common/Access.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Launches/Inlining.h"

namespace weir::codegen::gpu {
namespace {

using namespace stablehlo;
using fusion::DispatchOp;

/// The most ops that are followed for one index, or fused.
constexpr int64_t kMaxOps = 64;

/// Finds integers that depend only on their position, and are not negative.
class IndexTracer {
public:
  std::optional<Index> trace(Value value, const Point &point) {
    auto type = dyn_cast<IntegerType>(elementTypeOf(value));
    std::optional<Index> found;
    if (type && --budget >= 0)
      found = evaluate(value, point);
    // A number that may wrap around is not known.
    return found && found->getMin() >= 0 &&
                   found->getMax() <=
                       llvm::maxIntN(std::clamp(type.getWidth(), 2U, 32U))
               ? found
               : std::nullopt;
  }

private:
  std::optional<Index> evaluate(Value value, Point point);
  std::optional<Index> evaluateArithmetic(Operation *op, const Point &point);

  int64_t budget = kMaxOps;
};

std::optional<Index> IndexTracer::evaluate(Value value, Point point) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto dispatch = dyn_cast<DispatchOp>(argument.getOwner()->getParentOp());
    return dispatch ? trace(dispatch.getOperand(argument.getArgNumber()), point)
                    : std::nullopt;
  }
  Operation *op = value.getDefiningOp();
  if (auto dispatch = dyn_cast<DispatchOp>(op))
    return trace(dispatch.getBody().front().back().getOperand(
                     cast<OpResult>(value).getResultNumber()),
                 point);
  if (auto load = dyn_cast<fusion::LoadOp>(op))
    return trace(SymbolTable::lookupNearestSymbolFrom<fusion::GlobalOp>(
                     op, load.getGlobalAttr())
                     .getValue(),
                 point);
  if (auto splat = dyn_cast_or_null<IntegerAttr>(getSplatElement(value)))
    return static_cast<int64_t>(splat.getValue().getLimitedValue(UINT32_MAX));
  if (auto iota = dyn_cast<IotaOp>(op))
    return point[iota.getIotaDimension()];
  if (isView(op))
    return trace(op->getOperand(0), getOperandPoint(op, point));
  if (auto concatenate = dyn_cast<ConcatenateOp>(op))
    for (Value input : concatenate.getInputs()) {
      Index &index = point[concatenate.getDimension()];
      int64_t size = shapeOf(input)[concatenate.getDimension()];
      if (index.getMin() >= 0 && index.getMax() < size)
        return trace(input, point);
      index = index - size;
    }
  return evaluateArithmetic(op, point);
}

/// Enough for `where(i < 0, i + size, i)`, which exporters put around indices.
std::optional<Index> IndexTracer::evaluateArithmetic(Operation *op,
                                                     const Point &point) {
  auto compare = dyn_cast<CompareOp>(op);
  bool isLess =
      compare && compare.getComparisonDirection() == ComparisonDirection::LT;
  if (!isLess && !isa<ConvertOp, SelectOp, AddOp>(op))
    return std::nullopt;
  std::optional<Index> x = trace(op->getOperand(0), point);
  if (!x || isa<ConvertOp>(op))
    return x;
  if (isa<SelectOp>(op))
    return x->isConstant() ? trace(op->getOperand(*x == 1 ? 1 : 2), point)
                           : std::nullopt;
  std::optional<Index> y = trace(op->getOperand(1), point);
  if (y && !isLess)
    return *x + *y;
  if (y && (*x - *y).getMin() >= 0)
    return 0;
  return std::nullopt;
}

bool hasUniqueIndices(ScatterOp op) {
  Indexing indexing(op);
  IndexPool pool;
  Point packed = pool.getPoint(shapeOf(indexing.packed));
  // Two rows differ in these, and then their windows do not overlap.
  SmallVector<Index> counters;
  for (auto [component, dim] : llvm::enumerate(indexing.startDims))
    if (std::optional<Index> start = IndexTracer().trace(
            indexing.indices, getIndexPoint(indexing, packed, component));
        start && indexing.windowShape[dim] == 1)
      counters.push_back(*start - start->getConstant());
  for (auto [source, index] : llvm::zip_equal(indexing.getSources(), packed))
    if (!source.isWindow && !index.isConstant() &&
        !llvm::is_contained(indexing.indexBatchDims, source.dim) &&
        !llvm::is_contained(counters, index))
      return false;
  return true;
}

bool isCheap(DispatchOp dispatch) {
  Block &body = dispatch.getBody().front();
  return dispatch.getKind() == fusion::Kind::Loop &&
         llvm::hasNItemsOrLess(body, kMaxOps) &&
         llvm::none_of(body, [](Operation &op) {
           return isTranscendental(&op) || isa<TransposeOp>(op);
         });
}

void fuseIndices(DispatchOp dispatch, ScatterOp op) {
  auto indices =
      dyn_cast<BlockArgument>(traceViews(op.getScatterIndices()).first);
  auto producer = indices ? dispatch.getOperand(indices.getArgNumber())
                                .getDefiningOp<DispatchOp>()
                          : nullptr;
  if (!producer || !producer->hasOneUse() || !isCheap(producer) ||
      llvm::is_contained(dispatch.getTied(), indices.getArgNumber()) ||
      !canInline(producer, dispatch))
    return;
  inlineProducer(producer, dispatch);
  eraseUnused(dispatch);
  producer.erase();
}

} // namespace

LogicalResult fuseScatterIndices(Target &target) {
  SmallVector<ScatterOp> scatters;
  target.program->walk([&](ScatterOp op) { scatters.push_back(op); });
  for (ScatterOp op : scatters) {
    if (hasUniqueIndices(op))
      op.setUniqueIndices(true);
    fuseIndices(cast<DispatchOp>(op->getParentOp()), op);
  }
  return success();
}

} // namespace weir::codegen::gpu
