//===- Affine.cpp - Recognise `(codes - zero) * scale + offset` -----------===//
// No way of packing is known here. Any expression of weights whose range is
// small is the codes, and what repeats in blocks is a scale, zero or offset.

#include "compiler/Simplify/Narrow/Affine.h"

#include "compiler/Simplify/Narrow/Readers.h"
#include "llvm/ADT/SetVector.h"

namespace weir::simplifier {
using namespace stablehlo;

static constexpr int kMaxDepth = 32;

static int64_t getWidth(Value value) {
  return elementTypeOf(value).getIntOrFloatBitWidth();
}

int64_t Affine::getBits() const {
  if (elementTypeOf(codes).isFloat())
    return getWidth(codes);
  double steps = range.max - range.min;
  return steps < 4 ? 2 : steps < 16 ? 4 : steps < 256 ? 8 : 32;
}

/// Whether `value` is made from a weight or a table, and not only from iotas.
static bool readsData(Value value) {
  constexpr size_t kMaxOps = 256;
  llvm::SetVector<Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t i = 0; i < std::min(ops.size(), kMaxOps); ++i) {
    if (isa<WeightOp, ConstantOp>(ops[i]) && !isSplat(ops[i]))
      return true;
    for (Value operand : ops[i]->getOperands())
      ops.insert(operand.getDefiningOp());
  }
  return false;
}

/// Whether the program rounds only to widen again, and so wants the rounding.
static bool isRoundTrip(ConvertOp op) {
  return getWidth(op) < getWidth(op.getOperand()) &&
         llvm::any_of(op->getUsers(), llvm::IsaPred<ConvertOp>);
}

int64_t AffineMatcher::countDistinct(Value value) {
  return product(countBlocks(shapeOf(value), blocks.get(value)));
}

/// The same numbers, in the type that they had before a lossless conversion.
Value AffineMatcher::undoWidening(Value value) {
  SmallVector<Operation *> moves;
  Value source = value;
  for (Operation *op = value.getDefiningOp();
       isView(op) || isa<DynamicSliceOp, GatherOp>(op);
       op = source.getDefiningOp()) {
    moves.push_back(op);
    source = op->getOperand(0);
  }
  auto convert = source.getDefiningOp<ConvertOp>();
  if (!convert || getWidth(convert.getOperand()) == 1)
    return value;
  source = convert.getOperand();
  bool isLossless =
      elementTypeOf(source).isFloat()
          ? isWideFloat(convert) && getWidth(source) < getWidth(convert)
      : isWideFloat(convert)
          ? Range{-256, 256}.contains(Range::of(source))
          : elementTypeOf(convert).isInteger() && !mayWrap(convert);
  if (!isLossless)
    return value;
  source = undoWidening(source);
  for (Operation *move : llvm::reverse(moves))
    source = moveAlike(b, move, source);
  return source;
}

std::optional<Affine> AffineMatcher::match(Value value, int depth) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  std::optional<Affine> whole = matchCodes(value), parts;
  if (depth < kMaxDepth && getWidth(value) > 1 && countElements(value) > 0 &&
      (elementTypeOf(value).isInteger() || isWideFloat(value)))
    parts = matchOp(value.getDefiningOp(), depth + 1);
  // The difference of two nibbles takes 8 bits, and its parts take 4.
  bool isBetter = parts && (!whole || parts->getBits() < whole->getBits());
  return known[value] = isBetter ? parts : whole;
}

std::optional<Affine> AffineMatcher::matchCodes(Value value) {
  if (getWidth(value) == 1 || isWideFloat(value))
    return std::nullopt;
  Affine affine{value, Range::of(value)};
  if (!llvm::is_contained({2, 4, 8}, affine.getBits()) ||
      countDistinct(value) != countElements(value) || !readsData(value))
    return std::nullopt;
  return affine;
}

std::optional<Affine> AffineMatcher::matchOp(Operation *op, int depth) {
  Value result = op->getResult(0);
  // With 32 bits, only an absurd zero point would wrap.
  if (Type type = elementTypeOf(result);
      type.isInteger() && isElementwise(op) &&
      !(isa<SubtractOp, AddOp>(op) && type.isSignlessInteger() &&
        getWidth(result) >= 32) &&
      mayWrap(op))
    return std::nullopt;
  if (isa<AddOp, SubtractOp, MulOp>(op) ||
      (isa<DivOp>(op) && isWideFloat(result)))
    return matchArithmetic(op, depth);
  if (isa<ConcatenateOp>(op))
    return matchConcatenation(op, depth);
  if (isAnnotation(op))
    return match(op->getOperand(0), depth);
  if (auto convert = dyn_cast<ConvertOp>(op)) {
    if (!isWideFloat(result) &&
        !elementTypeOf(convert.getOperand()).isInteger())
      return std::nullopt;
    std::optional<Affine> affine = match(convert.getOperand(), depth);
    return affine && affine->scale && isRoundTrip(convert) ? std::nullopt
                                                           : affine;
  }
  if (!isView(op) || countElements(result) > countElements(op->getOperand(0)))
    return std::nullopt;
  std::optional<Affine> affine = match(op->getOperand(0), depth);
  if (!affine)
    return std::nullopt;
  b.setInsertionPoint(op);
  affine->codes = moveAlike(b, op, affine->codes);
  for (Value *part : affine->getParts())
    *part = *part ? moveAlike(b, op, *part) : nullptr;
  return affine;
}

std::optional<Affine> AffineMatcher::matchArithmetic(Operation *op, int depth) {
  std::optional<Affine> affine;
  Value other;
  for (unsigned side = 0; !affine && side <= isa<AddOp, MulOp>(op); ++side) {
    other = op->getOperand(1 - side);
    if (countDistinct(other) < countElements(other))
      affine = match(op->getOperand(side), depth);
  }
  if (!affine)
    return std::nullopt;

  b.setInsertionPoint(op);
  auto widen = [&](Value x) { return Expr(b, x).convert(b.getF32Type()); };
  if (isa<MulOp, DivOp>(op)) {
    other = isa<DivOp>(op) ? Value(1 / widen(other)) : undoWidening(other);
    if (affine->offset)
      affine->offset = widen(affine->offset) * widen(other);
    affine->scale =
        affine->scale ? Value(widen(affine->scale) * widen(other)) : other;
    return affine;
  }
  bool isScaled = affine->scale != nullptr, adds = isa<AddOp>(op);
  if (Range range = Range::of(other); !isScaled && range.isPoint()) {
    affine->bias += adds ? -range.min : range.min;
    return affine;
  }
  other = undoWidening(other);
  if (adds != isScaled)
    other = -(isWideFloat(other) ? Expr(b, other) : widen(other));
  Value &sum = isScaled ? affine->offset : affine->zero;
  sum = sum ? Value(widen(sum) + widen(other)) : other;
  return affine;
}

std::optional<Affine> AffineMatcher::matchConcatenation(Operation *op,
                                                        int depth) {
  SmallVector<Affine, 2> pieces;
  for (Value operand : op->getOperands()) {
    std::optional<Affine> piece = match(operand, depth);
    if (!piece)
      return std::nullopt;
    pieces.push_back(*piece);
  }
  Affine all = pieces.front();
  for (Affine &piece : pieces) {
    all.range = all.range | piece.range;
    auto isAlike = [](Value *own, Value *first) { return !*own == !*first; };
    Type type = elementTypeOf(piece.codes), first = elementTypeOf(all.codes);
    if (piece.bias != all.bias || all.getBits() > 8 ||
        !llvm::equal(piece.getParts(), all.getParts(), isAlike) ||
        (type != first && (type.isFloat() || first.isFloat())))
      return std::nullopt;
  }

  b.setInsertionPoint(op);
  int64_t dim = cast<ConcatenateOp>(op).getDimension();
  auto join = [&](Value Affine::*member, Type mixed) -> Value {
    // The halves of a block may each be scaled on their own.
    if (Expr first(b, pieces.front().*member);
        blocks.get(first)[dim] == 0 && llvm::all_of(pieces, [&](Affine &piece) {
          return areEquivalent(piece.*member, first);
        }))
      return first.slice(dim, 0, 1).broadcast(shapeOf(op->getResult(0)),
                                              getOtherDims(first.rank(), {}));
    auto types = llvm::map_to_vector(
        pieces, [&](Affine &piece) { return elementTypeOf(piece.*member); });
    SmallVector<Expr> parts;
    for (Affine &piece : pieces)
      parts.push_back(Expr(b, piece.*member)
                          .convert(llvm::all_equal(types) ? types[0] : mixed));
    return concatenate(parts, dim);
  };
  all.codes = join(&Affine::codes, b.getI64Type());
  for (auto member : {&Affine::scale, &Affine::zero, &Affine::offset})
    if (all.*member)
      all.*member = join(member, b.getF32Type());
  return all;
}

} // namespace weir::simplifier
