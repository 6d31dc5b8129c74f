//===- RegroupLongRows.cpp - The levels of reductions that suit a GPU -----===//
// `split-reductions` makes levels for a few cores, to which a dispatch costs
// little. A GPU needs more blocks, and fewer launches. In this order:
//
// 1. The levels of a running sum along rows become one `codegen.scan`, after a
//    launch that sums the blocks of long rows.
// 2. Each pass over a few long rows becomes a launch that reduces blocks.
// 3. The short reduction that finishes such a pass moves into its readers,
//    where each group of threads repeats it. Each kernel has its own order, so
//    a sum of floats is only ever repeated in one.
//
// A softmax of one long row then takes three launches. Expects: no
// configurations yet. A dispatch that has one is left alone.

#include "compiler/Analysis/Scans.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Configure/Configure.h"
#include "compiler/Codegen/Gpu/Launches/Inlining.h"
#include "compiler/Codegen/Gpu/Launches/Splitter.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::gpu {
namespace {

using namespace stablehlo;
using fusion::DispatchOp;
using fusion::Kind;

Operation *getYield(DispatchOp dispatch) {
  return dispatch.getBody().front().getTerminator();
}

/// The result of another dispatch that `value`, in a body, stands for.
OpResult getSource(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Value input = argument ? argument.getOwner()->getParentOp()->getOperand(
                               argument.getArgNumber())
                         : nullptr;
  return input && input.getDefiningOp<DispatchOp>() ? cast<OpResult>(input)
                                                    : nullptr;
}

/// Whether `dispatch` is a loop that loses nothing if it is run row by row.
bool isPlainLoop(DispatchOp dispatch) {
  return dispatch.getKind() == Kind::Loop && !dispatch.getConfig() &&
         dispatch.getOps<TransposeOp>().empty();
}

/// The ops of a body that need any of `values`, apart from its yield.
llvm::SetVector<Operation *> getDependents(ValueRange values) {
  llvm::SetVector<Operation *> found;
  for (Value value : values)
    found.insert_range(value.getUsers());
  for (size_t i = 0; i < found.size(); ++i)
    found.insert_range(found[i]->getUsers());
  found.remove_if(llvm::IsaPred<fusion::YieldOp>);
  return found;
}

/// Rows, and the blocks into which they are cut.
struct Blocks {
  /// `x` as [rows..., blocks, block], with `filler` after each row.
  Expr cut(Expr x, Value filler) const {
    x = x.reshape(joinDims(rows.shape, length));
    Shape zeros(x.rank()), high = zeros;
    high.back() = getCount() * block - length;
    if (high.back() > 0)
      x = x.make<PadOp>(x.get(), filler, zeros, high, zeros);
    return x.reshape(joinDims(rows.shape, {getCount(), block}));
  }

  /// Reduces the last dimension of `inputs`, which are blocks or their results.
  ReduceOp reduce(ImplicitLocOpBuilder &b, ValueRange inputs, ValueRange inits,
                  Region &body) const {
    auto op = ReduceOp::create(b, inputs, inits, rankOf(inputs[0]) - 1);
    b.cloneRegionBefore(body, op.getBody(), op.getBody().end());
    setExtents(op, getLive(op.getResult(0)));
    setOperandExtents(op,
                      SmallVector<Extents>(inputs.size(), getLive(inputs[0])));
    return op;
  }

  Extents getLive(Value tensor) const {
    Extents live = getWhole(shapeOf(tensor));
    llvm::copy(rows.extents, live.begin());
    return live;
  }
  int64_t getCount() const { return llvm::divideCeilSigned(length, block); }

  Box rows;
  int64_t length, block;
};

// Running sums.

/// Makes `totals`, which reduces what a loop has stored, part of that loop.
void fuseIntoProducer(DispatchOp totals) {
  auto isInOrder = [](Operation &op) {
    return isElementwise(&op) ||
           isa<ReshapeOp, ConstantOp, ReduceOp, fusion::YieldOp>(op);
  };
  Block &body = totals.getBody().front();
  OpResult source =
      totals.getNumOperands() == 1 ? getSource(body.getArgument(0)) : nullptr;
  auto loop = source ? cast<DispatchOp>(source.getOwner()) : nullptr;
  if (!loop || !isPlainLoop(loop) || !canInline(loop, totals) ||
      !llvm::all_of(body, isInOrder))
    return;

  Operation *yield = getYield(loop);
  ImplicitLocOpBuilder b(totals.getLoc(), yield);
  Value stored = yield->getOperand(source.getResultNumber());
  IRMapping copies;
  copies.map(body.getArgument(0),
             isNarrowFloat(stored)
                 ? ConvertOp::create(b, stored, elementTypeOf(stored))
                 : stored);
  for (Operation &op : body.without_terminator())
    b.clone(op, copies);
  yield->insertOperands(yield->getNumOperands(),
                        copies.lookup(body.back().getOperand(0)));

  b.setInsertionPoint(loop);
  auto both = DispatchOp::create(b, Kind::Rows, yield->getOperandTypes(),
                                 loop.getInputs());
  both->setDiscardableAttrs(loop->getDiscardableAttrDictionary());
  both.setReusable(loop.getReusable());
  both.getBody().takeBody(loop.getBody());
  loop.replaceAllUsesWith(both.getResults().drop_back());
  totals.replaceAllUsesWith(both.getResults().take_back());
  loop.erase();
  totals.erase();
}

/// Whether only elementwise ops and reshapes lie between `op` and the results.
bool hasOnlyEpilogue(Operation *op) {
  return llvm::all_of(getDependents(op->getResults()), [](Operation *next) {
    return isElementwise(next) || isa<ReshapeOp>(next);
  });
}

/// Replaces `last`, which has `kEndsScanAttr`, by a scan of what the first
/// level reads. That leaves the levels between them dead.
void restoreScan(DispatchOp reader, Operation *last, const Machine &machine) {
  int64_t number = cast<IntegerAttr>(last->removeAttr(kEndsScanAttr)).getInt();
  auto getWindowOp = [](Value value) {
    return lookThrough<ConvertOp>(value).getDefiningOp<ReduceWindowOp>();
  };
  OpResult source = getSource(last->getOperand(number));
  auto producer = source ? cast<DispatchOp>(source.getOwner()) : nullptr;
  ReduceWindowOp first = producer && producer.getNumResults() == 1
                             ? getWindowOp(getYield(producer)->getOperand(0))
                             : nullptr;
  if (!first || !canInline(producer, reader))
    return;
  // The window runs along `dim`, and the blocks along the dimension before it.
  Window window = getWindow(first);
  size_t dim = llvm::max_element(window.sizes) - window.sizes.begin();
  Box box = getBox(first.getResult(0));
  Box row = getOperandBox(first, 0).takeBack(box.shape.size() - dim + 1);
  if (!row.isWhole() || product(ArrayRef(box.shape).drop_front(dim + 1)) != 1)
    return;
  Blocks blocks{box.slice(0, dim - 1), row.getCapacity(), 0};
  blocks.block =
      chooseScanBlock(machine, blocks.rows.getCapacity(), blocks.length);

  bool mayBeEpilogue =
      isPlainLoop(reader) && getLoopExtents(reader, box.shape) == box.extents;
  inlineProducer(producer, reader);
  first = getWindowOp(last->getOperand(number));
  ImplicitLocOpBuilder b(first.getLoc(), first);
  Value init = first.getInitValues()[0], totals;
  Expr input = blocks.cut({b, first.getInputs()[0]}, init);
  if (blocks.getCount() > 1)
    totals = extractDispatch(
        reader, blocks.reduce(b, input.get(), init, first.getBody()))[0];
  auto scan = ScanOp::create(b, input.type(), init, totals, input,
                             /*reverse=*/window.low[dim] == 0);
  b.cloneRegionBefore(first.getBody(), scan.getBody(), scan.getBody().end());
  setExtents(scan, blocks.getLive(scan));
  Operation *summer = totals ? reader->getPrevNode() : nullptr;

  Expr result(b, scan);
  result = result.reshape(
      joinDims(blocks.rows.shape, blocks.getCount() * blocks.block));
  if (result.shape().back() != blocks.length)
    result = result.slice(result.rank() - 1, 0, blocks.length);
  Value replacement = result.reshape(box.shape);
  if (replacement != scan)
    setExtents(replacement.getDefiningOp(), box.extents);
  last->replaceAllUsesWith(ValueRange(replacement));
  last->erase();
  if (mayBeEpilogue && hasOnlyEpilogue(scan))
    reader.setKind(Kind::Phase);
  else
    extractDispatch(reader, scan);
  eraseUnused(reader);
  if (summer)
    fuseIntoProducer(cast<DispatchOp>(summer));
}

/// Goes backwards, so that dead levels are erased before they are looked at.
void restoreScans(Block &block, const Machine &machine) {
  for (Operation *op = &block.back(); op;) {
    auto dispatch = dyn_cast<DispatchOp>(op);
    if (dispatch && dispatch->use_empty() && !dispatch.getConfig()) {
      std::exchange(op, op->getPrevNode())->erase();
      continue;
    }
    if (dispatch) {
      Block &body = dispatch.getBody().front();
      auto last = llvm::find_if(
          body, [](Operation &own) { return own.hasAttr(kEndsScanAttr); });
      if (last != body.end()) {
        restoreScan(dispatch, &*last, machine);
        continue;
      }
    }
    op = op->getPrevNode();
  }
}

// Reductions.

/// Whether the results of `op` may depend on how its elements are grouped.
bool isInexact(ReduceOp op) {
  return llvm::any_of(op.getBody().getOps(), [](Operation &step) {
    return !isa<ConstantOp, MaxOp, MinOp, ReturnOp, SelectOp>(step) &&
           elementTypeOf(step.getResult(0)).isFloat();
  });
}

/// Leaves `dispatch` the reductions of its blocks' results.
void splitRows(DispatchOp dispatch, const Machine &machine) {
  RowSpace space(dispatch);
  int64_t length = space.row.getCapacity();
  int64_t block = chooseRowBlock(machine, space.rows.getCapacity(), length);
  if (block == length || !hasWholeRows(dispatch))
    return;
  for (ReduceOp op : getPasses(dispatch)) {
    auto types = llvm::to_vector(op.getResultTypes());
    widenAccumulators(op);
    ImplicitLocOpBuilder b(op.getLoc(), op);
    Blocks blocks{getBox(op.getResult(0)), length, block};
    SmallVector<Value> inputs, inits(op.getInitValues());
    for (auto [input, init] : llvm::zip_equal(op.getInputs(), inits))
      inputs.push_back(blocks.cut({b, input}, init));
    inputs = extractDispatch(dispatch,
                             blocks.reduce(b, inputs, inits, op.getBody()));
    ReduceOp whole = blocks.reduce(b, inputs, inits, op.getBody());
    for (auto [result, total, type] :
         llvm::zip_equal(op.getResults(), whole.getResults(), types)) {
      Value converted = Expr(b, total).convert(getElementTypeOrSelf(type));
      if (converted != total) {
        setExtents(converted.getDefiningOp(), blocks.rows.extents);
        converted.getDefiningOp()->setAttr(kKeepsPrecisionAttr,
                                           b.getUnitAttr());
      }
      result.replaceAllUsesWith(converted);
    }
    op.erase();
    // The launch of a later pass would get a copy.
    if (isInexact(whole) && llvm::any_of(getDependents(whole.getResults()),
                                         llvm::IsaPred<ReduceOp>))
      extractDispatch(dispatch, whole);
  }
  eraseUnused(dispatch);
}

/// With each tensor seen as `rows` rows: whether a row of the results of `op`
/// needs only the same row of its operands.
bool keepsRows(Operation *op, int64_t rows) {
  Value result = op->getResult(0), operand = op->getOperand(0);
  if (countElements(result) % rows != 0)
    return false;
  if (rows == 1 || isElementwise(op) || isa<ReshapeOp, ReduceOp>(op))
    return true;
  if (auto pad = dyn_cast<PadOp>(op)) {
    int64_t unpadded = 1;
    for (auto [size, padded, low] : llvm::zip_equal(
             shapeOf(operand), shapeOf(result), pad.getEdgePaddingLow())) {
      if (size != padded || low != 0)
        break;
      unpadded *= size;
    }
    return unpadded % rows == 0 &&
           llvm::all_of(pad.getInteriorPadding(), std::logical_not());
  }
  IndexPool pool;
  Point point = pool.getPoint(shapeOf(result));
  auto getRow = [&](Value tensor, const Point &at) {
    return linearize(at, shapeOf(tensor)) / (countElements(tensor) / rows);
  };
  return isView(op) &&
         getRow(operand, getOperandPoint(op, point)) == getRow(result, point);
}

/// Whether each group of threads of `reader` needs just one row of `producer`,
/// and has at least as much work of its own.
bool canRepeat(DispatchOp producer, DispatchOp reader) {
  constexpr int64_t kMinLoopRow = 1024, kMaxReaderOps = 192;
  RowSpace space(producer);
  int64_t rows = space.rows.getCapacity();
  Block &body = reader.getBody().front();
  if (!canInline(producer, reader) ||
      !llvm::hasNItemsOrLess(body, kMaxReaderOps))
    return false;
  if (reader.getKind() == Kind::Rows) {
    RowSpace own(reader);
    if (own.rows.getCapacity() % rows != 0 ||
        own.row.getCapacity() < space.row.getCapacity())
      return false;
  } else {
    int64_t elements = countElements(reader.getResult(0));
    Shape shape = joinDims(space.rows.shape, elements / rows);
    if (!isPlainLoop(reader) || elements % rows != 0 ||
        shape.back() < kMinLoopRow ||
        getLoopExtents(reader, shape).back() != shape.back())
      return false;
  }

  SmallVector<Value> read;
  for (auto [argument, input] :
       llvm::zip_equal(body.getArguments(), reader.getInputs()))
    if (input.getDefiningOp() == producer)
      read.push_back(argument);
  return llvm::all_of(getDependents(read),
                      [&](Operation *op) { return keepsRows(op, rows); });
}

/// Moves a dispatch that takes far less time than a launch into its readers.
void moveIntoReaders(DispatchOp dispatch) {
  constexpr int64_t kMaxRows = 512, kMaxLength = 256, kMaxOps = 32;
  RowSpace space(dispatch);
  auto takesIt = [&](Operation *user) {
    return isa<DispatchOp>(user) && canRepeat(dispatch, cast<DispatchOp>(user));
  };
  auto hasOneForEachRow = [&](Value result) {
    return countElements(result) == space.rows.getCapacity();
  };
  if (space.rows.getCapacity() > kMaxRows ||
      space.row.getCapacity() > kMaxLength ||
      !llvm::hasNItemsOrLess(dispatch.getBody().front(), kMaxOps) ||
      !llvm::all_of(dispatch.getResults(), hasOneForEachRow) ||
      !llvm::all_of(dispatch->getUsers(), takesIt) ||
      (!llvm::all_equal(dispatch->getUsers()) &&
       llvm::any_of(dispatch.getOps<ReduceOp>(), isInexact)))
    return;
  while (!dispatch->use_empty()) {
    auto reader = cast<DispatchOp>(*dispatch->user_begin());
    inlineProducer(dispatch, reader);
    eraseUnused(reader);
    if (reader.getDominantOp())
      reader.setKind(Kind::Rows);
  }
  dispatch.erase();
}

} // namespace

LogicalResult regroupLongRows(Target &target) {
  llvm::SetVector<Block *> blocks;
  target.program->walk([&](Operation *op) {
    if (op->hasAttr(kEndsScanAttr))
      blocks.insert(op->getParentOp()->getBlock());
  });
  for (Block *block : blocks)
    restoreScans(*block, target.machine);

  auto forEachRows = [&](function_ref<void(DispatchOp)> rewrite) {
    target.program->walk([&](DispatchOp dispatch) {
      if (dispatch.getKind() == Kind::Rows && !dispatch.getConfig())
        rewrite(dispatch);
    });
  };
  forEachRows(
      [&](DispatchOp dispatch) { splitRows(dispatch, target.machine); });
  forEachRows(moveIntoReaders);
  return success();
}

} // namespace weir::codegen::gpu
