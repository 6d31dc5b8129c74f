//===- RaiseAttention.cpp - Find attention, and make one op of it ---------===//
// Attention's scores are far larger than its operands, and need not be stored:
//   s = f(q @ k', mask); e = exp(s - max(s)); (e / sum(e)) @ v
//   =>  weir.attention q, k, v, bound, mask { f }
// Expects: simplified core ops. Ensures: each such chain is one op, unless
// something else needs its scores, as a gradient does.

#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"
#include "compiler/Simplify/Weighting.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// Wider heads would not stay in a cache, and fewer keys fill no vector.
constexpr int64_t kMaxWidth = 512, kMinKeys = 8;
/// The body stops taking in the ops that make a mask at this size.
constexpr size_t kMaxBodyOps = 64;

bool isComputedInF32(Value value) {
  return isNarrowFloat(value) || elementTypeOf(value).isF32();
}

/// Whether `op` costs too little to be worth a tensor as large as the scores.
bool isCheap(Operation *op) {
  return isa_and_present<AddOp, SubtractOp, MulOp, NegOp, AbsOp, MaxOp, MinOp,
                         AndOp, OrOp, XorOp, NotOp, CompareOp, SelectOp,
                         ConvertOp>(op);
}

/// Matches backwards from the second product, whose operand `side` is to hold
/// the weights: a plain softmax, or else what `Weighting` finds.
class Matcher {
public:
  Matcher(DotGeneralOp root, unsigned side, ArrayRef<int64_t> sizes,
          bool isPlain)
      : space(sizes), root(root), side(side), isPlain(isPlain) {}

  bool match();
  void replace();

  ScoreSpace space;

private:
  Element peel(Element element);
  template <typename Combiner>
  std::optional<Element> matchRow(Element element, double init);
  bool matchEmptyRow(Element condition, bool isEmpty);
  bool matchSoftmax(Element weight);
  bool matchWeighting(const Element &weight);
  bool matchProduct(const Element &element, DenseSet<Value> &seen);
  bool isModifiedScore(Value value);
  bool usesKeyPosition(const Element &element, int64_t depth = 8);
  bool variesByRow(const Element &element);
  bool addToBody(const Element &element);
  Element findResult();
  Expr makeBound(Expr query, Expr key, Expr value);
  Value cloneIntoBody(ImplicitLocOpBuilder &b, const Element &element,
                      std::vector<std::pair<Element, Value>> &known);

  DotGeneralOp root;
  unsigned side;
  bool isPlain;
  Weighting weighting{space, root};
  const Index keyIndex = space.variables[space.getKey()];

  /// The ops that the new op makes needless.
  DenseSet<Operation *> matched;
  Element query, key, value, rawScore, score, result;
  /// Factors of the weights that are equal for all rows, and so can scale the
  /// values instead.
  SmallVector<Element, 0> valueScales;
  bool isSafe = false;
  Shape batches, rows;
  DenseMap<Value, bool> modifiedScores;
  /// The body's ops, and the elements that they read from outside it.
  SmallVector<Element, 0> computed, inputs;
  bool addsMask = false;
};

/// Skips views, and conversions between floats of 16 or 32 bits.
Element Matcher::peel(Element element) {
  while (Operation *op = element.value.getDefiningOp()) {
    matched.insert(op);
    if (!rearranges(op) && !(isa<MaskOp>(op) && op->getNumOperands() == 1) &&
        !(isa<ConvertOp>(op) && isWideFloat(element.value) &&
          isWideFloat(op->getOperand(0))))
      break;
    element = element.getOperand(0);
  }
  return element;
}

/// If `element` is a reduction over all keys: what that takes at the key.
template <typename Combiner>
std::optional<Element> Matcher::matchRow(Element element, double init) {
  element = peel(element);
  auto reduce = element.getOp<ReduceOp>();
  if (!reduce || !isa_and_present<Combiner>(getCombiner(reduce.getBody())) ||
      !(isSplatOf(reduce.getOperand(1), init) ||
        getSplatElement(reduce.getOperand(1)) ==
            getIdentity(reduce.getBody())) ||
      space.dependsOn(element, space.getKey()))
    return std::nullopt;
  Value input = reduce.getOperand(0);
  Shape dims(reduce.getDimensions());
  llvm::sort(dims);
  std::optional<Extents> extents = getMaskedExtents(reduce);
  if (!space.matchKeyCount(input, extents.value_or(getWhole(shapeOf(input))),
                           dims))
    return std::nullopt;
  Element row{input, Point(rankOf(input))};
  place(row.point, getOtherDims(rankOf(input), dims), element.point);
  place(row.point, dims, delinearize(keyIndex, pick(shapeOf(input), dims)));
  return peel(extents ? peel(row).getOperand(0) : row);
}

/// Whether `condition` equals `isEmpty` just where all of a row's scores are
/// minus infinity.
bool Matcher::matchEmptyRow(Element condition, bool isEmpty) {
  auto skipNegations = [&](Element element, bool &truth) {
    for (element = peel(element); element.getOp<NotOp>(); truth = !truth)
      element = peel(element.getOperand(0));
    return element;
  };
  condition = skipNegations(condition, isEmpty);
  std::optional<Element> each =
      isEmpty ? matchRow<AndOp>(condition, 1) : matchRow<OrOp>(condition, 0);
  if (!each)
    return false;
  Element test = skipNegations(*each, isEmpty);
  auto compare = test.getOp<CompareOp>();
  return compare &&
         compare.getComparisonDirection() ==
             (isEmpty ? ComparisonDirection::EQ : ComparisonDirection::NE) &&
         isSplatOf(compare.getRhs(), -HUGE_VAL) &&
         peel(test.getOperand(0)) == peel(score);
}

bool Matcher::matchSoftmax(Element weight) {
  weight = peel(weight);
  if (auto select = weight.getOp<SelectOp>()) {
    bool zeroIsFirst = isSplatOf(select.getOperand(1), 0);
    size_t scales = valueScales.size();
    return !std::exchange(isSafe, true) &&
           (zeroIsFirst || isSplatOf(select.getOperand(2), 0)) &&
           matchSoftmax(weight.getOperand(zeroIsFirst ? 2 : 1)) &&
           valueScales.size() == scales &&
           matchEmptyRow(weight.getOperand(0), zeroIsFirst);
  }
  Element power, sum;
  if (weight.getOp<DivOp>()) {
    power = peel(weight.getOperand(0));
    sum = weight.getOperand(1);
  } else if (weight.getOp<MulOp>()) {
    auto isLarge = [&](unsigned number) {
      return countElements(traceViews(weight.getOperand(number).value).first) ==
             countElements(weight.value);
    };
    Element large = weight.getOperand(isLarge(0) ? 0 : 1),
            factor = weight.getOperand(isLarge(0) ? 1 : 0);
    power = peel(large);
    if (!power.getOp<ExpOp>()) {
      valueScales.push_back(factor);
      return valueScales.size() == 1 && matchSoftmax(large);
    }
    factor = peel(factor);
    if (!factor.getOp<DivOp>() || !isSplatOf(factor.getOperand(0).value, 1))
      return false;
    sum = factor.getOperand(1);
  }
  if (weight.getOp<ExpOp>() && valueScales.empty() && !isSafe) {
    // The division comes after the second product.
    while (std::optional<Element> view = result.getView())
      result = *view;
    auto division = result.value.hasOneUse()
                        ? dyn_cast<DivOp>(*result.value.user_begin())
                        : nullptr;
    if (!division || division.getLhs() != result.value)
      return false;
    result.value = division;
    power = weight;
    sum = result.getOperand(1);
  }
  if (!power.value || !power.getOp<ExpOp>() || matchRow<AddOp>(sum, 0) != power)
    return false;
  Element difference = peel(power.getOperand(0));
  if (!difference.getOp<SubtractOp>())
    return false;
  score = difference.getOperand(0);
  return isComputedInF32(score.value) &&
         matchRow<MaxOp>(difference.getOperand(1), -HUGE_VAL) == peel(score);
}

bool Matcher::matchWeighting(const Element &weight) {
  // Any two products with a sum between them look like linear attention, which
  // pays only if it stores less.
  if (!weighting.match(weight) ||
      (weighting.isLinear &&
       space.sizes[space.getKey()] <= space.sizes[space.getValueWidth()]))
    return false;
  score = weighting.score;
  matched.insert_range(weighting.ops);
  if (weighting.valueScale.value)
    valueScales.push_back(weighting.valueScale);
  auto isLate = [&](const Element &x) {
    return weighting.needsScores(x.value);
  };
  return !isLate(value) && llvm::none_of(valueScales, isLate);
}

/// Finds the first product among the ops that make `element` of the scores.
bool Matcher::matchProduct(const Element &element, DenseSet<Value> &seen) {
  Operation *op = element.value.getDefiningOp();
  if (!op || countElements(element.value) != countElements(score.value) ||
      seen.size() > kMaxBodyOps || !seen.insert(element.value).second)
    return false;
  if (isElementwise(op) || rearranges(op))
    return llvm::any_of(llvm::seq(op->getNumOperands()), [&](unsigned number) {
      return matchProduct(element.getOperand(number), seen);
    });
  auto dot = dyn_cast<DotGeneralOp>(op);
  if (!dot || !isComputedInF32(dot) || !isComputedInF32(dot.getLhs()) ||
      !space.getOrder(element))
    return false;
  rawScore = element;

  // The width is known only now.
  DotOperand lhs(dot, 0), rhs(dot, 1);
  int64_t width = product(lhs.getShape(lhs.kDims));
  if (width == 0 || width > kMaxWidth)
    return false;
  space.sizes[space.getKeyWidth()] = width;
  Index d = space.variables[space.getKeyWidth()] =
      space.pool.getVariable(width);
  ArrayRef<Index> free =
      ArrayRef(element.point).drop_front(lhs.batchDims.size());
  auto locate = [&](const DotOperand &operand, ArrayRef<Index> own) {
    Element found{operand.value, operand.getPoint(0, d, 0)};
    place(found.point, operand.batchDims,
          ArrayRef(element.point).drop_back(free.size()));
    place(found.point, operand.freeDims, own);
    return found;
  };
  query = locate(lhs, free.take_front(lhs.freeDims.size()));
  key = locate(rhs, free.take_back(rhs.freeDims.size()));
  if (space.dependsOn(query, space.getKey()))
    std::swap(query, key);
  return !space.dependsOn(query, space.getKey()) && space.getOrder(query) &&
         space.getOrder(key);
}

/// Whether `tensor` is made from the raw scores, element by element.
bool Matcher::isModifiedScore(Value tensor) {
  if (auto known = modifiedScores.find(tensor); known != modifiedScores.end())
    return known->second;
  Operation *op = tensor.getDefiningOp();
  bool isModified = tensor == rawScore.value ||
                    (op && (isElementwise(op) || rearranges(op)) &&
                     countElements(tensor) == countElements(rawScore.value) &&
                     modifiedScores.size() < 4 * kMaxBodyOps &&
                     modifiedScores.try_emplace(tensor).second &&
                     llvm::any_of(op->getOperands(), [&](Value operand) {
                       return isModifiedScore(operand);
                     }));
  return modifiedScores[tensor] = isModified;
}

/// Whether cheap ops make `element` from an iota along the keys.
bool Matcher::usesKeyPosition(const Element &element, int64_t depth) {
  Operation *op = element.value.getDefiningOp();
  if (auto iota = element.getOp<IotaOp>())
    return element.point[iota.getIotaDimension()] == keyIndex;
  return depth > 0 && (isCheap(op) || rearranges(op)) &&
         llvm::any_of(llvm::seq(op->getNumOperands()), [&](unsigned number) {
           return usesKeyPosition(element.getOperand(number), depth - 1);
         });
}

bool Matcher::variesByRow(const Element &element) {
  return llvm::any_of(
      rows, [&](int64_t row) { return space.dependsOn(element, row); });
}

/// The body takes all ops on the scores. It also takes those that make a mask,
/// so that the mask is not stored, and a kernel can tell what it hides.
bool Matcher::addToBody(const Element &element) {
  if (element.value == rawScore.value)
    return element == rawScore;
  if (llvm::is_contained(computed, element) ||
      llvm::is_contained(inputs, element))
    return true;
  Operation *op = element.value.getDefiningOp();
  bool isScore = isModifiedScore(element.value);
  if (getSplatElement(element.value)) {
    computed.push_back(element);
    return true;
  }
  if (!isScore && !(rearranges(op) && space.getOrder(element.getOperand(0))) &&
      !(isCheap(op) && computed.size() < kMaxBodyOps &&
        space.dependsOn(element, space.getKey()) &&
        (variesByRow(element) || usesKeyPosition(element)))) {
    inputs.push_back(element);
    return space.getOrder(element).has_value();
  }
  computed.push_back(element);
  if (isScore)
    matched.insert(op);
  return llvm::all_of(llvm::seq(op->getNumOperands()), [&](unsigned number) {
    Element operand = element.getOperand(number);
    addsMask |= isScore && isa<AddOp, SubtractOp>(op) &&
                !isModifiedScore(operand.value) &&
                space.dependsOn(operand, space.getKey());
    return addToBody(operand);
  });
}

/// The last of the views of the result that the op can give directly.
Element Matcher::findResult() {
  Element last = result;
  for (std::optional<Element> next = result; next; next = next->getView())
    if (std::optional<Shape> order = space.getOrder(*next);
        order && !order->empty() && order->back() == space.getValueWidth())
      last = *next;
  return last;
}

bool Matcher::match() {
  DotOperand weights(root, side), values(root, 1 - side);
  Shape outerDims = getOtherDims(rankOf(weights.value), weights.kDims);
  Element weight{weights.value, weights.getPoint(0, keyIndex, 0)};
  place(weight.point, outerDims,
        reshapePoint(ArrayRef(space.variables).drop_back(3),
                     ArrayRef(space.sizes).drop_back(3),
                     weights.getShape(outerDims)));
  value = {values.value, values.getPoint(0, keyIndex, space.variables.back())};
  result = {root, pick(weight.point, weights.batchDims)};
  place(value.point, values.batchDims, result.point);
  std::array free = {pick(weight.point, weights.freeDims),
                     pick(value.point, values.freeDims)};
  result.point.append(free[side]);
  result.point.append(free[1 - side]);

  Extents extents = getWhole(shapeOf(weight.value));
  if (hasZeroPadding(root)) {
    extents = *matchZeroMask(weight.value);
    weight = peel(weight).getOperand(0);
    value = value.getOperand(0);
  }
  DenseSet<Value> seen;
  if (!space.matchKeyCount(weight.value, extents, weights.kDims) ||
      !(isPlain ? matchSoftmax(weight) : matchWeighting(weight)) ||
      !matchProduct(score, seen) || !space.getOrder(value) ||
      !space.getOrder(result))
    return false;

  for (int64_t variable : llvm::seq(space.getKey()))
    (space.dependsOn(key, variable) || space.dependsOn(value, variable)
         ? batches
         : rows)
        .push_back(variable);
  // Tokens outnumber the heads of a group. With the tokens outermost, a tile of
  // rows has few positions, and so sees few keys.
  std::ranges::sort(
      rows, {}, [&](int64_t row) { return std::pair(-space.sizes[row], row); });
  for (const Element &scale : valueScales)
    if (variesByRow(scale) || !space.getOrder(scale))
      return false;
  if (!addToBody(score))
    return false;
  Operation *last = result.value.getDefiningOp();
  result = findResult();

  SetVector<Operation *> users(llvm::from_range, rawScore.value.getUsers());
  for (size_t i = 0; i < users.size(); ++i)
    if (users[i] != root && users[i] != last &&
        !(isa<ReduceOp>(users[i]) &&
          llvm::is_contained(weighting.ops, users[i]))) {
      if (!matched.contains(users[i]))
        return false;
      users.insert_range(users[i]->getUsers());
    }
  // Scores that are made outside a loop should not be made in each iteration.
  return rawScore.value.getParentBlock() == root->getBlock();
}

/// A hidden key has a weight of zero, but zero times NaN is NaN. So keys may be
/// skipped only if their values are finite, and under an additive mask their
/// scores too. docs/attention.md explains the three cases.
Expr Matcher::makeBound(Expr q, Expr k, Expr v) {
  // Fewer keys leave little to skip, and for fewer rows a check of the values
  // would cost as much as it saves.
  constexpr int64_t kMinSkippedKeys = 128, kMinCheckedRows = 16;
  // A long cache has more keys than this, in all and for each row.
  constexpr int64_t kShortCacheKeys = 256, kShortCacheKeysPerRow = 4;
  // A filler of -1e9, or the lowest f16, still outweighs such a score.
  constexpr double kAssumedBound = 1 << 28, kAssumedF16Bound = 1 << 15;

  ImplicitLocOpBuilder &b = q.builder();
  Type f32 = b.getF32Type();
  int64_t keys = space.sizes[space.getKey()], rank = k.rank();
  int64_t rowCount = product(pick(space.sizes, rows));
  auto uniform = [&](double bound) {
    return Expr::full(b, RankedTensorType::get(Shape(q.rank(), 1), f32), bound);
  };
  bool hasMask =
      !weighting.isLinear && llvm::any_of(inputs, [&](const Element &input) {
        return space.dependsOn(input, space.getKey());
      });
  if (hasMask &&
      keys > std::max(kShortCacheKeys, kShortCacheKeysPerRow * rowCount))
    return uniform(elementTypeOf(rawScore.value).isF16() ||
                           elementTypeOf(score.value).isF16()
                       ? kAssumedF16Bound
                       : kAssumedBound);
  if (!hasMask || keys < kMinSkippedKeys || rowCount < kMinCheckedRows)
    return uniform(NAN);

  auto reduceMagnitudes = [&](Expr x, Expr (*combine)(Expr, Expr)) {
    Extents extents = getWhole(x.shape());
    extents[rank - 2] = *space.liveKeys;
    Value zero = Expr::full(b, getScalarType(f32), 0);
    return Expr(b, mask(b, abs(x.convert(f32)), extents, zero))
        .reduce({rank - 2, rank - 1}, 0, combine);
  };
  Expr total = reduceMagnitudes(v, operator+);
  Expr bound = select(
      total < HUGE_VAL,
      addsMask ? reduceMagnitudes(k, max) : Expr(HUGE_VAL).like(total), NAN);
  if (addsMask)
    bound = abs(q.convert(f32)).sum(q.rank() - 1) *
            bound.broadcast(q.shape().drop_back(), getOtherDims(rank - 2, {}));
  return bound.reshape(
      joinDims(bound.shape(), Shape(q.rank() - bound.rank(), 1)));
}

Value Matcher::cloneIntoBody(ImplicitLocOpBuilder &b, const Element &element,
                             std::vector<std::pair<Element, Value>> &known) {
  for (auto &[other, scalar] : known)
    if (other == element)
      return scalar;
  RankedTensorType type = getScalarType(elementTypeOf(element.value));
  if (TypedAttr constant = getSplatElement(element.value))
    return ConstantOp::create(b, DenseElementsAttr::get(type, constant));
  Operation *op = element.value.getDefiningOp();
  Values operands;
  for (unsigned number : llvm::seq(op->getNumOperands()))
    operands.push_back(cloneIntoBody(b, element.getOperand(number), known));
  if (rearranges(op))
    return operands.front();
  op = b.clone(*op);
  op->setOperands(operands);
  op->getResult(0).setType(type);
  return known.emplace_back(element, op->getResult(0)).second;
}

void Matcher::replace() {
  ImplicitLocOpBuilder b(rawScore.value.getLoc(), root);
  auto arrangeWhole = [&](const Element &element, ArrayRef<int64_t> dims) {
    return space.arrange(b, element, dims)
        .broadcast(pick(space.sizes, dims), getOtherDims(std::ssize(dims), {}));
  };
  Shape outer = joinDims(batches, rows),
        keyed = joinDims(batches, space.getKey());
  Shape valueDims = joinDims(keyed, space.getValueWidth());
  Expr q = arrangeWhole(query, joinDims(outer, space.getKeyWidth()));
  Expr k = arrangeWhole(key, joinDims(keyed, space.getKeyWidth()));
  Expr v = arrangeWhole(value, valueDims);
  for (const Element &scale : valueScales)
    v = v.convert(b.getF32Type()) *
        arrangeWhole(scale, valueDims).convert(b.getF32Type());

  Values operands;
  SmallVector<Type> scalars = {getScalarType(elementTypeOf(rawScore.value))};
  for (const Element &input : inputs) {
    Type type = elementTypeOf(input.value);
    scalars.push_back(getScalarType(type));
    Shape line = joinDims(Shape(outer.size(), 1), space.sizes[space.getKey()]);
    operands.push_back(
        input.getOp<IotaOp>() && usesKeyPosition(input)
            ? Expr::iota(b, RankedTensorType::get(line, type), q.rank() - 1)
            : space.arrange(b, input, joinDims(outer, space.getKey())));
  }

  Shape given = *space.getOrder(result), order;
  llvm::erase(given, space.getValueWidth());
  for (int64_t variable : given)
    order.push_back(llvm::find(outer, variable) - outer.begin());
  given.push_back(space.getValueWidth());
  Expr bound = makeBound(q, k, v);
  Shape shape = pick(space.sizes, given);
  RankedTensorType type = root.getType().clone(shape);
  // With one part, the op also gives each row's maximum and sum.
  if (!isPlain) {
    Shape inParts = joinDims(1, shape);
    inParts.back() += 2;
    type = RankedTensorType::get(inParts, b.getF32Type());
  }
  auto op = AttentionOp::create(
      b, type, q, k, v, bound, operands, order,
      *space.liveKeys == Size(space.sizes[space.getKey()])
          ? Attribute()
          : space.liveKeys->toAttribute(b.getContext()),
      isSafe, /*parts=*/isPlain ? nullptr : b.getI64IntegerAttr(1),
      isPlain || weighting.rate == 1
          ? nullptr
          : b.getF32FloatAttr(static_cast<float>(weighting.rate)),
      weighting.isLinear, weighting.isAbsolute.value_or(false));
  buildBody(b, op.getBody(), scalars, [&](ValueRange arguments) {
    std::vector<std::pair<Element, Value>> known = {{rawScore, arguments[0]}};
    for (auto [input, scalar] : llvm::zip(inputs, arguments.drop_front()))
      known.emplace_back(input, scalar);
    // A narrow score is rounded, as the maximum and the weights both read it.
    Expr modified(b, cloneIntoBody(b, score, known));
    if (weighting.mask.value) {
      Expr sees(b, cloneIntoBody(b, weighting.mask, known));
      modified = select(weighting.visibleOperand == 1 ? sees : ~sees, modified,
                        -HUGE_VAL);
    }
    return Values{modified.make<ConvertOp>(modified.get(), modified.element())};
  });

  Expr output(b, op);
  if (!isPlain) {
    int64_t width = shape.back(), last = std::ssize(shape);
    Shape perRow = joinDims(ArrayRef(shape).drop_back(), 1);
    Expr most = output.slice(last, width, width + 1).reshape(perRow);
    Expr sum = output.slice(last, width + 1, width + 2).reshape(perRow);
    Expr factor = weighting.replace(most, sum, given);
    output = output.slice(last, 0, width).reshape(shape) *
             factor.broadcast(shape, getOtherDims(last, {}));
  }
  space.replace(result, output, given);
}

bool tryToRaise(DotGeneralOp root, unsigned side, bool isPlain) {
  DotOperand weights(root, side), values(root, 1 - side);
  Shape sizes = dropDims(shapeOf(weights.value), weights.kDims);
  llvm::erase(sizes, 1);
  int64_t keys = product(weights.getShape(weights.kDims));
  int64_t width = product(values.getShape(values.freeDims));
  if (keys < kMinKeys || width > kMaxWidth || countElements(root) == 0 ||
      !isComputedInF32(root) || !isComputedInF32(values.value))
    return false;
  sizes.append({keys, 1, width});
  while (true) {
    Matcher matcher(root, side, sizes, isPlain);
    bool matches = matcher.match();
    if (matcher.space.finerSizes.empty()) {
      if (matches)
        matcher.replace();
      return matches;
    }
    sizes = matcher.space.finerSizes;
  }
}

} // namespace

LogicalResult raiseAttention(ModuleOp module) {
  SmallVector<DotGeneralOp> dots;
  module.walk([&](DotGeneralOp dot) { dots.push_back(dot); });
  bool changed = false;
  for (DotGeneralOp dot : dots)
    changed |=
        tryToRaise(dot, 0, /*isPlain=*/true) || tryToRaise(dot, 1, true) ||
        tryToRaise(dot, 0, /*isPlain=*/false) || tryToRaise(dot, 1, false);
  return changed ? simplify(module) : success();
}

} // namespace weir::simplifier
