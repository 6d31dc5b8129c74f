//===- LiftGathers.cpp - Dequantize a whole stack, then pick from it ------===//
// A scan over layers, a choice of experts and an embedding all pick their codes
// and scales first, and dequantize what they picked. `raise-dequantize` needs a
// constant expression, so the arithmetic moves in front of the picking:
//   convert(codes[i]) * scales[i]  =>  (convert(codes) * scales)[i]
// Expects: core ops, before partitioning. Ensures: that order, for any narrow
// weight that a product reads.

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Simplify/Narrow/Affine.h"
#include "compiler/Simplify/Narrow/Passes.h"
#include "compiler/Simplify/Narrow/Readers.h"
#include "compiler/Simplify/Passes.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// A gather or a dynamic slice of whole entries along the first dimension.
struct Pick {
  static std::optional<Pick> match(Operation *op);
  Value getIndices() const { return op->getOperand(1); }
  int64_t countEntries() const { return shapeOf(op->getOperand(0))[0]; }

  Operation *op = nullptr;
  /// The leading dimensions of the result, which run along the indices.
  ArrayRef<int64_t> batch;
  /// As many, or none for a single index, whose dimensions are not special.
  int64_t lead = 0;
};

std::optional<Pick> Pick::match(Operation *op) {
  if (!isa<GatherOp, DynamicSliceOp>(op) || rankOf(op->getOperand(0)) == 0 ||
      countElements(op->getResult(0)) == 0)
    return std::nullopt;
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  Shape entry = joinDims(1, shapeOf(op->getOperand(0)).drop_front());
  if (isa<DynamicSliceOp>(op))
    return shape == ArrayRef(entry) ? std::optional(Pick{op}) : std::nullopt;
  Indexing indexing(op);
  ArrayRef<int64_t> dims = indexing.packedWindowDims;
  ArrayRef<int64_t> batch = shape.drop_back(dims.size());
  if (indexing.windowShape != entry || !indexing.operandBatchDims.empty() ||
      !llvm::equal(indexing.startDims, Shape{0}) ||
      (!dims.empty() && dims.front() != std::ssize(batch)))
    return std::nullopt;
  return Pick{op, batch, product(batch) == 1 ? 0 : std::ssize(batch)};
}

bool pickAlike(const Pick &left, const Pick &right) {
  return left.op->getName() == right.op->getName() &&
         left.countEntries() == right.countEntries() &&
         left.batch == right.batch &&
         areEquivalent(left.getIndices(), right.getIndices());
}

/// A mask with no filler changes no element that is needed.
Value skipMasks(Value value) {
  for (MaskOp mask;
       (mask = value.getDefiningOp<MaskOp>()) && !mask.getFiller();)
    value = mask.getSource();
  return value;
}

/// Whether `op` treats each position in the first `lead` dimensions on its own.
bool keepsLeadingDims(Operation *op, int64_t lead) {
  Value result = op->getResult(0);
  if (!isElementwise(op) &&
      !isa<ConcatenateOp, ReshapeOp, TransposeOp, SliceOp, BroadcastInDimOp>(
          op))
    return false;
  if (rankOf(result) < lead || shapeOf(result).take_front(lead) !=
                                   shapeOf(op->getOperand(0)).take_front(lead))
    return false;
  ArrayRef<int64_t> dims;
  if (auto transpose = dyn_cast<TransposeOp>(op))
    dims = transpose.getPermutation();
  else if (auto broadcast = dyn_cast<BroadcastInDimOp>(op))
    dims = broadcast.getBroadcastDimensions();
  else if (auto concatenate = dyn_cast<ConcatenateOp>(op))
    return std::cmp_greater_equal(concatenate.getDimension(), lead);
  else
    return true;
  return llvm::equal(dims.take_front(lead), llvm::seq(lead));
}

class Lifter {
public:
  explicit Lifter(ModuleOp module)
      : b(module.getLoc(), module.getContext()), readers(module), matcher(b) {
    module.walk([&](Operation *op) { analyze(op); });
  }

  void run() {
    // Backwards, to take in all the arithmetic that a dequantize can.
    for (Operation *op : llvm::reverse(ends))
      tryToLift(op->getResult(0));
  }

  bool isIdle() const { return ends.empty(); }

private:
  /// A value that is the same function of each entry that `pick` picks.
  struct Picked {
    Pick pick;
    /// The constant with the codes, if there are any.
    Value codes;
    int depth = 0;
    /// After `jnp.take`: along the indices, whether each is in range. Elsewhere
    /// the value has a filler, and can be lifted only if that has become NaN.
    Value isFound;
    bool isNanElsewhere = false;
  };

  void analyze(Operation *op) {
    constexpr int kMaxDepth = 64;
    if (op->getNumResults() != 1 || op->getNumOperands() == 0)
      return;
    Value result = op->getResult(0);
    if (readers.isConstant(result))
      return;
    if (std::optional<Pick> pick = Pick::match(op)) {
      if (Value stack = op->getOperand(0); readers.isConstant(stack))
        picked[result] = {*pick, isWideFloat(stack) ? nullptr : stack};
      return;
    }
    if (auto select = dyn_cast<SelectOp>(op); select && analyzeFill(select))
      return;
    std::optional<Picked> all;
    SmallVector<Value> constants;
    for (Value operand : llvm::map_range(op->getOperands(), skipMasks)) {
      if (readers.isConstant(operand)) {
        constants.push_back(operand);
        continue;
      }
      auto found = picked.find(operand);
      if (found == picked.end() ||
          (all && !pickAlike(all->pick, found->second.pick)))
        return;
      const Picked &own = found->second;
      all = all.value_or(own);
      if (own.isFound && all->isFound &&
          !areEquivalent(own.isFound, all->isFound))
        return;
      all->isFound = all->isFound ? all->isFound : own.isFound;
      all->isNanElsewhere |= own.isNanElsewhere;
      all->depth = std::max(all->depth, own.depth + 1);
      if (!all->codes ||
          (own.codes && countElements(own.codes) > countElements(all->codes)))
        all->codes = own.codes;
    }
    if (!all || all->depth > kMaxDepth || countElements(result) == 0 ||
        !keepsLeadingDims(op, all->pick.lead))
      return;
    for (Value constant : constants)
      for (int64_t dim : llvm::seq(all->pick.lead))
        if (matcher.blocks.get(constant)[dim] != 0)
          return;
    all->isNanElsewhere &=
        isWideFloat(result) &&
        (isView(op) || isa<ConvertOp, AddOp, SubtractOp, MulOp, DivOp>(op));
    picked[result] = *all;
    if (all->codes && isWideFloat(result) && !isView(op) &&
        (!all->isFound || all->isNanElsewhere))
      ends.push_back(op);
  }

  /// Whether `op` is the select with which `jnp.take` ends.
  bool analyzeFill(SelectOp op) {
    Value taken = skipMasks(op.getOperand(1));
    auto spread = skipMasks(op.getPred()).getDefiningOp<BroadcastInDimOp>();
    TypedAttr filler = getSplatElement(
        lookThrough<BroadcastInDimOp, MaskOp>(op.getOperand(2)));
    if (!picked.contains(taken) || !taken.getDefiningOp<GatherOp>() ||
        !spread || !filler)
      return false;
    Picked own = picked.at(taken);
    own.isFound = spread.getOperand();
    if (shapeOf(own.isFound) != own.pick.batch ||
        !llvm::equal(spread.getBroadcastDimensions(),
                     llvm::seq(rankOf(own.isFound))))
      return false;
    auto real = dyn_cast<FloatAttr>(filler);
    own.isNanElsewhere = real && real.getValue().isNaN();
    picked[op] = own;
    fills.insert(op);
    return true;
  }

  /// Whether a product reads what `codes` decode to, other than by a gather.
  bool isMultiplied(Value codes, DenseSet<Value> &seen) {
    return seen.insert(codes).second &&
           llvm::any_of(codes.getUsers(), [&](Operation *user) {
             if (user->getNumResults() != 1)
               return false;
             Value result = user->getResult(0);
             return readers.isConstant(result)
                        ? seen.size() < 256 && isMultiplied(result, seen)
                        : isa<DotGeneralOp>(user);
           });
  }

  void tryToLift(Value value) {
    const Picked &own = picked.at(value);
    const Pick &pick = own.pick;
    // A lookup alone decodes only a few rows, and needs no help. But a tied
    // embedding should share its words with the product, and its scales too,
    // and a table of codes that are narrower than a byte should be packed.
    Operation *op = value.getDefiningOp();
    bool isSubByte = Affine{own.codes, Range::of(own.codes)}.getBits() < 8;
    if (DenseSet<Value> seen;
        !readers.get(value).isMultiplied &&
        ((!isSubByte && !isMultiplied(own.codes, seen)) || done.contains(op) ||
         llvm::any_of(op->getOperands(), [&](Value x) {
           return readers.isConstant(skipMasks(x));
         })))
      return;
    while (value.hasOneUse() &&
           isa<ReshapeOp, TransposeOp>(*value.user_begin()) &&
           picked.contains(value.user_begin()->getResult(0)))
      value = value.user_begin()->getResult(0);

    b.setLoc(op->getLoc());
    b.setInsertionPointAfterValue(value);
    DenseMap<Value, Value> lifted;
    Value stack = lift(value, pick, lifted);
    if (!matcher.match(stack))
      return;
    for (Value part : llvm::make_first_range(lifted))
      done.insert(part.getDefiningOp());
    b.setInsertionPointAfterValue(stack);
    Expr entries = pickFrom(stack, pick);
    if (own.isFound) {
      Shape dims = getOtherDims(rankOf(own.isFound), {});
      entries = select(Expr(b, own.isFound).broadcast(entries.shape(), dims),
                       entries, NAN);
    }
    value.replaceAllUsesWith(entries.reshape(shapeOf(value)));
  }

  /// `value` for every entry, with one dimension in place of the leading ones.
  Value lift(Value value, const Pick &pick, DenseMap<Value, Value> &lifted) {
    value = skipMasks(value);
    if (Value known = lifted.lookup(value))
      return known;
    Operation *op = value.getDefiningOp();
    int64_t lead = pick.lead;
    ArrayRef<int64_t> rest = shapeOf(value).drop_front(lead);
    Shape shape = joinDims(pick.countEntries(), rest);
    if (readers.isConstant(value)) {
      Expr entry(b, value);
      for (int64_t dim : llvm::seq(lead))
        entry = entry.slice(dim, 0, 1);
      return entry.reshape(rest).broadcast(shape,
                                           getOtherDims(std::ssize(shape), 0));
    }
    if (fills.contains(op))
      return lift(op->getOperand(1), pick, lifted);
    if (isa<GatherOp, DynamicSliceOp>(op))
      return lifted[value] = Expr(b, op->getOperand(0)).reshape(shape);

    Values operands;
    for (Value operand : op->getOperands())
      operands.push_back(lift(operand, pick, lifted));
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(typeOf(value).clone(shape));
    auto replaceLead = [&](ArrayRef<int64_t> old, int64_t first,
                           int64_t shift) {
      Shape entries = {first};
      for (int64_t entry : old.drop_front(lead))
        entries.push_back(entry + shift);
      return entries;
    };
    if (auto view = dyn_cast<TransposeOp>(copy)) {
      view.setPermutation(replaceLead(view.getPermutation(), 0, 1 - lead));
    } else if (auto view = dyn_cast<BroadcastInDimOp>(copy)) {
      view.setBroadcastDimensions(
          replaceLead(view.getBroadcastDimensions(), 0, 1 - lead));
    } else if (auto view = dyn_cast<SliceOp>(copy)) {
      view.setStartIndices(replaceLead(view.getStartIndices(), 0, 0));
      view.setLimitIndices(replaceLead(view.getLimitIndices(), shape[0], 0));
      view.setStrides(replaceLead(view.getStrides(), 1, 0));
    } else if (auto join = dyn_cast<ConcatenateOp>(copy)) {
      join.setDimension(join.getDimension() + 1 - lead);
    }
    return lifted[value] = copy->getResult(0);
  }

  Expr pickFrom(Value stack, const Pick &pick) {
    // A single index left its own dimensions of size 1 in the stack.
    Expr x(b, stack);
    ArrayRef<int64_t> entry = x.shape().drop_front();
    while (pick.lead == 0 && !entry.empty() && entry.front() == 1)
      entry = entry.drop_front();
    x = x.reshape(joinDims(pick.countEntries(), entry));
    Expr indices(b, pick.getIndices());
    if (isa<DynamicSliceOp>(pick.op)) {
      Values starts(x.rank(), Expr(0).like(indices));
      starts[0] = indices;
      return x.make<DynamicSliceOp>(x.get(), starts, joinDims(1, entry));
    }
    auto gather = cast<GatherOp>(b.clone(*pick.op));
    Shape shape = joinDims(pick.batch, entry);
    gather->setOperand(0, x);
    gather.getResult().setType(x.type().clone(shape));
    gather.setSliceSizes(joinDims(1, entry));
    gather.setDimensionNumbersAttr(GatherDimensionNumbersAttr::get(
        b.getContext(),
        llvm::to_vector(llvm::seq(std::ssize(pick.batch), std::ssize(shape))),
        {0}, {}, {}, {0}, gather.getDimensionNumbers().getIndexVectorDim()));
    return {b, gather};
  }

  ImplicitLocOpBuilder b;
  ReaderAnalysis readers;
  AffineMatcher matcher;
  DenseMap<Value, Picked> picked;
  /// The ops whose results may be dequantized entries, in order.
  SmallVector<Operation *> ends;
  DenseSet<Operation *> fills, done;
};

} // namespace

LogicalResult liftGathers(ModuleOp module) {
  Lifter lifter(module);
  if (lifter.isIdle())
    return success();
  lifter.run();
  return removeDeadValues(module);
}

} // namespace weir::simplifier
