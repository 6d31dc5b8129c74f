//===- RaiseExperts.cpp - Find products whose rows pick their matrices ----===//
// A mixture of experts is written as a product with a gather of weights, or as
// a ragged dot, which import has turned into a dot over masked copies of the
// rows. Both become `weir.expert_dot`:
//   einsum("td,tkdf->tkf", x, w[e])  =>  expert_dot(broadcast(x), w, e)
// Sharded as one op, it exchanges results, where a gather would exchange the
// weights that it picked.
// Expects: core ops. Ensures: no dot has the extents that import gave it.

#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/IR/Matchers.h"

namespace weir::simplifier {
using namespace stablehlo;
namespace {

/// The loop of every dimension of size one.
constexpr int64_t kUnit = 0;

/// A term of an einsum: a tensor, and the loop that runs along each dimension.
struct Term {
  template <typename Op>
  Op getDefiningOp() const {
    return value.getDefiningOp<Op>();
  }
  bool has(int64_t loop) const { return llvm::is_contained(loops, loop); }
  /// The same elements, before any views that only rename or add dimensions.
  Term skipViews() const;
  /// An operand of the elementwise op that gives `value`, before such views.
  Term getOperand(unsigned number) const {
    Value operand = value.getDefiningOp()->getOperand(number);
    return Term{operand, rankOf(operand) ? loops : Shape()}.skipViews();
  }

  Value value;
  Shape loops;
};

Term Term::skipViews() const {
  Term term = *this;
  while (isa_and_present<BroadcastInDimOp, ReshapeOp, TransposeOp>(
      term.value.getDefiningOp())) {
    Operation *view = term.value.getDefiningOp();
    IndexPool pool;
    Point point = pool.getPoint(shapeOf(term.value));
    Term source{view->getOperand(0)};
    for (const Index &index : getOperandPoint(view, point)) {
      const Index *same = llvm::find(point, index);
      if (index != 0 && same == point.end())
        return term;
      source.loops.push_back(index == 0 ? kUnit
                                        : term.loops[same - point.begin()]);
    }
    term = source;
  }
  return term;
}

bool isZero(Value tensor) {
  tensor = lookThrough<BroadcastInDimOp, SliceOp>(tensor);
  return matchPattern(tensor, m_Zero()) ||
         matchPattern(tensor, m_AnyZeroFloat());
}

/// Whether `scalar` is a NaN, converted only to types that have one.
bool isNan(Value scalar) {
  while (isa_and_present<ConvertOp, ReshapeOp>(scalar.getDefiningOp()) &&
         elementTypeOf(scalar).isFloat() &&
         typeOf(scalar).getElementTypeBitWidth() >= 16)
    scalar = scalar.getDefiningOp()->getOperand(0);
  return matchPattern(scalar, m_NaNFloat());
}

/// If `ends` is a running sum, and `starts` is the same but one place later and
/// from zero: the loop along which it runs. Otherwise `kUnit`.
int64_t findGroupLoop(const Term &starts, const Term &ends) {
  auto sum = ends.getDefiningOp<ReduceWindowOp>();
  auto join = starts.getDefiningOp<ConcatenateOp>();
  if (!sum || !join || join.getInputs().size() != 2 ||
      starts.loops != ends.loops)
    return kUnit;
  int64_t dim = join.getDimension();
  Value first = join.getInputs()[0];
  auto rest = join.getInputs()[1].getDefiningOp<SliceOp>();
  Window window = getWindow(sum);
  bool matches =
      isa_and_present<AddOp>(getCombiner(sum.getBody())) &&
      window.low[dim] + 1 == shapeOf(ends.value)[dim] &&
      window.sizes[dim] == window.low[dim] + 1 && isZero(first) &&
      shapeOf(first)[dim] == 1 && rest && rest.getOperand() == ends.value &&
      rest.getStartIndices()[dim] == 0 && rest.getStrides()[dim] == 1;
  return matches ? ends.loops[dim] : kUnit;
}

/// Raises one dot, whose operand `side` may be the experts. Ops that it makes
/// on the way to a refusal are left dead.
class Raiser {
public:
  Raiser(DotGeneralOp dot, unsigned side, const Extents &resultExtents);

  /// Null if the dot has neither form, or is better as it is.
  Value raise() { return matchRaggedDot() || matchGather() ? emit() : nullptr; }

private:
  int64_t addLoop(int64_t size) {
    if (size == 1)
      return kUnit;
    sizes.push_back(size);
    extents.push_back(size);
    return std::ssize(sizes) - 1;
  }
  int64_t count(ArrayRef<int64_t> loops) const {
    return product(pick(sizes, loops));
  }
  /// `term` with exactly the dimensions `loops`, which include all of its own.
  Expr arrange(const Term &term, ArrayRef<int64_t> loops);
  bool matchRaggedDot();
  bool matchGather();
  Value emit();

  DotGeneralOp dot;
  ImplicitLocOpBuilder b;
  Shape sizes = {1};
  Extents extents = {1};
  Shape batchLoops, summedLoops, resultLoops;
  Term rows, experts;
  /// The loops that pick an expert, and the index along each of them.
  Shape pickedLoops;
  SmallVector<Term, 1> indices;
  bool isRagged = false;
  /// As `jnp.take` has it: where this is false, a matrix is all `filler`.
  Term isFound;
  Value filler;
};

Raiser::Raiser(DotGeneralOp dot, unsigned side, const Extents &resultExtents)
    : dot(dot), b(dot.getLoc(), dot) {
  std::array operands = {DotOperand(dot, 0), DotOperand(dot, 1)};
  auto addLoops = [&](const DotOperand &operand, ArrayRef<int64_t> dims) {
    return llvm::map_to_vector(operand.getShape(dims),
                               [&](int64_t size) { return addLoop(size); });
  };
  resultLoops = batchLoops = addLoops(operands[0], operands[0].batchDims);
  summedLoops = addLoops(operands[0], operands[0].kDims);
  for (auto [number, operand] : llvm::enumerate(operands)) {
    Term &term = number == side ? experts : rows;
    term = {operand.value, Shape(rankOf(operand.value))};
    Shape own = addLoops(operand, operand.freeDims);
    resultLoops.append(own);
    for (auto [dim, loop] :
         llvm::zip_equal(joinDims(joinDims(operand.batchDims, operand.kDims),
                                  operand.freeDims),
                         joinDims(joinDims(batchLoops, summedLoops), own)))
      term.loops[dim] = loop;
  }
  for (auto [loop, extent] : llvm::zip_equal(resultLoops, resultExtents))
    if (loop != kUnit)
      extents[loop] = extent;
}

Expr Raiser::arrange(const Term &term, ArrayRef<int64_t> loops) {
  Shape own = term.loops, order, dims;
  llvm::erase(own, kUnit);
  for (auto [dim, loop] : llvm::enumerate(loops))
    if (const int64_t *at = llvm::find(own, loop); at != own.end()) {
      order.push_back(at - own.begin());
      dims.push_back(dim);
    }
  Expr x = Expr(b, term.value).reshape(pick(sizes, own));
  if (!llvm::is_sorted(order))
    x = x.make<TransposeOp>(x.get(), order);
  return x.broadcast(pick(sizes, loops), dims);
}

/// Matches rows that are `select(starts <= iota & iota < ends, x, 0)`.
bool Raiser::matchRaggedDot() {
  Term masked = rows.skipViews();
  if (masked.getDefiningOp<ConvertOp>())
    masked = masked.getOperand(0);
  if (!masked.getDefiningOp<SelectOp>() ||
      !isZero(masked.getOperand(2).value) ||
      !masked.getOperand(0).getDefiningOp<AndOp>())
    return false;
  Term lower = masked.getOperand(0).getOperand(0),
       upper = masked.getOperand(0).getOperand(1);
  // The loop of the iota that is operand `number` of a comparison.
  auto findIota = [](const Term &test, ComparisonDirection direction,
                     unsigned number) -> std::optional<int64_t> {
    auto compare = test.getDefiningOp<CompareOp>();
    if (!compare || compare.getComparisonDirection() != direction)
      return std::nullopt;
    Term positions = test.getOperand(number);
    auto iota = positions.getDefiningOp<IotaOp>();
    if (!iota || !elementTypeOf(iota).isInteger())
      return std::nullopt;
    return positions.loops[iota.getIotaDimension()];
  };
  std::optional<int64_t> row = findIota(lower, ComparisonDirection::LE, 1);
  if (!row || row != findIota(upper, ComparisonDirection::LT, 0))
    return false;
  Term x = masked.getOperand(1), ends = upper.getOperand(1);
  int64_t group = findGroupLoop(lower.getOperand(0), ends);
  if (group == kUnit || !llvm::is_contained(summedLoops, group) ||
      x.has(group) || (*row != kUnit && ends.has(*row)))
    return false;

  // A row's group is the number of groups that end before it.
  Shape loops = ends.loops;
  llvm::erase(loops, group);
  loops.append({*row, group});
  Expr spread = arrange(ends, loops);
  Expr hasEnded = spread <= Expr::iota(b, spread.type(), spread.rank() - 2);
  pickedLoops = {loops.pop_back_val()};
  indices = {{hasEnded.convert(b.getI32Type()).sum(spread.rank() - 1), loops}};
  rows = {Expr(b, x.value).convert(elementTypeOf(rows.value)), x.loops};
  return isRagged = true;
}

/// Matches experts that are matrices from a gather, perhaps converted, sliced,
/// or filled where their index is out of range.
bool Raiser::matchGather() {
  Term picked = experts.skipViews();
  // The types that conversions take, from the last conversion to the first.
  SmallVector<Type> types;
  size_t typesAfterFill = 0;
  // For the loop along a dimension that is sliced: what is left of it.
  struct Cut {
    int64_t loop, start, limit;
  };
  DenseMap<int64_t, Cut> cuts;
  while (true) {
    if (picked.getDefiningOp<ConvertOp>()) {
      picked = picked.getOperand(0);
      types.push_back(elementTypeOf(picked.value));
    } else if (picked.getDefiningOp<SelectOp>() && !filler) {
      isFound = picked.getOperand(0);
      filler = picked.getOperand(2).value;
      typesAfterFill = types.size();
      picked = picked.getOperand(1);
    } else if (auto slice = picked.getDefiningOp<SliceOp>()) {
      picked.value = slice.getOperand();
      for (auto [dim, size, loop] :
           llvm::enumerate(shapeOf(picked.value), picked.loops))
        if (size != shapeOf(slice)[dim]) {
          if (slice.getStrides()[dim] != 1)
            return false;
          Cut cut{loop, slice.getStartIndices()[dim],
                  slice.getLimitIndices()[dim]};
          cuts[loop = addLoop(size)] = cut;
        }
      picked = picked.skipViews();
    } else {
      break;
    }
  }
  auto gather = picked.getDefiningOp<GatherOp>();
  if (!gather || (filler && countElements(filler) != 1))
    return false;
  Indexing indexing(gather);
  ArrayRef<int64_t> shape = shapeOf(indexing.operand);
  // The op makes only the last conversion.
  auto convert = [&](Value value, size_t count) {
    for (Type type : llvm::reverse(ArrayRef(types).take_front(count)))
      value = Expr(b, value).convert(type);
    return value;
  };
  experts = {indexing.operand, Shape(shape.size(), kUnit)};
  filler = filler ? convert(filler, typesAfterFill) : filler;
  Term vectors{indexing.indices, Shape(rankOf(indexing.indices), kUnit)};
  for (auto [source, loop] :
       llvm::zip_equal(indexing.getSources(), picked.loops))
    (source.isWindow ? experts : vectors).loops[source.dim] = loop;
  for (auto [own, other] :
       llvm::zip_equal(indexing.operandBatchDims, indexing.indexBatchDims))
    experts.loops[own] = vectors.loops[other];
  if (llvm::any_of(isFound.loops, [&](int64_t loop) {
        return loop != kUnit && !vectors.has(loop);
      }))
    return false;

  for (auto [dim, size, loop] : llvm::enumerate(shape, experts.loops)) {
    if (sizes[loop] == size) {
      // Slice all experts instead, which a device does once, at load.
      while (cuts.contains(loop)) {
        Cut cut = cuts.at(loop);
        experts.value = Expr(b, experts.value).slice(dim, cut.start, cut.limit);
        cuts.erase(std::exchange(loop, cut.loop));
      }
      continue;
    }
    const int64_t *start = llvm::find(indexing.startDims, int64_t(dim));
    if (loop != kUnit || start == indexing.startDims.end())
      return false;
    Expr index(b, indexing.indices);
    if (int64_t at = start - indexing.startDims.begin();
        indexing.indexVectorDim < index.rank())
      index = index.slice(indexing.indexVectorDim, at, at + 1);
    if (index.element().getIntOrFloatBitWidth() < 32)
      index = index.convert(b.getI32Type());
    index = min(max(index, 0), size - 1).convert(b.getI32Type());
    indices.push_back({index, vectors.loops});
    pickedLoops.push_back(loop = addLoop(size));
  }
  experts.value = convert(experts.value, types.size());
  return !indices.empty() && cuts.empty();
}

Value Raiser::emit() {
  // Each loop joins the first of the op's kinds of dimension that fits it.
  Shape rest = joinDims(resultLoops, summedLoops);
  llvm::erase(rest, kUnit);
  auto take = [&](auto fits) {
    Shape taken = llvm::filter_to_vector(rest, fits);
    llvm::erase_if(rest, fits);
    return taken;
  };
  auto isIn = [](ArrayRef<int64_t> loops) {
    return [=](int64_t loop) { return llvm::is_contained(loops, loop); };
  };
  auto picks = isIn(indices.front().loops);
  take(isIn(pickedLoops));
  Shape batch = take([&](int64_t loop) {
    return experts.has(loop) && (picks(loop) || isIn(batchLoops)(loop));
  });
  Shape r = take(picks);
  Shape k = take([&](int64_t loop) {
    return experts.has(loop) && isIn(summedLoops)(loop);
  });
  Shape n = take(isIn(experts.loops));
  Shape m = take(
      [&](int64_t loop) { return rows.has(loop) || isIn(summedLoops)(loop); });
  Shape outer = joinDims(batch, r), stack = joinDims(batch, pickedLoops);

  // One product becomes many, if the indices run along its columns or its sum.
  // That pays only if the matrices are large, and the larger of the operands.
  constexpr int64_t kMinSide = 16, kMaxCount = 1 << 28;
  auto isWorthSplitting = [&](int64_t loop) {
    return isIn(batchLoops)(loop) ||
           (isIn(summedLoops)(loop)
                ? count(k) >= std::max(kMinSide, 4 * count(m))
                : count(n) >= std::max(kMinSide, count(m)));
  };
  // A window with a matrix for each head is a cache, and left to attention.
  bool areExperts = !k.empty() && !n.empty() && llvm::all_of(batch, picks) &&
                    llvm::all_of(outer, isWorthSplitting);
  if (!(isRagged || areExperts) ||
      std::max(count(outer), count(stack)) > kMaxCount)
    return nullptr;

  Shape rowLoops = joinDims(outer, m), loops = joinDims(rowLoops, n), summed;
  for (auto [dim, loop] : llvm::enumerate(loops))
    if (isIn(summedLoops)(loop))
      summed.push_back(dim);
  Type type = !summed.empty() && isNarrowFloat(dot) ? b.getF32Type()
                                                    : elementTypeOf(dot);
  // The masks tell `group-experts` how many rows a call has.
  auto mark = [&](const Term &term, ArrayRef<int64_t> own) {
    return mask(b, arrange(term, own), pick(extents, own));
  };
  Expr x(b, mark(rows, joinDims(rowLoops, k)));
  Value matrices = arrange(experts, joinDims(stack, joinDims(k, n)));
  Values marked = llvm::map_to_vector(
      indices, [&](const Term &index) { return mark(index, outer); });
  Expr y = x.make<ExpertDotOp>(RankedTensorType::get(pick(sizes, loops), type),
                               x.get(), matrices, marked, batch.size(),
                               /*in_range=*/!isRagged);
  inheritRounding(dot, y);
  if (filler) {
    Expr fill = Expr(b, filler).reshape({}).convert(x.element()).convert(type);
    Term filled{fill};
    if (!isNan(fill)) {
      Expr terms = x.convert(type) * fill.broadcast(x.shape());
      filled = {
          terms.sum(llvm::to_vector(llvm::seq(std::ssize(rowLoops), x.rank()))),
          rowLoops};
    }
    Expr isKept = arrange(isFound, loops);
    y = select(isKept, y, arrange(filled, loops));
  }
  if (!summed.empty())
    y = y.sum(summed).convert(elementTypeOf(dot));
  return arrange({y, dropDims(loops, summed)}, resultLoops);
}

} // namespace

LogicalResult raiseExperts(ModuleOp module) {
  bool hasChanged = false;
  module.walk([&](DotGeneralOp dot) {
    Extents extents = getExtents(dot);
    dot->removeDiscardableAttr(kExtentsAttr);
    if (countElements(dot.getLhs()) == 0 || countElements(dot.getRhs()) == 0)
      return;
    Operation *before = dot->getPrevNode();
    for (unsigned side : {1, 0})
      if (Value result = Raiser(dot, side, extents).raise()) {
        dot.replaceAllUsesWith(result);
        break;
      }
    hasChanged |= dot->getPrevNode() != before;
  });
  return hasChanged ? removeDeadValues(module) : success();
}

} // namespace weir::simplifier
