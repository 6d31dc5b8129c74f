//===- Weighting.cpp - Attention whose weights are no plain softmax -------===//

#include "compiler/Simplify/Weighting.h"

#include "compiler/Analysis/Masks.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

constexpr size_t kMaxOps = 96;

bool passesElementsOn(Operation *op) {
  return isElementwise(op) || rearranges(op) ||
         isa<MaskOp, SliceOp, ConcatenateOp>(op);
}

/// Extends `chain` back to a product, through tensors of at least its first
/// one's size. A sink does not shift the points.
bool findProduct(SmallVectorImpl<Element> &chain, DenseSet<Value> &seen) {
  Element last = chain.back();
  Operation *op = last.value.getDefiningOp();
  if (!op || countElements(last.value) < countElements(chain.front().value) ||
      seen.size() > kMaxOps || !seen.insert(last.value).second)
    return false;
  if (!passesElementsOn(op))
    return isa<DotGeneralOp>(op);
  for (unsigned number : llvm::seq(op->getNumOperands())) {
    chain.push_back(isa<SliceOp>(op) ? Element{op->getOperand(0), last.point}
                                     : last.getOperand(number));
    if (findProduct(chain, seen))
      return true;
    chain.pop_back();
  }
  return false;
}

/// Whether a reduction reads `tensor` through ops that are not on `chain`.
bool isReduced(Value tensor, ArrayRef<Element> chain, int64_t depth = 4) {
  return llvm::any_of(tensor.getUsers(), [&](Operation *user) {
    return isa<ReduceOp>(user) ||
           (depth > 0 && passesElementsOn(user) &&
            std::ranges::count(chain, Value(user->getResult(0)),
                               &Element::value) == 0 &&
            isReduced(user->getResult(0), chain, depth - 1));
  });
}

bool isMaximum(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && isa_and_present<MaxOp>(getCombiner(reduce.getBody()));
}

Element skipViews(Element element) {
  while (rearranges(element.value.getDefiningOp()))
    element = element.getOperand(0);
  return element;
}

void sortInBlock(SmallVectorImpl<Operation *> &ops) {
  llvm::sort(ops, std::mem_fn(&Operation::isBeforeInBlock));
}

} // namespace

/// The scores are the first tensor that is reduced, without its sink.
bool Weighting::findScore(const Element &weight) {
  SmallVector<Element, 0> chain = {weight};
  DenseSet<Value> seen;
  if (!findProduct(chain, seen))
    return false;
  for (const Element &element : llvm::reverse(chain)) {
    if (element.getOp<ConcatenateOp>())
      return true;
    score = element;
    if (isReduced(element.value, chain))
      return true;
  }
  return false;
}

/// `element` or what it is a view of, if that is equal for all keys.
std::optional<Element> Weighting::findRow(Element element) {
  if (space.dependsOn(element, space.getKey()))
    return std::nullopt;
  element = skipViews(element);
  if (getSplatElement(element.value) || space.getOrder(element))
    return element;
  return std::nullopt;
}

/// Attention has one rate, for all that it sums.
bool Weighting::matchRate(const Term &term) {
  rate = rate == 0 ? term.rate : rate;
  return term.kind != Term::Exponent && term.rate == rate && rate > 1e-6 &&
         rate < 1e6;
}

bool Weighting::matchReduce(ReduceOp reduce, const Term &term) {
  Shape dims(reduce.getDimensions());
  llvm::sort(dims);
  Value input = term.widening ? score.value : reduce.getOperand(0);
  Element row{reduce.getResult(0),
              pick(term.point, getOtherDims(rankOf(input), dims))};
  reductions[reduce] = row;
  if (term.valueScale.value ||
      linearize(pick(term.point, dims), pick(shapeOf(input), dims)) !=
          space.variables[space.getKey()] ||
      !space.matchKeyCount(
          input, getMaskedExtents(reduce).value_or(getWhole(shapeOf(input))),
          dims) ||
      !space.getOrder(row))
    return false;
  if (isMaximum(reduce))
    return term.kind == Term::Exponent &&
           isSplatOf(reduce.getOperand(1), -HUGE_VAL);
  bool isMagnitude = term.kind == Term::Magnitude;
  isAbsolute = isAbsolute.value_or(isMagnitude);
  return isa_and_present<AddOp>(getCombiner(reduce.getBody())) &&
         isSplatOf(reduce.getOperand(1), 0) && isAbsolute == isMagnitude &&
         matchRate(term);
}

/// Whether `select` zeroes its operand `number` where the score is a filler.
bool Weighting::matchMask(const Element &select, unsigned number) {
  Element first = skipViews(score);
  if (first.getOp<ConvertOp>() && elementTypeOf(first.value).isF32())
    first = skipViews(first.getOperand(0));
  if (!first.getOp<SelectOp>() || (restScore.value && !mask.value))
    return false;
  mask = first.getOperand(0);
  visibleOperand = number;
  restScore = findRow(first.getOperand(3 - number)).value_or(Element());
  return restScore.value && isSplatOf(select.getOperand(3 - number).value, 0) &&
         skipViews(select.getOperand(0)) == skipViews(mask) &&
         space.dependsOn(mask, space.getKey()) && space.getOrder(mask);
}

/// Whether `op` puts one sink before or after the scores, or drops it again.
bool Weighting::matchSink(Operation *op, unsigned number, Term &term) {
  if (auto slice = dyn_cast<SliceOp>(op)) {
    auto joined = cast_or_null<ConcatenateOp>(term.widening);
    term.widening = nullptr;
    term.dropsRest = true;
    return joined && shapeOf(slice) == shapeOf(score.value) &&
           llvm::count(slice.getStrides(), 1) == rankOf(slice) &&
           slice.getStartIndices()[joined.getDimension()] ==
               (joined.getOperand(0) != score.value);
  }
  int64_t dim = cast<ConcatenateOp>(op).getDimension();
  if (isLinear || restScore.value || op->getNumOperands() != 2 ||
      op->getOperand(number) != score.value ||
      term.point[dim] != space.variables[space.getKey()])
    return false;
  Element sink{op->getOperand(1 - number), term.point};
  sink.point[dim] = 0;
  restScore = findRow(sink).value_or(Element());
  term.widening = op;
  return restScore.value && shapeOf(sink.value)[dim] == 1;
}

/// Takes `term` from the operand `number` of `op` to its result.
bool Weighting::matchOp(Operation *op, unsigned number, Term &term) {
  Value input = op->getOperand(number);
  Element element{op->getResult(0), term.point};
  bool isExponent = term.kind == Term::Exponent;
  if (isa<ConcatenateOp, SliceOp>(op))
    return matchSink(op, number, term);
  if (rearranges(op)) {
    auto transpose = dyn_cast<TransposeOp>(op);
    element.point = term.point =
        transpose
            ? pick(term.point, transpose.getPermutation())
            : reshapePoint(term.point, shapeOf(input), shapeOf(element.value));
    return !term.widening && !isa<BroadcastInDimOp>(op);
  }
  if (isa<MaskOp>(op))
    return op->getNumOperands() == 1 ||
           (element.value != weights &&
            llvm::all_of(op->getUsers(), [&](Operation *user) {
              return user == root ||
                     (isa<ReduceOp>(user) && getMaskedExtents(user));
            }));
  if (isa<ConvertOp>(op))
    return true;
  if (isa<ExpOp, AbsOp>(op)) {
    term.kind = isLinear ? Term::Magnitude : Term::Weight;
    return isExponent == isa<ExpOp>(op) && !term.valueScale.value;
  }
  if (isa<SelectOp>(op)) {
    term.dropsRest = true;
    return !isLinear && !isExponent && !term.valueScale.value &&
           matchMask(element, number);
  }
  if (!isa<AddOp, SubtractOp, MulOp, DivOp, PowOp>(op) ||
      (isa<SubtractOp, DivOp, PowOp>(op) && number != isa<PowOp>(op)))
    return false;
  Element other = element.getOperand(1 - number);
  if (!findRow(other))
    return !isExponent && isa<MulOp>(op) && !term.widening &&
           !std::exchange(term.valueScale, other).value;
  if (!isExponent || isa<AddOp, SubtractOp>(op))
    return isExponent || isa<MulOp, DivOp>(op);
  Value source = skipViews(other).value;
  if (auto convert = source.getDefiningOp<ConvertOp>())
    source = convert.getOperand();
  double constant = getSplatElement(source) ? *getSplatNumber(source) : 0;
  term.rate *= isa<MulOp>(op)   ? constant
               : isa<DivOp>(op) ? 1 / constant
                                : std::log(constant);
  if (isa<PowOp>(op))
    term.kind = Term::Weight;
  return term.rate > 0 && std::isfinite(term.rate);
}

bool Weighting::match(const Element &weight) {
  weights = weight.value;
  // Attention gives a row with no keys a sum of 1.
  if (space.liveKeys->getMin() == 0 || !findScore(weight))
    return false;
  SetVector<Operation *> users(llvm::from_range, score.value.getUsers());
  for (size_t i = 0; i < users.size(); ++i) {
    Operation *op = users[i];
    if (op == root)
      continue;
    if (i > kMaxOps || op->getBlock() != root->getBlock() ||
        op->getNumResults() != 1 || !isWideFloat(op->getResult(0)) ||
        !(isa<ReduceOp>(op) || passesElementsOn(op)))
      return false;
    ops.push_back(op);
    if (!isa<ReduceOp>(op))
      users.insert_range(op->getUsers());
  }
  sortInBlock(ops);
  isLinear = llvm::none_of(ops, isMaximum);

  terms.insert(
      {score.value, {isLinear ? Term::Weight : Term::Exponent, score.point}});
  auto isTerm = [&](Value operand) { return terms.contains(operand); };
  for (Operation *op : ops) {
    auto input = llvm::find_if(op->getOperands(), isTerm);
    Term term = terms.at(*input);
    auto reduce = dyn_cast<ReduceOp>(op);
    if (llvm::count_if(op->getOperands(), isTerm) != 1 ||
        !(reduce ? matchReduce(reduce, term)
                 : matchOp(op, input - op->operand_begin(), term)))
      return false;
    if (!reduce)
      terms.insert({op->getResult(0), term});
  }

  dependents.insert_range(ops);
  for (size_t i = 0; i < dependents.size(); ++i)
    for (Operation *user : dependents[i]->getUsers())
      if (user = root->getBlock()->findAncestorOpInBlock(*user);
          user->isBeforeInBlock(root))
        dependents.insert(user);
  const Term &term = terms.at(weights);
  valueScale = term.valueScale;
  return isAbsolute && isWideFloat(score.value) && term.point == weight.point &&
         term.kind == Term::Weight && matchRate(term) &&
         term.dropsRest == bool(restScore.value) &&
         !(restScore.value && needsScores(restScore.value)) &&
         llvm::all_of(dependents, isMemoryEffectFree);
}

Expr Weighting::replace(Expr most, Expr sum, ArrayRef<int64_t> dims) {
  ImplicitLocOpBuilder &b = most.builder();
  auto spread = [&](Expr x) {
    return x.convert(most.element())
        .broadcast(most.shape(), getOtherDims(most.rank(), {}));
  };
  auto getRow = [&](const Element &row) {
    return getSplatElement(row.value)
               ? Expr(*getSplatNumber(row.value)).like(most)
               : spread(space.arrange(b, row, dims));
  };
  // Attention's maximum is never minus infinity or NaN. The logarithm of the
  // sum, which is then zero or NaN, restores those.
  Expr top = Expr(1).like(most);
  if (!isLinear) {
    sum = select(most == HUGE_VAL, 1, sum);
    top = select(sum > 0, most, log(sum));
  }
  Expr keys = top, restCount = Expr(1).like(most);
  if (mask.value) {
    Expr sees =
        space.arrange(b, mask, joinDims(dims.drop_back(), space.getKey()));
    auto count = [&](Expr x) {
      Extents extents = getWhole(x.shape());
      extents.back() = *space.liveKeys;
      Value zero = Expr::full(b, getScalarType(b.getI32Type()), 0);
      x = Expr(b, weir::mask(b, x.convert(b.getI32Type()), extents, zero))
              .sum(x.rank() - 1);
      return spread(x.reshape(joinDims(x.shape(), 1)));
    };
    keys = count(sees);
    restCount = space.liveKeys->isConstant()
                    ? static_cast<double>(space.liveKeys->getMin()) - keys
                    : count(~sees);
    if (visibleOperand == 2)
      std::swap(keys, restCount);
  }
  auto ifAnyKey = [&](Expr x) {
    return mask.value ? select(keys > 0, x, 0) : x;
  };
  // Each term at the greatest score, and at the score of the rest.
  DenseMap<Value, Values> values = {{score.value, {top}}};
  if (restScore.value)
    values[score.value].push_back(getRow(restScore));

  SmallVector<Operation *> late(dependents.getArrayRef());
  sortInBlock(late);
  for (Operation *op : late)
    if (op->isBeforeInBlock(root))
      op->moveBefore(root);
  for (Operation *op : ops) {
    b.setInsertionPoint(op);
    Value input = *llvm::find_if(op->getOperands(),
                                 [&](Value x) { return terms.contains(x); });
    Values own = values.at(input);
    if (isa<ReduceOp>(op)) {
      Expr total =
          isMaximum(op) ? Expr(b, own[0]) : ifAnyKey(Expr(b, own[0]) * sum);
      if (Expr rest(b, own.back()); mask.value || terms.at(input).widening)
        total = select(
            restCount > 0,
            isMaximum(op) ? max(total, rest) : total + rest * restCount, total);
      space.replace(reductions.at(op), total, dims);
      continue;
    }
    const Term &term = terms.at(op->getResult(0));
    if (isa<ExpOp, AbsOp, AddOp, SubtractOp, MulOp, DivOp, PowOp>(op) &&
        term.valueScale == terms.at(input).valueScale)
      for (Value &x : own) {
        Values operands;
        for (Value operand : op->getOperands())
          operands.push_back(
              operand == input ? x
                               : getRow(*findRow({operand, term.point})).get());
        Operation *copy = b.clone(*op);
        copy->setOperands(operands);
        x = copy->getResult(0);
        x.setType(most.type());
      }
    if (isa<SelectOp>(op))
      own.back() = Expr(0).like(most);
    values[op->getResult(0)] = own;
  }
  b.setInsertionPoint(root);
  // The weights of the rest are zero, unless their factor makes them NaN.
  Expr factor(b, values.at(weights).front()),
      rest(b, values.at(weights).back());
  return mask.value ? ifAnyKey(factor) + select(restCount > 0, rest, 0)
                    : factor;
}

} // namespace weir::simplifier
