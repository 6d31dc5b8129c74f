//===- UpdateStacksInPlace.cpp - Write only what changes in a stack -------===//
// A scan over layers takes row `i` of a stacked cache, changes a little of it,
// and writes all of it to row `i` of a second stack. Two rewrites leave one
// stack, and write only the change.
//
// A carried stack whose every row is overwritten, one in each iteration, may
// start with any contents. So it can start as a stack that the loop reads at
// the same rows, and be read in its place:
//   ys = zeros; repeat { ys = update(ys, f(slice(xs, i)), i) }
//   => ys = xs; repeat { ys = update(ys, f(slice(ys, i)), i) }
//
// An update of a slice that is then written back can go straight to the stack:
//   row = update(slice(ys, i), new, p); ys = update(ys, row, i)
//   => ys = update(ys, new, i, p);      row = slice(ys, i)
//
// Expects: simplified core ops. Ensures: no rewrite makes a stack live past its
// own update, which would take a copy of all of it.

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Simplify/Induction.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
namespace {

using namespace stablehlo;

bool isUpdate(Operation *op) {
  return op && getTiedOperands(op).size() == 1 &&
         countElements(op->getResult(0)) > 0;
}

bool areEqual(Value index, Value other) {
  if (index == other)
    return true;
  std::optional<Induction> induction = getInduction(index);
  return induction && induction == getInduction(other);
}

/// `stack.at[i].set(row)` is a scatter, which drops a row that is out of
/// bounds. With a counter that stays in bounds, it is an update of a slice.
void replaceIfInBounds(ScatterOp op) {
  Indexing indexing(op);
  Block &body = op.getUpdateComputation().front();
  std::optional<Induction> index = getInduction(indexing.indices);
  if (!isUpdate(op) || !index || !index->loop ||
      indexing.startDims.size() != 1 ||
      body.back().getOperand(0) != body.getArgument(1))
    return;
  int64_t dim = indexing.startDims[0];
  if (!index->isWithin(0, shapeOf(indexing.operand)[dim] -
                              indexing.windowShape[dim]))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Expr start = Expr(b, indexing.indices).reshape({});
  Values starts(rankOf(indexing.operand), Expr(0).like(start));
  starts[dim] = start;
  op->replaceAllUsesWith(DynamicUpdateSliceOp::create(
      b, indexing.operand.getType(), indexing.operand,
      Expr(b, indexing.packed).reshape(indexing.windowShape), starts));
  op.erase();
}

/// The dimension of `slice` for each dimension of `row`, if `row` has the same
/// shape but for dimensions of size one that it leaves out.
std::optional<Shape> matchDims(ArrayRef<int64_t> row, ArrayRef<int64_t> slice) {
  Shape dims(row.size());
  size_t unmatched = row.size();
  for (int64_t dim = std::ssize(slice); dim-- > 0;) {
    if (unmatched > 0 && row[unmatched - 1] == slice[dim])
      dims[--unmatched] = dim;
    else if (slice[dim] != 1)
      return std::nullopt;
  }
  return unmatched == 0 ? std::optional(dims) : std::nullopt;
}

/// The dimensions along which `slice` leaves out some of its operand.
Shape getCutDims(DynamicSliceOp slice) {
  Shape dims;
  for (auto [dim, size] : llvm::enumerate(shapeOf(slice)))
    if (size < shapeOf(slice.getOperand())[dim])
      dims.push_back(static_cast<int64_t>(dim));
  return dims;
}

/// A scatter drops what is outside the slice. On the stack it does the same
/// only if its indices run along whole dimensions.
bool canLift(ScatterOp op, DynamicSliceOp slice, ArrayRef<int64_t> dims) {
  Indexing indexing(op);
  auto indexed =
      pick(dims, joinDims(indexing.startDims, indexing.operandBatchDims));
  return elementTypeOf(indexing.indices).getIntOrFloatBitWidth() >= 32 &&
         countElements(indexing.indices) > 0 &&
         llvm::all_of(getCutDims(slice), [&](int64_t dim) {
           return shapeOf(slice)[dim] == 1 &&
                  shapeOf(slice.getOperand())[dim] <= INT32_MAX &&
                  !llvm::is_contained(indexed, dim);
         });
}

/// A slice, and the updates that make of it what is written back.
struct Chain {
  DynamicSliceOp slice;
  /// In order, each with the slice's dimensions that its own stand for.
  SmallVector<std::pair<Operation *, Shape>> updates;
};

/// The chain that `writeBack` stores where it was read, though perhaps in
/// another stack.
std::optional<Chain> findChain(DynamicUpdateSliceOp writeBack) {
  ArrayRef<int64_t> shape = shapeOf(writeBack.getUpdate());
  Chain chain;
  Operation *op = lookThrough<ReshapeOp>(writeBack.getUpdate()).getDefiningOp();
  for (; isUpdate(op) && op->getBlock() == writeBack->getBlock();
       op = lookThrough<ReshapeOp>(op->getOperand(0)).getDefiningOp()) {
    std::optional<Shape> dims = matchDims(shapeOf(op->getResult(0)), shape);
    if (!dims)
      return std::nullopt;
    chain.updates.emplace_back(op, *dims);
  }
  std::ranges::reverse(chain.updates);
  chain.slice = dyn_cast_or_null<DynamicSliceOp>(op);
  if (!chain.slice || chain.updates.empty() || shapeOf(chain.slice) != shape ||
      chain.slice.getOperand().getType() != writeBack.getType())
    return std::nullopt;
  for (int64_t dim : getCutDims(chain.slice))
    if (!areEqual(chain.slice.getStartIndices()[dim],
                  writeBack.getStartIndices()[dim]))
      return std::nullopt;
  for (auto &[update, dims] : chain.updates)
    if (auto scatter = dyn_cast<ScatterOp>(update);
        scatter && !canLift(scatter, chain.slice, dims))
      return std::nullopt;
  return chain;
}

/// Where a window at `start` really starts, if `limit` is the most allowed.
Expr clampStart(Expr start, int64_t limit, Type type) {
  if (start.element().getIntOrFloatBitWidth() < 64 &&
      (!start.element().isSignlessInteger(32) || limit > INT32_MAX))
    start = start.convert(start.builder().getI64Type());
  return min(max(start, 0), static_cast<double>(limit)).convert(type);
}

Expr getStart(ImplicitLocOpBuilder &b, DynamicSliceOp slice, int64_t dim,
              Type type) {
  return clampStart({b, slice.getStartIndices()[dim]},
                    shapeOf(slice.getOperand())[dim] - shapeOf(slice)[dim],
                    type);
}

/// Each `lift` does to `stack` what `op` does to `slice` of it.
Value lift(ImplicitLocOpBuilder &b, DynamicUpdateSliceOp op, Value stack,
           DynamicSliceOp slice, ArrayRef<int64_t> dims) {
  Type type =
      b.getIntegerType(std::ranges::max(shapeOf(stack)) > INT32_MAX ? 64 : 32);
  Shape shape(rankOf(stack), 1);
  SmallVector<std::optional<Expr>> offsets(rankOf(stack));
  for (auto [dim, size, start] :
       llvm::zip_equal(dims, shapeOf(op.getUpdate()), op.getStartIndices())) {
    shape[dim] = size;
    if (int64_t limit = shapeOf(slice)[dim] - size; limit > 0)
      offsets[dim] = clampStart({b, start}, limit, type);
  }
  for (int64_t dim : getCutDims(slice)) {
    Expr start = getStart(b, slice, dim, type);
    std::optional<Expr> &offset = offsets[dim];
    offset = offset ? start + *offset : start;
  }
  Values starts;
  for (const std::optional<Expr> &offset : offsets)
    starts.push_back(offset ? *offset : Expr::full(b, getScalarType(type), 0));
  return DynamicUpdateSliceOp::create(b, stack.getType(), stack,
                                      Expr(b, op.getUpdate()).reshape(shape),
                                      starts);
}

Value lift(ImplicitLocOpBuilder &b, ScatterOp op, Value stack,
           DynamicSliceOp slice, ArrayRef<int64_t> dims) {
  Indexing indexing(op);
  int64_t vectorDim = indexing.indexVectorDim;
  Expr indices(b, indexing.indices);
  if (vectorDim == indices.rank())
    indices = indices.reshape(joinDims(indices.shape(), 1));
  Shape partShape(indices.shape()), cutDims = getCutDims(slice);
  partShape[vectorDim] = 1;
  SmallVector<Expr> parts;
  for (int64_t dim : cutDims)
    parts.push_back(
        getStart(b, slice, dim, indices.element()).broadcast(partShape));
  parts.push_back(indices);
  indices = concatenate(parts, vectorDim);

  Shape inserted = joinDims(getOtherDims(rankOf(stack), dims),
                            pick(dims, indexing.collapsedDims));
  llvm::sort(inserted);
  auto lifted = cast<ScatterOp>(b.clone(*op));
  lifted->setOperands({stack, indices, indexing.packed});
  lifted->getResult(0).setType(stack.getType());
  lifted.setIndicesAreSorted(false);
  lifted.setScatterDimensionNumbersAttr(ScatterDimensionNumbersAttr::get(
      b.getContext(), indexing.packedWindowDims, inserted,
      pick(dims, indexing.operandBatchDims), indexing.indexBatchDims,
      joinDims(cutDims, pick(dims, indexing.startDims)), vectorDim));
  return lifted.getResult(0);
}

/// Whether the buffer of `value` is meant for `result`: as a donated input, or
/// as what an outer loop carries.
bool isReplacedBy(Value value, Value result) {
  if (OpOperand *donated = getDonatedResult(value))
    return donated->get() == result;
  auto carried = dyn_cast<BlockArgument>(value);
  Operation *owner = carried ? carried.getOwner()->getParentOp() : nullptr;
  return owner && isLoop(owner) &&
         getYield(owner)->getOperand(carried.getArgNumber()) == result;
}

/// The dimension along which `update` overwrites another row in each iteration
/// of `loop`, and in the end all rows.
std::optional<int64_t> findSweptDim(RepeatOp loop,
                                    DynamicUpdateSliceOp update) {
  if (loop->hasAttr(kTripCountAttr))
    return std::nullopt;
  for (auto [dim, start] : llvm::enumerate(update.getStartIndices())) {
    Shape row(shapeOf(update));
    int64_t rows = std::exchange(row[dim], 1);
    if (shapeOf(update.getUpdate()) != ArrayRef(row))
      continue;
    std::optional<Induction> index = getInduction(start);
    if (index && index->loop == loop && std::abs(index->step) == 1 &&
        std::cmp_equal(loop.getCount(), rows) && index->isWithin(0, rows - 1))
      return dim;
  }
  return std::nullopt;
}

/// The ops that `op` depends on, among those of its block from `first` on.
DenseSet<Operation *> findAncestors(Operation *op, Operation *first) {
  DenseSet<Operation *> ancestors;
  for (SmallVector<Operation *> pending = {op}; !pending.empty();)
    for (Value used : getUsedValues(pending.pop_back_val()))
      if (Operation *producer = used.getDefiningOp();
          producer && producer->getBlock() == op->getBlock() &&
          !producer->isBeforeInBlock(first) &&
          ancestors.insert(producer).second)
        pending.push_back(producer);
  return ancestors;
}

/// Fusion copies a slice into the kernels that read it. Whether all of those
/// can run before `writer`, which overwrites the slice's operand.
bool isReadBefore(DynamicSliceOp slice, Operation *writer) {
  Block *block = writer->getBlock();
  DenseSet<Operation *> ancestors = findAncestors(writer, slice);
  // If nothing in the block waits for the writer, any reader can go first,
  // except another update, which may have readers of its own to wait for.
  bool isLast = isUpdate(writer) && writer->hasOneUse() &&
                *writer->user_begin() == &block->back();
  if (isLast)
    writer->moveBefore(&block->back());
  SetVector<Operation *> readers(llvm::from_range, slice->getUsers());
  for (size_t i = 0; i < readers.size(); ++i) {
    Operation *reader = block->findAncestorOpInBlock(*readers[i]);
    if (reader == writer && isUpdate(writer))
      continue;
    if (!reader || reader == writer)
      return false;
    bool isAncestor = ancestors.contains(reader);
    if (!isAncestor && (!isLast || isUpdate(reader)))
      return false;
    if (isComputation(reader) && !isDominant(reader) &&
        (!isAncestor || isFree(reader) ||
         countElements(reader->getResult(0)) == 1))
      readers.insert_range(reader->getUsers());
  }
  return true;
}

/// Copies each slice of `stack` that could otherwise be read only after `stack`
/// is overwritten.
void saveLateSlices(Value stack) {
  SmallVector<Operation *> users(stack.getUsers());
  for (Operation *user : users) {
    auto slice = dyn_cast<DynamicSliceOp>(user);
    if (!slice || llvm::all_of(users, [&](Operation *other) {
          return other->getBlock() != slice->getBlock() ||
                 !(isLoop(other) ||
                   llvm::is_contained(getTiedOperands(other), stack)) ||
                 isReadBefore(slice, other);
        }))
      continue;
    ImplicitLocOpBuilder b(slice.getLoc(), slice->getNextNode());
    auto barrier = FusionBarrierOp::create(b, slice.getResult());
    barrier->setAttr(kSiblingsAttr, DistinctAttr::create(b.getUnitAttr()));
    slice.getResult().replaceAllUsesExcept(barrier, barrier);
  }
}

class StackRewriter {
public:
  explicit StackRewriter(func::FuncOp function) : function(function) {
    function.walk([&](TransferOp) { hasTransfers = true; });
  }

  /// Returns whether the function has changed.
  bool run() {
    function.walk(replaceIfInBounds);
    function.walk([&](RepeatOp loop) {
      for (BlockArgument carried : loop.getBody().getArguments())
        shareStack(loop, carried);
    });
    // A rewrite erases only the op itself, and ops before it.
    function.walk([&](DynamicUpdateSliceOp op) { liftChain(op); });
    llvm::for_each(stacks, saveLateSlices);
    return !stacks.empty();
  }

private:
  /// The stack that `update` should overwrite, if that saves copies or memory.
  Value findSource(RepeatOp loop, DynamicUpdateSliceOp update,
                   Value result) const {
    // What is made from weights alone is on every device that reads it, but a
    // carried value is on one.
    if (std::optional<Chain> chain = findChain(update)) {
      Value source = chain->slice.getOperand();
      bool isPlaced =
          isa<BlockArgument>(source) || source.getDefiningOp<TransferOp>();
      return isPlaced || !hasTransfers ? source : nullptr;
    }
    for (auto slice : loop.getBody().getOps<DynamicSliceOp>())
      if (!hasTransfers && isReplacedBy(slice.getOperand(), result))
        return slice.getOperand();
    return nullptr;
  }

  void shareStack(RepeatOp loop, BlockArgument carried) {
    unsigned index = carried.getArgNumber();
    auto update =
        getYield(loop)->getOperand(index).getDefiningOp<DynamicUpdateSliceOp>();
    if (!update || !update->hasOneUse() || !carried.hasOneUse() ||
        update.getOperand() != carried)
      return;
    std::optional<int64_t> dim = findSweptDim(loop, update);
    Value source =
        dim ? findSource(loop, update, loop.getResult(index)) : nullptr;
    if (!dim || !source || source.getType() != carried.getType() ||
        source.getParentBlock() == carried.getOwner())
      return;
    auto isInside = [&](OpOperand &use) {
      return loop->isProperAncestor(use.getOwner());
    };
    for (OpOperand &use : llvm::make_filter_range(source.getUses(), isInside))
      if (auto slice = dyn_cast<DynamicSliceOp>(use.getOwner());
          !slice || slice->getBlock() != carried.getOwner() ||
          shapeOf(slice)[*dim] != 1 ||
          !areEqual(slice.getStartIndices()[*dim],
                    update.getStartIndices()[*dim]))
        return;
    source.replaceUsesWithIf(carried, isInside);
    loop->setOperand(index, source);
    stacks.insert(carried);
  }

  void liftChain(DynamicUpdateSliceOp writeBack) {
    std::optional<Chain> chain = findChain(writeBack);
    Value stack = writeBack.getOperand();
    if (!chain || chain->slice.getOperand() != stack)
      return;
    // The stack will be overwritten earlier, so it must have been read by then.
    Operation *first = chain->updates.front().first;
    for (Operation *user : stack.getUsers())
      if (user != writeBack && (!isa<DynamicSliceOp>(user) ||
                                user->getBlock() != first->getBlock() ||
                                !user->isBeforeInBlock(first)))
        return;

    stacks.insert(stack);
    for (auto &[update, dims] : chain->updates) {
      ImplicitLocOpBuilder b(update->getLoc(), update);
      auto scatter = dyn_cast<ScatterOp>(update);
      stack = scatter ? lift(b, scatter, stack, chain->slice, dims)
                      : lift(b, cast<DynamicUpdateSliceOp>(update), stack,
                             chain->slice, dims);
      stacks.insert(stack);
      Operation *slice = b.clone(*chain->slice);
      slice->setOperand(0, stack);
      Value row = update->getResult(0);
      row.replaceAllUsesWith(
          Expr(b, slice->getResult(0)).reshape(shapeOf(row)));
    }
    writeBack.replaceAllUsesWith(stack);
    erase(writeBack);
    for (auto &[update, dims] : chain->updates)
      erase(update);
  }

  /// Erases an unused op, and the slices and reshapes that only it reads.
  void erase(Operation *op) {
    SetVector<Operation *> producers;
    for (Value operand : op->getOperands())
      if (isa_and_present<ReshapeOp, DynamicSliceOp>(operand.getDefiningOp()) &&
          llvm::all_equal(operand.getUsers()))
        producers.insert(operand.getDefiningOp());
    stacks.remove(op->getResult(0));
    op->erase();
    for (Operation *producer : producers)
      erase(producer);
  }

  func::FuncOp function;
  bool hasTransfers = false;
  /// The values that have gained a slice or an update.
  SetVector<Value> stacks;
};

} // namespace

LogicalResult updateStacksInPlace(ModuleOp module) {
  bool hasChanged = false;
  for (auto function : module.getOps<func::FuncOp>())
    hasChanged |= StackRewriter(function).run();
  return hasChanged ? simplify(module) : success();
}

} // namespace weir::simplifier
