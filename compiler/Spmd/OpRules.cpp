//===- OpRules.cpp - The sharding rule of each op -------------------------===//
// An op without a rule runs on replicated tensors. `LocalOps.cpp` has the other
// half: what an op becomes on one device once its factors are sharded.

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Spmd/Rule.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace weir::spmd {
using namespace stablehlo;

namespace {

/// Whether the type has a zero, to stand for the elements that a device lacks.
bool hasZero(Value value) {
  auto type = dyn_cast<FloatType>(elementTypeOf(value));
  return !type || APFloat::semanticsHasZero(type.getFloatSemantics());
}

class RuleBuilder {
public:
  RuleBuilder(ValueRange values, const Mesh &mesh) : rule{mesh, values} {
    for (Value value : values) {
      rule.tensors.emplace_back(rankOf(value));
      rule.cuts.emplace_back(rankOf(value));
    }
  }

  void describe(Operation *op) {
    if (isa<EnterOp, LeaveOp>(op))
      return describeBoundary(op);
    if (op->hasTrait<OpTrait::Elementwise>() ||
        isa<ConstrainOp, BarrierOp, FusionBarrierOp, IotaOp, MaskOp>(op))
      return tieAllExcept();
    if (llvm::any_of(rule.values,
                     [](Value v) { return !typeOf(v).getNumElements(); }))
      return;
    TypeSwitch<Operation *>(op)
        .Case<BroadcastInDimOp, TransposeOp, ReshapeOp, SliceOp, ReverseOp,
              PadOp, ConcatenateOp, DynamicSliceOp, DynamicUpdateSliceOp,
              GatherOp, ScatterOp, ReduceOp, ReduceWindowOp, DotGeneralOp,
              ConvolutionOp, CollectiveOp, ExpertDotOp, ShiftOp, RegroupOp>(
            [&](auto known) { describe(known); })
        .Case([&](ConstantOp constant) {
          if (isa<SplatElementsAttr>(constant.getValue()))
            tieAllExcept();
        })
        .Case([&](SortOp sort) { tieAllExcept(sort.getDimension()); })
        .Case([&](chlo::TopKOp) { tieAllExcept(rankOf(rule.values[0]) - 1); });
  }

  /// Adds one factor for `dim` of every tensor that is not a scalar.
  unsigned tieAll(int64_t dim) {
    SmallVector<TensorDim> dims;
    for (int64_t tensor : llvm::seq(std::ssize(rule.values)))
      if (rankOf(rule.values[tensor]) > 0)
        dims.push_back({tensor, dim});
    return tie(dims);
  }

  void tieAllExcept(ArrayRef<int64_t> dims = {}) {
    for (int64_t dim : llvm::seq(rankOf(rule.values.back())))
      if (!llvm::is_contained(dims, dim))
        tieAll(dim);
  }

  Rule rule;

private:
  /// A dimension of a tensor. A negative `tensor` counts from the last result.
  struct TensorDim {
    int64_t tensor, dim;
  };
  static constexpr int64_t kResult = -1;

  size_t indexOf(int64_t tensor) const {
    return tensor < 0 ? rule.values.size() + tensor : tensor;
  }
  int64_t sizeOf(TensorDim at) const {
    return shapeOf(rule.values[indexOf(at.tensor)])[at.dim];
  }
  void join(unsigned factor, TensorDim at) {
    rule.tensors[indexOf(at.tensor)][at.dim].push_back(factor);
  }

  unsigned add(Factor factor, ArrayRef<TensorDim> dims) {
    rule.factors.push_back(std::move(factor));
    for (TensorDim at : dims)
      join(rule.factors.size() - 1, at);
    return rule.factors.size() - 1;
  }

  /// Adds a factor that spans each of `dims`, and has the last one's size.
  unsigned tie(ArrayRef<TensorDim> dims, bool isReduced = false) {
    return add({sizeOf(dims.back()), isReduced}, dims);
  }

  /// Slides dimension `index` of `window` along `dim` of `input`. Fails if the
  /// window is so large that every device would need most of the input.
  bool addStencil(const Window &window, size_t index, unsigned input,
                  unsigned dim) {
    int64_t extent = (window.sizes[index] - 1) * window.dilations[index] + 1;
    if (extent > 1 && 2 * extent > sizeOf({input, dim}))
      return false;
    if (extent > 1 || window.strides[index] > 1 || window.low[index] != 0 ||
        window.high[index] != 0)
      rule.stencils.push_back(
          {input, dim, -window.low[index], window.strides[index], extent});
    return true;
  }

  void describe(BroadcastInDimOp op) {
    for (int64_t dim : llvm::seq(rankOf(op)))
      tie({{kResult, dim}});
    for (int64_t from = 0; int64_t to : op.getBroadcastDimensions())
      if (TensorDim source{0, from++}; sizeOf(source) == sizeOf({kResult, to}))
        join(to, source);
  }

  void describe(TransposeOp op) {
    for (int64_t to = 0; int64_t from : op.getPermutation())
      tie({{0, from}, {kResult, to++}});
  }

  /// Walks both shapes from the major end. Each common divisor is a factor.
  void describe(ReshapeOp op) {
    Shape from(shapeOf(op.getOperand())), to(shapeOf(op));
    int64_t i = 0, j = 0;
    while (true) {
      while (i < std::ssize(from) && from[i] == 1)
        ++i;
      while (j < std::ssize(to) && to[j] == 1)
        ++j;
      if (i == std::ssize(from))
        return;
      if (int64_t common = std::gcd(from[i], to[j]); common > 1) {
        bool isPart =
            common != sizeOf({0, i}) || common != sizeOf({kResult, j});
        add({.size = common, .mustDivide = isPart}, {{0, i}, {kResult, j}});
        from[i] /= common;
        to[j] /= common;
        continue;
      }
      // There is no common factor until both shapes end a dimension together.
      for (int64_t left = from[i++], right = to[j++]; left != right;) {
        if (left < right)
          left *= from[i++];
        else
          right *= to[j++];
      }
    }
  }

  /// Only the major dimension of the group can be sharded.
  void describe(RegroupOp op) {
    int64_t first = op.getDim();
    int64_t from = std::ssize(op.getFrom()), to = std::ssize(op.getTo());
    for (int64_t dim : llvm::seq(first))
      tieAll(dim);
    if (from > 0 && to > 0)
      add({.mustDivide = true}, {{0, first}, {kResult, first}});
    for (int64_t dim = first; dim + to < rankOf(op); ++dim)
      tie({{0, dim + from}, {kResult, dim + to}});
  }

  void describe(ShiftOp op) {
    tieAllExcept();
    rule.stencils.push_back({0, static_cast<unsigned>(op.getDim())});
  }

  void describe(SliceOp op) {
    tieAllExcept();
    for (unsigned dim : llvm::seq(rankOf(op)))
      if (sizeOf({0, dim}) != sizeOf({kResult, dim}))
        rule.stencils.push_back(
            {0, dim, op.getStartIndices()[dim], op.getStrides()[dim]});
  }

  void describe(ReverseOp op) {
    tieAllExcept();
    for (unsigned dim : op.getDimensions())
      rule.stencils.push_back({0, dim, sizeOf({0, dim}) - 1, -1});
  }

  void describe(PadOp op) {
    tieAllExcept();
    for (unsigned dim : llvm::seq(rankOf(op))) {
      int64_t low = op.getEdgePaddingLow()[dim];
      int64_t interior = op.getInteriorPadding()[dim];
      if (low != 0 || interior != 0 || op.getEdgePaddingHigh()[dim] != 0)
        rule.stencils.push_back({0, dim, -low, 1, 1, interior + 1});
    }
  }

  void describe(ConcatenateOp op) {
    tieAllExcept();
    unsigned dim = op.getDimension();
    for (int64_t start = 0; unsigned input : llvm::seq(op.getNumOperands())) {
      rule.stencils.push_back({input, dim, start});
      start -= sizeOf({input, dim});
    }
  }

  /// A sliced dimension counts as reduced: each device gives the elements that
  /// it has, and zeros for the others.
  void describe(DynamicSliceOp op) {
    for (int64_t dim : llvm::seq(rankOf(op))) {
      if (sizeOf({0, dim}) == sizeOf({kResult, dim}))
        tieAll(dim);
      else if (hasZero(op))
        tie({{0, dim}}, /*isReduced=*/true);
    }
  }

  void describe(DynamicUpdateSliceOp op) {
    for (int64_t dim : llvm::seq(rankOf(op))) {
      unsigned factor = tie({{0, dim}, {kResult, dim}});
      if (sizeOf({1, dim}) == sizeOf({0, dim}))
        join(factor, {1, dim});
    }
  }

  void describe(GatherOp op) {
    Indexing indexing(op);
    for (int64_t at = 0; auto [isWindow, dim] : indexing.getSources()) {
      TensorDim result{kResult, at++};
      if (!isWindow || sizeOf(result) == sizeOf({0, dim}))
        tie({{isWindow ? 0 : 1, dim}, result});
    }
    for (auto [own, other] :
         llvm::zip(indexing.operandBatchDims, indexing.indexBatchDims))
      join(rule.tensors[1][other].front(), {0, own});
    for (int64_t dim : indexing.startDims)
      if (op.getSliceSizes()[dim] == 1 && rule.tensors[0][dim].empty() &&
          hasZero(op))
        tie({{0, dim}}, /*isReduced=*/true);
  }

  void describe(ScatterOp op) {
    Indexing indexing(op);
    int64_t count = op.getNumResults();
    auto joinEach = [&](unsigned factor, int64_t first, int64_t dim) {
      for (int64_t tensor : llvm::seq(first, first + count))
        join(factor, {tensor, dim});
    };
    auto tieInputs = [&](int64_t dim) {
      unsigned factor = add({sizeOf({0, dim})}, {});
      joinEach(factor, 0, dim);
      joinEach(factor, -count, dim);
      return factor;
    };
    for (int64_t at = 0; auto [isWindow, dim] : indexing.getSources()) {
      int64_t size = sizeOf({count + 1, at++});
      const int64_t *batch = llvm::find(indexing.indexBatchDims, dim);
      std::optional<unsigned> factor;
      if (isWindow) {
        if (size == sizeOf({0, dim}))
          factor = tieInputs(dim);
      } else if (batch != indexing.indexBatchDims.end()) {
        factor = tieInputs(
            indexing.operandBatchDims[batch - indexing.indexBatchDims.begin()]);
        join(*factor, {count, dim});
      } else if (getIdentity(op.getUpdateComputation())) {
        factor = tie({{count, dim}}, /*isReduced=*/true);
      }
      if (factor)
        joinEach(*factor, count + 1, at - 1);
    }
    // Each device applies the updates that fall in its own shard.
    for (int64_t dim : indexing.startDims)
      if (indexing.windowShape[dim] == 1 && rule.tensors[0][dim].empty())
        tieInputs(dim);
  }

  void describe(ReduceOp op) {
    int64_t count = op.getNumResults(), kept = 0;
    for (int64_t dim : llvm::seq(rankOf(op.getOperand(0)))) {
      bool isReduced = llvm::is_contained(op.getDimensions(), dim);
      unsigned factor = add({sizeOf({0, dim}), isReduced}, {});
      for (int64_t tensor : llvm::seq(count)) {
        join(factor, {tensor, dim});
        if (!isReduced)
          join(factor, {tensor - count, kept});
      }
      kept += !isReduced;
    }
  }

  void describe(ReduceWindowOp op) {
    Window window = getWindow(op);
    for (unsigned dim : llvm::seq(rankOf(op.getOperand(0))))
      if (llvm::all_of(llvm::seq(op.getNumResults()), [&](unsigned input) {
            return addStencil(window, dim, input, dim);
          }))
        tieAll(dim);
  }

  void describe(DotGeneralOp op) {
    DotDimensionNumbersAttr dims = op.getDotDimensionNumbers();
    int64_t next = 0;
    for (auto [lhs, rhs] : llvm::zip(dims.getLhsBatchingDimensions(),
                                     dims.getRhsBatchingDimensions()))
      tie({{0, lhs}, {1, rhs}, {kResult, next++}});
    for (auto [lhs, rhs] : llvm::zip(dims.getLhsContractingDimensions(),
                                     dims.getRhsContractingDimensions()))
      tie({{0, lhs}, {1, rhs}}, /*isReduced=*/true);
    for (int64_t side : {0, 1})
      for (int64_t dim : llvm::seq(rankOf(op.getOperand(side))))
        if (rule.tensors[side][dim].empty())
          tie({{side, dim}, {kResult, next++}});
  }

  /// Experts count as reduced: each device gives zeros for those that it lacks.
  void describe(ExpertDotOp op) {
    int64_t batch = op.getBatchRank(), next = batch;
    int64_t rows = rankOf(op.getRows()) - op.getSummedRank();
    for (int64_t dim : llvm::seq(rows)) {
      unsigned factor = tie({{0, dim}, {kResult, dim}});
      for (int64_t tensor : llvm::seq<int64_t>(1, op.getNumOperands()))
        if (dim < (tensor == 1 ? batch : rankOf(op.getOperand(tensor))))
          join(factor, {tensor, dim});
    }
    while (next < op.getStackRank())
      tie({{1, next++}}, /*isReduced=*/true);
    for (int64_t dim : llvm::seq(rows, rankOf(op.getRows())))
      tie({{0, dim}, {1, next++}}, /*isReduced=*/true);
    for (int64_t dim : llvm::seq(rows, rankOf(op)))
      tie({{1, next++}, {kResult, dim}});
  }

  void describe(ConvolutionOp op) {
    ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
    tie({{0, dims.getInputBatchDimension()},
         {kResult, dims.getOutputBatchDimension()}});
    TensorDim input{0, dims.getInputFeatureDimension()};
    TensorDim filters{1, dims.getKernelOutputFeatureDimension()};
    TensorDim output{kResult, dims.getOutputFeatureDimension()};
    if (int64_t groups = op.getFeatureGroupCount(); groups > 1) {
      add({.size = groups, .mustDivide = true}, {input, filters, output});
    } else {
      tie({filters, output});
      tie({input, {1, dims.getKernelInputFeatureDimension()}},
          /*isReduced=*/true);
    }
    Window window = getWindow(op);
    for (auto [index, from, taps, to] :
         llvm::enumerate(dims.getInputSpatialDimensions(),
                         dims.getKernelSpatialDimensions(),
                         dims.getOutputSpatialDimensions())) {
      if (addStencil(window, index, 0, from)) {
        tie({{0, from}, {kResult, to}});
        continue;
      }
      // In a filter's gradient the window is large, so the window is sharded.
      add({window.sizes[index], /*isReduced=*/true, /*mustDivide=*/true},
          {{0, from}, {1, taps}});
      rule.stencils.push_back(
          {0, static_cast<unsigned>(from), -window.low[index],
           window.dilations[index],
           (sizeOf({kResult, to}) - 1) * window.strides[index] + 1});
    }
  }

  void describe(CollectiveOp op) {
    using enum CollectiveKind;
    CollectiveKind kind = op.getKind();
    int64_t from = kind == ReduceScatter || kind == AllToAll;
    int64_t to = kind == AllGather || kind == AllToAll;
    while (to < rankOf(op))
      tie({{0, from++}, {kResult, to++}});
  }

  void describeBoundary(Operation *op) {
    const Mesh &mesh = rule.mesh;
    int64_t whole = isa<LeaveOp>(op), part = 1 - whole;
    Sharding sharding =
        mesh.getSharding(op->getAttrOfType<TilingAttr>("tiling"));
    rule.reservedAxes =
        mesh.getSharding(op->getAttrOfType<TilingAttr>("manual"))[0];
    for (int64_t dim = 0; const Axes &axes : sharding) {
      if (!axes.empty())
        add({mesh.countShards(axes), false, true, axes}, {{whole, dim}});
      add({.size = sizeOf({part, dim}), .mustDivide = !axes.empty()},
          {{whole, dim}, {part, dim}});
      ++dim;
    }
  }
};

} // namespace

Rule Rule::elementwise(ValueRange values, const Mesh &mesh) {
  RuleBuilder builder(values, mesh);
  builder.tieAllExcept();
  return std::move(builder.rule);
}

Rule Rule::ofControlFlow(OpResult result, const Mesh &mesh) {
  SmallVector<Value> values = {result};
  if (isLoop(result.getOwner()))
    values.push_back(result.getOwner()->getOperand(result.getResultNumber()));
  values.append(getYieldedValues(result));
  return elementwise(values, mesh);
}

Rule Rule::of(Operation *op, const Mesh &mesh) {
  SmallVector<Value> values(op->getOperands());
  llvm::append_range(values, op->getResults());
  RuleBuilder builder(values, mesh);
  builder.describe(op);
  return std::move(builder.rule);
}

} // namespace weir::spmd
