//===- OpRules.cpp - The rule of each op ----------------------------------===//
// An op without one is run on whole tensors. `LocalOps.cpp` has the other half:
// what an op becomes once its factors are cut.

#include "compiler/Dialects/Chlo/ChloOps.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Spmd/Rule.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace weir::spmd {
using namespace stablehlo;

namespace {

/// Whether a device can give zeros for the elements that it lacks.
bool hasZero(Value value) {
  auto type = dyn_cast<FloatType>(elementTypeOf(value));
  return !type || APFloat::semanticsHasZero(type.getFloatSemantics());
}

class RuleBuilder {
public:
  explicit RuleBuilder(SmallVector<Value> all) : values(std::move(all)) {
    for (Value value : values)
      rule.tensors.emplace_back(rankOf(value));
  }

  void describe(Operation *op, const Mesh &mesh);
  /// One factor for `dim` of every tensor that has dimensions.
  unsigned tieAll(int64_t dim);
  void tieAllBut(ArrayRef<int64_t> dims = {});

  Rule rule;

private:
  /// A dimension of a tensor. Tensors may be counted from the end.
  struct Place {
    int64_t tensor, dim;
  };
  static constexpr int64_t kResult = -1;

  size_t indexOf(int64_t tensor) const {
    return tensor < 0 ? values.size() + tensor : tensor;
  }
  int64_t sizeOf(Place place) const {
    return shapeOf(values[indexOf(place.tensor)])[place.dim];
  }
  void join(unsigned factor, Place place) {
    rule.tensors[indexOf(place.tensor)][place.dim].push_back(factor);
  }
  unsigned add(Factor factor, ArrayRef<Place> places);
  /// A factor that is the whole of each of `places`, with the last one's size.
  unsigned tie(ArrayRef<Place> places, bool isReduced = false) {
    return add({sizeOf(places.back()), isReduced}, places);
  }
  bool addReach(const Window &window, size_t index, Place input);

  void describe(BroadcastInDimOp op);
  void describe(TransposeOp op);
  void describe(ReshapeOp op);
  void describe(SliceOp op);
  void describe(ReverseOp op);
  void describe(PadOp op);
  void describe(ConcatenateOp op);
  void describe(DynamicSliceOp op);
  void describe(GatherOp op);
  void describe(ScatterOp op);
  void describe(ReduceOp op);
  void describe(ReduceWindowOp op);
  void describe(DotGeneralOp op);
  void describe(ConvolutionOp op);
  void describe(DynamicUpdateSliceOp op);
  void describe(CollectiveOp op);
  void describeBoundary(Operation *op, const Mesh &mesh);

  SmallVector<Value> values;
};

unsigned RuleBuilder::add(Factor factor, ArrayRef<Place> places) {
  rule.factors.push_back(std::move(factor));
  for (Place place : places)
    join(rule.factors.size() - 1, place);
  return rule.factors.size() - 1;
}

unsigned RuleBuilder::tieAll(int64_t dim) {
  SmallVector<Place> places;
  for (int64_t tensor : llvm::seq(std::ssize(values)))
    if (rankOf(values[tensor]) > 0)
      places.push_back({tensor, dim});
  return tie(places);
}

void RuleBuilder::tieAllBut(ArrayRef<int64_t> dims) {
  for (int64_t dim : llvm::seq(rankOf(values.back())))
    if (!llvm::is_contained(dims, dim))
      tieAll(dim);
}

void RuleBuilder::describe(BroadcastInDimOp op) {
  for (int64_t dim : llvm::seq(rankOf(op)))
    tie({{kResult, dim}});
  for (int64_t from = 0; int64_t to : op.getBroadcastDimensions())
    if (Place source{0, from++}; sizeOf(source) == sizeOf({kResult, to}))
      join(to, source);
}

void RuleBuilder::describe(TransposeOp op) {
  for (int64_t to = 0; int64_t from : op.getPermutation())
    tie({{0, from}, {kResult, to++}});
}

/// Walks both shapes from the major end, and takes what they have in common.
void RuleBuilder::describe(ReshapeOp op) {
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
      bool isPart = common != sizeOf({0, i}) || common != sizeOf({kResult, j});
      add({.size = common, .mustDivide = isPart}, {{0, i}, {kResult, j}});
      from[i] /= common;
      to[j] /= common;
      continue;
    }
    // Nothing corresponds until both shapes end a dimension at the same place.
    for (int64_t left = from[i++], right = to[j++]; left != right;) {
      if (left < right)
        left *= from[i++];
      else
        right *= to[j++];
    }
  }
}

void RuleBuilder::describe(SliceOp op) {
  tieAllBut();
  for (unsigned dim : llvm::seq(rankOf(op)))
    if (sizeOf({0, dim}) != sizeOf({kResult, dim}))
      rule.reaches.push_back(
          {0, dim, op.getStartIndices()[dim], op.getStrides()[dim]});
}

void RuleBuilder::describe(ReverseOp op) {
  tieAllBut();
  for (unsigned dim : op.getDimensions())
    rule.reaches.push_back({0, dim, sizeOf({0, dim}) - 1, -1});
}

void RuleBuilder::describe(PadOp op) {
  tieAllBut();
  for (unsigned dim : llvm::seq(rankOf(op))) {
    int64_t low = op.getEdgePaddingLow()[dim];
    int64_t interior = op.getInteriorPadding()[dim];
    if (low != 0 || interior != 0 || op.getEdgePaddingHigh()[dim] != 0)
      rule.reaches.push_back({0, dim, -low, 1, 1, interior + 1});
  }
}

void RuleBuilder::describe(ConcatenateOp op) {
  tieAllBut();
  unsigned dim = op.getDimension();
  for (int64_t start = 0; unsigned input : llvm::seq(op.getNumOperands())) {
    rule.reaches.push_back({input, dim, start});
    start -= sizeOf({input, dim});
  }
}

/// Along a dimension that is sliced, each device gives the part that it has.
void RuleBuilder::describe(DynamicSliceOp op) {
  for (int64_t dim : llvm::seq(rankOf(op))) {
    if (sizeOf({0, dim}) == sizeOf({kResult, dim}))
      tieAll(dim);
    else if (hasZero(op))
      tie({{0, dim}}, /*isReduced=*/true);
  }
}

void RuleBuilder::describe(DynamicUpdateSliceOp op) {
  for (int64_t dim : llvm::seq(rankOf(op))) {
    unsigned factor = tie({{0, dim}, {kResult, dim}});
    if (sizeOf({1, dim}) == sizeOf({0, dim}))
      join(factor, {1, dim});
  }
}

void RuleBuilder::describe(GatherOp op) {
  Indexing indexing(op);
  for (int64_t at = 0; auto [isWindow, dim] : indexing.getSources()) {
    Place result{kResult, at++};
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

void RuleBuilder::describe(ScatterOp op) {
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
  Shape windows(rankOf(op.getResult(0)), 1);
  for (int64_t at = 0; auto [isWindow, dim] : indexing.getSources()) {
    int64_t size = sizeOf({count + 1, at++});
    const int64_t *batch = llvm::find(indexing.indexBatchDims, dim);
    std::optional<unsigned> factor;
    if (isWindow) {
      windows[dim] = size;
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
  // Each device applies the updates that fall in its own tile.
  for (int64_t dim : indexing.startDims)
    if (windows[dim] == 1 && rule.tensors[0][dim].empty())
      tieInputs(dim);
}

void RuleBuilder::describe(ReduceOp op) {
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

/// False if the window spans so much of the input that all need most of it.
bool RuleBuilder::addReach(const Window &window, size_t index, Place input) {
  int64_t extent = (window.sizes[index] - 1) * window.dilations[index] + 1;
  if (extent > 1 && 2 * extent > sizeOf(input))
    return false;
  if (extent > 1 || window.strides[index] > 1 || window.low[index] != 0 ||
      window.high[index] != 0)
    rule.reaches.push_back({static_cast<unsigned>(input.tensor),
                            static_cast<unsigned>(input.dim),
                            -window.low[index], window.strides[index], extent});
  return true;
}

void RuleBuilder::describe(ReduceWindowOp op) {
  Window window = getWindow(op);
  for (int64_t dim : llvm::seq(rankOf(op.getOperand(0))))
    if (llvm::all_of(
            llvm::seq<int64_t>(op.getNumResults()),
            [&](int64_t input) { return addReach(window, dim, {input, dim}); }))
      tieAll(dim);
}

void RuleBuilder::describe(DotGeneralOp op) {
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

void RuleBuilder::describe(ConvolutionOp op) {
  ConvDimensionNumbersAttr dims = op.getDimensionNumbers();
  tie({{0, dims.getInputBatchDimension()},
       {kResult, dims.getOutputBatchDimension()}});
  Place input{0, dims.getInputFeatureDimension()};
  Place filters{1, dims.getKernelOutputFeatureDimension()};
  Place output{kResult, dims.getOutputFeatureDimension()};
  if (int64_t groups = op.getFeatureGroupCount(); groups > 1) {
    add({.size = groups, .mustDivide = true}, {input, filters, output});
  } else {
    tie({filters, output});
    tie({input, {1, dims.getKernelInputFeatureDimension()}},
        /*isReduced=*/true);
  }
  Window window = getWindow(op);
  for (auto [index, from, taps, to] : llvm::enumerate(
           dims.getInputSpatialDimensions(), dims.getKernelSpatialDimensions(),
           dims.getOutputSpatialDimensions())) {
    if (addReach(window, index, {0, from})) {
      tie({{0, from}, {kResult, to}});
      continue;
    }
    // In a filter's gradient the window is large, and it is the one to cut.
    add({window.sizes[index], /*isReduced=*/true, /*mustDivide=*/true},
        {{0, from}, {1, taps}});
    rule.reaches.push_back(
        {0, static_cast<unsigned>(from), -window.low[index],
         window.dilations[index],
         (sizeOf({kResult, to}) - 1) * window.strides[index] + 1});
  }
}

void RuleBuilder::describe(CollectiveOp op) {
  using enum CollectiveKind;
  CollectiveKind kind = op.getKind();
  int64_t from = kind == ReduceScatter || kind == AllToAll;
  int64_t to = kind == AllGather || kind == AllToAll;
  while (to < rankOf(op))
    tie({{0, from++}, {kResult, to++}});
}

void RuleBuilder::describeBoundary(Operation *op, const Mesh &mesh) {
  int64_t whole = isa<LeaveOp>(op), part = 1 - whole;
  Sharding cuts = mesh.getSharding(op->getAttrOfType<TilingAttr>("tiling"));
  rule.barred = mesh.getSharding(op->getAttrOfType<TilingAttr>("manual"))[0];
  for (int64_t dim = 0; const Axes &axes : cuts) {
    if (!axes.empty())
      add({mesh.countTiles(axes), false, true, axes}, {{whole, dim}});
    add({.size = sizeOf({part, dim}), .mustDivide = !axes.empty()},
        {{whole, dim}, {part, dim}});
    ++dim;
  }
}

void RuleBuilder::describe(Operation *op, const Mesh &mesh) {
  if (isa<EnterOp, LeaveOp>(op))
    return describeBoundary(op, mesh);
  if (op->hasTrait<OpTrait::Elementwise>() ||
      isa<ConstrainOp, BarrierOp, FusionBarrierOp, IotaOp>(op))
    return tieAllBut();
  if (llvm::any_of(values, [](Value v) { return !typeOf(v).getNumElements(); }))
    return;
  TypeSwitch<Operation *>(op)
      .Case<BroadcastInDimOp, TransposeOp, ReshapeOp, SliceOp, ReverseOp, PadOp,
            ConcatenateOp, DynamicSliceOp, DynamicUpdateSliceOp, GatherOp,
            ScatterOp, ReduceOp, ReduceWindowOp, DotGeneralOp, ConvolutionOp,
            CollectiveOp>([&](auto known) { describe(known); })
      .Case([&](ConstantOp constant) {
        if (isa<SplatElementsAttr>(constant.getValue()))
          tieAllBut();
      })
      .Case([&](SortOp sort) { tieAllBut(sort.getDimension()); })
      .Case([&](chlo::TopKOp) { tieAllBut(rankOf(values[0]) - 1); });
}

} // namespace

Rule Rule::alike(ValueRange values) {
  RuleBuilder builder(values);
  builder.tieAllBut();
  return std::move(builder.rule);
}

Rule Rule::of(Operation *op, const Mesh &mesh) {
  SmallVector<Value> values(op->getOperands());
  llvm::append_range(values, op->getResults());
  RuleBuilder builder(std::move(values));
  builder.describe(op, mesh);
  return std::move(builder.rule);
}

} // namespace weir::spmd
