//===- VisibleKeys.cpp - Range analysis of attention's mask ---------------===//
// The kernel runs the op's body on intervals, which gives an upper bound of the
// scores for a tile of rows and a range of keys. With that it bisects for the
// hidden blocks at each end of the keys. No form of mask is special: a position
// that is read at run time, or a mask in memory, is just another interval.

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Math.h"

namespace weir::codegen {
namespace {

using namespace stablehlo;

/// A score that is this far below its row's maximum has a weight of zero.
constexpr double kUnderflow = -110;
/// Fewer keys are not worth a part of their own.
constexpr int64_t kMinPartKeys = 64;
constexpr int64_t kMaxDecodeRows = 16;

/// Both ends are included. A float that may be NaN has NaN at both.
struct Interval {
  bool isPoint() const { return low == high; }
  Value low, high;
};

/// Interval arithmetic, for values of the element type `type`.
struct Arithmetic {
  Expr isLess(Value x, Value y) const {
    if (type.isFloat())
      return roundTo({b, x}, type) < roundTo({b, y}, type);
    return Expr(b, emitOrderKey(b, x, type)) <
           Expr(b, emitOrderKey(b, y, type));
  }
  Value getLower(Value x, Value y) const {
    return (type.isFloat()      ? minimum({b, x}, {b, y})
            : type.isInteger(1) ? Expr(b, x) & Expr(b, y)
                                : select(isLess(x, y), {b, x}, {b, y}))
        .value();
  }
  Value getHigher(Value x, Value y) const {
    return (type.isFloat()      ? maximum({b, x}, {b, y})
            : type.isInteger(1) ? Expr(b, x) | Expr(b, y)
                                : select(isLess(x, y), {b, y}, {b, x}))
        .value();
  }
  Interval getUnknown() const {
    Expr zero(b, b.zero(getComputeType(type)));
    if (type.isFloat())
      return {zero.like(kNan).value(), zero.like(kNan).value()};
    Expr low = zero.like(isUnsigned(type) ? 0 : llvm::minIntN(zero.width()));
    return {low.value(), (~low).value()};
  }
  /// `interval`, or any value at all if `condition` holds.
  Interval unless(const Expr &condition, const Interval &interval) const {
    Interval any = getUnknown();
    return {select(condition, {b, any.low}, {b, interval.low}).value(),
            select(condition, {b, any.high}, {b, interval.high}).value()};
  }

  /// For an op that is monotonic in each operand, whatever the others are.
  Interval tryCorners(Operation *op, ArrayRef<Interval> operands,
                      Values chosen = {}) const {
    if (operands.empty()) {
      Value result = emitElementwise(b, op, chosen);
      return {result, result};
    }
    chosen.push_back(operands.front().low);
    Interval first = tryCorners(op, operands.drop_front(), chosen);
    if (operands.front().isPoint())
      return first;
    chosen.back() = operands.front().high;
    Interval second = tryCorners(op, operands.drop_front(), chosen);
    return {getLower(first.low, second.low),
            getHigher(first.high, second.high)};
  }

  Interval compare(CompareOp op, const Interval &x, const Interval &y) const {
    if (op.getCompareType() == ComparisonType::TOTALORDER)
      return getUnknown();
    Arithmetic operands{b, elementTypeOf(op.getLhs())};
    Interval result = tryCorners(op, {x, y});
    Expr areApart =
        operands.isLess(x.high, y.low) | operands.isLess(y.high, x.low);
    if (op.getComparisonDirection() == ComparisonDirection::EQ)
      result.high = (~areApart).value();
    else if (op.getComparisonDirection() == ComparisonDirection::NE)
      result.low = areApart.value();
    return operands.type.isFloat()
               ? unless(isNan({b, x.low}) | isNan({b, y.low}), result)
               : result;
  }

  Interval addIntegers(Operation *op, const Interval &x, Interval y) const {
    if (isa<SubtractOp>(op))
      std::swap(y.low, y.high);
    Interval sum{emitElementwise(b, op, {x.low, y.low}),
                 emitElementwise(b, op, {x.high, y.high})};
    auto getWidth = [&](const Interval &interval) {
      return Expr(b, interval.high) - Expr(b, interval.low);
    };
    Expr wraps =
        isLess(sum.high, sum.low) |
        codegen::compare(arith::CmpIPredicate::ult, getWidth(sum), getWidth(x));
    return unless(wraps, sum);
  }

  Interval apply(Operation *op, ArrayRef<Interval> operands) const {
    if (llvm::all_of(operands, std::mem_fn(&Interval::isPoint)))
      return tryCorners(op, operands);
    if (auto comparison = dyn_cast<CompareOp>(op))
      return compare(comparison, operands[0], operands[1]);
    Type from = elementTypeOf(op->getOperand(0));
    if (!type.isFloat()) {
      bool keepsOrder =
          isa<ConvertOp>(op) && from.isInteger() &&
          from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth() &&
          (isUnsigned(from) || !isUnsigned(type));
      if (keepsOrder || isa<SelectOp, MaxOp, MinOp, NotOp>(op) ||
          (type.isInteger(1) && isa<AndOp, OrOp, XorOp, MulOp, AddOp>(op)))
        return tryCorners(op, operands);
      return isa<AddOp, SubtractOp>(op)
                 ? addIntegers(op, operands[0], operands[1])
                 : getUnknown();
    }
    if (isa<TanhOp>(op)) {
      Expr one(b, b.zero(getComputeType(type)));
      return unless(isNan({b, operands[0].low}),
                    {one.like(-1).value(), one.like(1).value()});
    }
    if (!isa<AddOp, SubtractOp, MulOp, NegOp, MaxOp, MinOp, SelectOp,
             ConvertOp>(op) &&
        !(isa<DivOp>(op) && operands[1].isPoint()))
      return getUnknown();
    // Between infinite corners there may be a NaN, as from 0 times infinity.
    Interval result = tryCorners(op, operands);
    return unless((Expr(b, result.low) == -kInfinity) &
                      (Expr(b, result.high) == kInfinity),
                  result);
  }

  KernelBuilder &b;
  Type type;
};

class MaskAnalysis {
public:
  MaskAnalysis(Evaluator &evaluator, const Attention &attention,
               const KeyLoop &loop)
      : evaluator(evaluator), attention(attention), loop(loop) {
    Expr zero(b, b.constant(0));
    Interval bound = scan(attention.op.getBound(), zero, zero);
    Expr limit(b, bound.high);
    maySkip = (~isNan(limit)).value();
    fixed.push_back(Arithmetic{b, b.getF32Type()}.unless(
        limit == kInfinity, {(-limit).value(), limit.value()}));
    for (Value input : attention.op.getInputs())
      fixed.push_back(variesByKey(input) ? Interval()
                                         : scan(input, zero, zero));
  }

  /// How many of the first `blocks` blocks are hidden, counting from their back
  /// or from their front. Raises `hidden` to the highest score among those.
  Expr countHidden(const Expr &blocks, bool fromBack, Value &hidden);

  /// Narrows a range of blocks to one, perhaps empty, in which all of the
  /// loop's conditions hold.
  std::pair<Expr, Expr> findUnmasked(const Expr &first, const Expr &limit);

private:
  using Intervals = DenseMap<Value, Interval>;
  /// The keys from `begin` to `end`, and the body's values over those so far.
  struct Range {
    Expr begin, end;
    Intervals known;
  };

  Interval getInterval(Value value, Range &range);
  Interval scan(Value input, const Expr &begin, const Expr &end);
  Expr getHighestScore(const Expr &begin, const Expr &end);

  Evaluator &evaluator;
  KernelBuilder &b = evaluator.getBuilder();
  const Attention &attention;
  const KeyLoop &loop;
  Value maySkip;
  /// The body's arguments, where those are the same for all keys.
  SmallVector<Interval> fixed;
};

/// The interval of `input` over the rows, and the keys from `begin` to `end`.
Interval MaskAnalysis::scan(Value input, const Expr &begin, const Expr &end) {
  Arithmetic math{b, elementTypeOf(input)};
  auto get = [&](const Index &row, const Index &key) {
    return evaluator.get(
        input, attention.locateInput(input, loop.batch,
                                     b.locate(attention.rows, row), key));
  };
  auto getKey = [&](const Expr &key, int64_t count) {
    return b.clamp(key.value(), /*isUnsigned=*/true, count);
  };
  Value first = get(loop.rows.begin, getKey(begin, attention.keys));
  if (auto iota = input.getDefiningOp<IotaOp>();
      iota && iota.getIotaDimension() + 1 == rankOf(input) &&
      math.type.getIntOrFloatBitWidth() >= 32 && variesByKey(input))
    return {first, get(loop.rows.begin, getKey(end - 1, attention.keys))};

  bool variesByRow = attention.variesByRow(input);
  Team team = variesByKey(input) ? loop.team : Team();
  Span rows = variesByRow ? loop.rows : Span(loop.rows.begin, nullptr, 1);
  Span chunks(llvm::divideCeilSigned(shapeOf(input).back(), team.size));
  if (variesByKey(input))
    chunks.end =
        emit<arith::DivUIOp>(end - begin + (team.size - 1), team.size).value();
  else if (!variesByRow)
    return {first, first};

  Values ends(2, b.splat(first, team.member.getLanes()));
  ends = b.fold(rows, ends, [&](const Index &row, ValueRange outer) {
    return b.fold(chunks, outer, [&](const Index &chunk, ValueRange old) {
      Index key = getKey(begin + Expr(b, b.materialize(chunk * team.size)),
                         attention.keys - team.size + 1) +
                  team.member;
      Value x = b.splat(get(row, key), key.getLanes());
      if (team.size > 1) {
        Expr at(b, b.materialize(key));
        auto spread = [&](const Expr &limit) {
          return Expr(
              b, b.splat(limit.resize(at.width()).value(), key.getLanes()));
        };
        x = select((at >= spread(begin)) & (at < spread(end)), {b, x},
                   {b, old[0]})
                .value();
      }
      return Values{math.getLower(old[0], x), math.getHigher(old[1], x)};
    });
  });
  if (team.size == 1)
    return {ends[0], ends[1]};
  return {team.reduce(ends[0],
                      [&](Value x, Value y) { return math.getLower(x, y); }),
          team.reduce(ends[1],
                      [&](Value x, Value y) { return math.getHigher(x, y); })};
}

Interval MaskAnalysis::getInterval(Value value, Range &range) {
  if (auto known = range.known.find(value); known != range.known.end())
    return known->second;
  Interval interval;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    unsigned i = argument.getArgNumber();
    interval = fixed[i].low ? fixed[i]
                            : scan(attention.op.getInputs()[i - 1], range.begin,
                                   range.end);
  } else if (Operation *op = value.getDefiningOp(); isa<ConstantOp>(op)) {
    interval.low = interval.high = emitConstant(b, getSplatElement(value));
  } else {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return getInterval(operand, range);
    });
    interval = Arithmetic{b, elementTypeOf(value)}.apply(op, operands);
  }
  return range.known[value] = interval;
}

Expr MaskAnalysis::getHighestScore(const Expr &begin, const Expr &end) {
  Block &body = attention.op.getBody().front();
  Range range{begin, end, Intervals()};
  for (Value argument : body.getArguments())
    getInterval(argument, range);
  for (Operation &op : body.without_terminator())
    getInterval(op.getResult(0), range);
  return {b, getInterval(body.back().getOperand(0), range).high};
}

std::pair<Expr, Expr> MaskAnalysis::findUnmasked(const Expr &first,
                                                 const Expr &limit) {
  auto isUnmasked = [&](const Expr &from, const Expr &to) {
    Range range{from * loop.blockKeys, to * loop.blockKeys, Intervals()};
    Value all;
    for (auto [condition, sees] : loop.conditions) {
      Interval truth = getInterval(condition, range);
      all = b.both(all, sees ? truth.low : (~Expr(b, truth.high)).value());
    }
    return Expr(b, all);
  };
  // An edge of a mask crosses about as many keys as the tile has rows, so a few
  // blocks at each end are dropped one by one.
  auto narrow = [&](const Index &, ValueRange state) {
    Expr from(b, state[0]), to(b, state[1]), isFound(b, state[2]);
    auto drop = [&] {
      Expr all = isUnmasked(from, to), front = isUnmasked(from, from + 1);
      return Values{select(front, from, from + 1).value(),
                    select(front & ~all, to - 1, to).value(),
                    (all & front).value()};
    };
    return b.choose(((from < to) & ~isFound).value(), drop,
                    [&] { return Values(state); });
  };
  int64_t edge = loop.rows.getMaxLength() / loop.blockKeys + 2;
  Values found =
      b.fold(2 * edge + 1,
             {first.value(), limit.value(), b.zero(b.getI1Type())}, narrow);
  Expr from(b, found[0]);
  return {from, select({b, found[2]}, {b, found[1]}, from)};
}

Expr MaskAnalysis::countHidden(const Expr &blocks, bool fromBack,
                               Value &hidden) {
  // Nothing has checked the values of a long cache. A decode step visits one
  // more key, so that a cache whose unused rows are all NaN always gives NaN.
  int64_t margin = fromBack && getSplatElement(attention.op.getBound()) &&
                   attention.rows.getCapacity() <= kMaxDecodeRows;
  Expr liveKeys(b, b.getSize(attention.liveKeys));
  auto getKey = [&](const Expr &count) {
    return (fromBack ? blocks - count : count) * loop.blockKeys;
  };
  // The count lies from `least` to `most`. The first try is one block, as that
  // is often visible, and a mask in memory takes time to scan.
  auto narrow = [&](const Index &, ValueRange state) {
    Expr least(b, state[0]), most(b, state[1]), highest(b, state[2]);
    auto bisect = [&] {
      Expr tried = select(least == 0, 1, (least + most + 1) >> 1);
      Expr begin = atLeast(getKey(fromBack ? tried : least) - margin, 0);
      Expr score = getHighestScore(
          begin, atMost(getKey(fromBack ? least : tried), liveKeys));
      Expr isHidden = score <= kHiddenScore;
      return Values{select(isHidden, tried, least).value(),
                    select(isHidden, most, tried - 1).value(),
                    select(isHidden, atLeast(highest, score), highest).value()};
    };
    return b.choose((least < most).value(), bisect,
                    [&] { return Values(state); });
  };
  int64_t steps = llvm::Log2_64_Ceil(attention.keys / loop.blockKeys + 1) + 2;
  Values found = b.fold(
      steps, {b.constant(0), select({b, maySkip}, blocks, 0).value(), hidden},
      narrow);
  hidden = found[2];
  return {b, found[0]};
}

} // namespace

Values foldVisibleKeys(Evaluator &evaluator, const Attention &attention,
                       const KeyLoop &loop, ValueRange inits,
                       function_ref<Values(Index, Value, ValueRange)> step,
                       function_ref<Value(ValueRange)> getLeastMax) {
  KernelBuilder &b = evaluator.getBuilder();
  int64_t capacity = llvm::divideCeilSigned(attention.keys, loop.blockKeys);
  auto foldBlocks = [&](const Expr &first, const Expr &limit,
                        ValueRange carried, auto visit) {
    if (loop.runBlocks == 0) {
      Index block = b.getPool().getVariable(capacity, first.value());
      return b.choose(
          (first < limit).value(),
          [&] { return visit(block, (limit - first).value(), carried); },
          [&] { return Values(carried); });
    }
    Span runs(llvm::divideCeilSigned(capacity, loop.runBlocks));
    runs.end = emit<arith::DivUIOp>(limit - first + (loop.runBlocks - 1),
                                    loop.runBlocks)
                   .value();
    return b.fold(runs, carried, [&](const Index &run, ValueRange values) {
      Expr block = first + Expr(b, b.materialize(run * loop.runBlocks));
      return visit(b.getPool().getVariable(capacity, block.value()),
                   atMost(limit - block, loop.runBlocks).value(), values);
    });
  };

  Expr blocks(b, b.getSize(divideCeil(attention.liveKeys, loop.blockKeys)));
  Expr begin = blocks.like(0), end = blocks;
  auto bound =
      dyn_cast_or_null<FloatAttr>(getSplatElement(attention.op.getBound()));
  bool skips =
      !(bound && bound.getValue().isNaN()) && attention.keys >= loop.team.size;
  Value hidden = Expr(b, b.zero(b.getF32Type())).like(-kInfinity).value();
  bool hasConditions = !loop.conditions.empty();
  bool findsUnmasked =
      loop.stepUnmasked && (!hasConditions || attention.keys >= loop.team.size);
  std::optional<MaskAnalysis> analysis;
  if (skips || (findsUnmasked && hasConditions))
    analysis.emplace(evaluator, attention, loop);
  if (skips) {
    end = blocks - analysis->countHidden(blocks, /*fromBack=*/true, hidden);
    begin = analysis->countHidden(end, /*fromBack=*/false, hidden);
  }
  Expr part(b, b.materialize(loop.part)), first = begin, limit = end;
  if (int64_t parts = attention.parts; parts > 1) {
    Expr share = atLeast(emit<arith::DivUIOp>(end - begin + (parts - 1), parts),
                         llvm::divideCeilSigned(kMinPartKeys, loop.blockKeys));
    first = atMost(begin + part * share, end);
    limit = atMost(first + share, end);
  }

  // The visible keys come first, and then those before and those after them.
  SmallVector<std::pair<Expr, Expr>, 4> stages = {{first, limit}};
  Values values = inits;
  if (findsUnmasked) {
    Size whole = divideFloor(attention.liveKeys, loop.blockKeys);
    Expr from = first,
         to = atLeast(atMost(limit, {b, b.getSize(whole)}), first);
    if (hasConditions)
      std::tie(from, to) = analysis->findUnmasked(from, to);
    values = foldBlocks(from, to, values, loop.stepUnmasked);
    stages = {{to, limit}};
    if (hasConditions)
      stages.emplace_back(first, from);
    else if (!skips && whole * loop.blockKeys == attention.liveKeys)
      return values;
  }
  int64_t visible = std::ssize(stages);
  if (skips)
    stages.append({{0, begin}, {end, blocks}});
  return b.fold(
      std::ssize(stages), values, [&](const Index &number, ValueRange carried) {
        Expr stage(b, b.materialize(number));
        auto [from, to] = stages.back();
        for (int64_t i : llvm::reverse(llvm::seq(std::ssize(stages) - 1))) {
          from = select(stage == i, stages[i].first, from);
          to = select(stage == i, stages[i].second, to);
        }
        if (!skips)
          return foldBlocks(from, to, carried, step);
        // The first part answers for the hidden keys, by what it has seen
        // itself.
        Expr isHidden = stage > visible - 1;
        Values isDone = b.choose(
            (isHidden & (part == 0) & (from < to)).value(),
            [&] {
              Expr gap = Expr(b, hidden) - Expr(b, getLeastMax(carried));
              return Values{
                  (gap < kUnderflow / attention.op.getRateOrOne()).value()};
            },
            [&] { return Values{isHidden.value()}; });
        Values after =
            foldBlocks(from, select({b, isDone[0]}, from, to), carried, step);
        // The stages share out the blocks, so on average each runs over a
        // third.
        if (loop.runBlocks != 0 && !after.empty()) {
          int64_t runs = llvm::divideCeilSigned(capacity, loop.runBlocks);
          after[0].getDefiningOp()->setAttr(kTripsAttr,
                                            b.getI64IntegerAttr(runs / 3 + 2));
        }
        return after;
      });
}

} // namespace weir::codegen
