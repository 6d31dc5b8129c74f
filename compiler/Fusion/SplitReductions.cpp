//===- SplitReductions.cpp - Cut long reductions into short ones ----------===//
// A long reduction with few results would run on one core and pile up rounding
// errors, and a running sum written as a window would take quadratic time.
// Expects: core ops. Ensures: those are done in blocks, level by level.

#include "compiler/Fusion/OpKinds.h"
#include "compiler/Fusion/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace weir::fusion {
namespace {

using namespace stablehlo;

/// A row is summed in many lanes at once, so its blocks can be longer.
constexpr int64_t kRowBlock = 8192, kColumnBlock = 256, kScanBlock = 16;
/// With this many rows there is work for every core, and a softmax or a norm
/// is better left as one dispatch, unless its rows are very long.
constexpr int64_t kEnoughRows = 4, kVeryLongRow = 1 << 18;

Value createScalar(ImplicitLocOpBuilder &b, TypedAttr element) {
  auto type = RankedTensorType::get({}, element.getType());
  return ConstantOp::create(b, DenseElementsAttr::get(type, element));
}

/// Pads dimension `dim` with `filler`, and cuts it into [blocks, `block`].
Value cutIntoBlocks(ImplicitLocOpBuilder &b, Value input, int64_t dim,
                    int64_t block, Value filler) {
  SmallVector<int64_t> shape(shapeOf(input));
  SmallVector<int64_t> zeros(shape.size()), high(shape.size());
  int64_t blocks = llvm::divideCeilSigned(shape[dim], block);
  high[dim] = blocks * block - shape[dim];
  if (high[dim] != 0)
    input = PadOp::create(b, input, filler, zeros, high, zeros);
  shape[dim] = block;
  shape.insert(shape.begin() + dim, blocks);
  return ReshapeOp::create(b, typeOf(input).clone(shape), input);
}

Value sliceAlong(ImplicitLocOpBuilder &b, Value input, int64_t dim,
                 int64_t start, int64_t limit) {
  SmallVector<int64_t> limits(shapeOf(input));
  SmallVector<int64_t> starts(limits.size()), strides(limits.size(), 1);
  starts[dim] = start;
  limits[dim] = limit;
  return SliceOp::create(b, input, starts, limits, strides);
}

/// A divisor of `size` near `limit`, which spares the padding, or else `limit`.
int64_t chooseBlock(int64_t size, int64_t limit) {
  for (int64_t block = limit; block * 2 >= limit; --block)
    if (size % block == 0)
      return block;
  return limit;
}

LogicalResult splitReduce(ReduceOp op, PatternRewriter &rewriter) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  auto dims = llvm::to_vector(op.getDimensions());
  llvm::sort(dims);
  int64_t length = product(pick(shape, dims));
  bool isRow = getRowSize(op) != 0;
  int64_t limit = isRow ? kRowBlock : kColumnBlock;
  if (length <= 4 * limit || product(shape) == 0 ||
      (isRow && countElements(op.getResult(0)) >= kEnoughRows &&
       length <= kVeryLongRow))
    return failure();
  // Partial sums of narrow floats would be rounded on their way through memory.
  Type type = typeOf(op.getResult(0)).getElementType();
  TypedAttr identity = getIdentity(op.getBody());
  bool widen = identity && isa<FloatType>(type) && getElementBytes(type) < 4;

  // The first level takes whole inner dimensions, and blocks of one more.
  int64_t inner = 1;
  size_t cut = dims.size() - 1;
  while (inner * shape[dims[cut]] <= 2 * limit)
    inner *= shape[dims[cut--]];
  int64_t block =
      chooseBlock(shape[dims[cut]], std::max<int64_t>(limit / inner, 1));
  SmallVector<int64_t> firstDims = llvm::map_to_vector(
      ArrayRef(dims).drop_front(cut), [](int64_t dim) { return dim + 1; });

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto convert = [&](Value value) -> Value {
    return widen ? ConvertOp::create(b, value, b.getF32Type()) : value;
  };
  auto reduce = [&](ValueRange inputs, ValueRange inits,
                    ArrayRef<int64_t> over) {
    auto level = ReduceOp::create(b, inputs, inits, over);
    b.cloneRegionBefore(op.getBody(), level.getBody(), level.getBody().end());
    if (widen) {
      Block &body = level.getBody().front();
      for (Value value : body.getArguments())
        value.setType(inits.front().getType());
      getCombiner(level.getBody())
          ->getResult(0)
          .setType(inits.front().getType());
    }
    return level.getResults();
  };
  // With no known identity, the specification lets the initial value be one.
  SmallVector<Value> inits = llvm::map_to_vector(op.getInitValues(), convert);
  SmallVector<Value> seeds = inits, blocks;
  if (identity)
    seeds = {convert(createScalar(b, identity))};
  for (auto [input, seed] : llvm::zip_equal(op.getInputs(), seeds))
    blocks.push_back(cutIntoBlocks(b, convert(input), dims[cut], block, seed));
  SmallVector<Value> results = reduce(reduce(blocks, seeds, firstDims), inits,
                                      ArrayRef(dims).take_front(cut + 1));
  if (widen)
    results = {ConvertOp::create(b, results.front(), type)};
  rewriter.replaceOp(op, results);
  return success();
}

/// The dimension along which `op` is a running reduction, forward or backward.
std::optional<int64_t> getScanDim(ReduceWindowOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  SmallVector<int64_t> low = op.getLowPadding(), high = op.getHighPadding();
  auto isOne = [](int64_t value) { return value == 1; };
  if (shape != shapeOf(op.getResult(0)) ||
      !llvm::all_of(op.getStrides(), isOne) ||
      !llvm::all_of(op.getDilations(), isOne))
    return std::nullopt;
  for (auto [dim, size] : llvm::enumerate(op.getWindowDimensions()))
    if (size == product(op.getWindowDimensions()) && size == shape[dim] &&
        (low[dim] == 0 || high[dim] == 0))
      return dim;
  return std::nullopt;
}

Value createScan(ImplicitLocOpBuilder &b, ReduceWindowOp model, Value input,
                 int64_t dim, bool backward) {
  int64_t rank = typeOf(input).getRank(), size = shapeOf(input)[dim];
  SmallVector<int64_t> ones(rank, 1), window = ones, padding(2 * rank);
  window[dim] = size;
  padding[2 * dim + backward] = size - 1;
  auto onesAttr = b.getDenseI64ArrayAttr(ones);
  auto scan = ReduceWindowOp::create(
      b, input.getType(), input, model.getInitValues(),
      b.getDenseI64ArrayAttr(window), onesAttr, onesAttr, onesAttr,
      DenseIntElementsAttr::get(
          RankedTensorType::get({rank, 2}, b.getI64Type()), padding));
  b.cloneRegionBefore(model.getBody(), scan.getBody(), scan.getBody().end());
  return scan.getResult(0);
}

/// Scans each block, then the blocks' totals, and combines the two.
LogicalResult splitScan(ReduceWindowOp op, PatternRewriter &rewriter) {
  std::optional<int64_t> found = getScanDim(op);
  if (!found || op.getNumResults() != 1 || countElements(op.getResult(0)) == 0)
    return failure();
  Value input = op.getInputs().front(), init = op.getInitValues().front();
  int64_t dim = *found, size = shapeOf(input)[dim];
  if (size <= 2 * kScanBlock)
    return failure();
  bool backward = op.getLowPadding()[dim] == 0;

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value within = createScan(
      b, op, cutIntoBlocks(b, input, dim, kScanBlock, init), dim + 1, backward);
  int64_t end = backward ? 0 : kScanBlock - 1, rank = typeOf(within).getRank();
  Value totals = createScan(b, op, sliceAlong(b, within, dim + 1, end, end + 1),
                            dim, backward);
  // Each block starts from the totals of those before it.
  SmallVector<int64_t> zeros(rank), low(rank), high(rank);
  low[dim] = backward ? -1 : 1;
  high[dim] = -low[dim];
  Value carry = BroadcastInDimOp::create(
      b, within.getType(), PadOp::create(b, totals, init, low, high, zeros),
      llvm::to_vector(llvm::seq(rank)));

  // The body, applied to whole tensors.
  Block &body = op.getBody().front();
  IRMapping mapping;
  mapping.map(body.getArguments(), ValueRange{carry, within});
  for (Operation &scalar : body.without_terminator()) {
    auto type = typeOf(scalar.getResult(0)).clone(shapeOf(within));
    Value whole = b.clone(scalar, mapping)->getResult(0);
    if (isa<ConstantOp>(scalar))
      whole = BroadcastInDimOp::create(b, type, whole, ArrayRef<int64_t>());
    whole.setType(type);
    mapping.map(scalar.getResult(0), whole);
  }
  Value combined = mapping.lookup(body.getTerminator()->getOperand(0));

  SmallVector<int64_t> padded(shapeOf(input));
  padded[dim] = shapeOf(within)[dim] * kScanBlock;
  Value flat = ReshapeOp::create(b, typeOf(input).clone(padded), combined);
  rewriter.replaceOp(op, sliceAlong(b, flat, dim, 0, size));
  return success();
}

} // namespace

LogicalResult splitReductions(ModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  patterns.add(splitReduce).add(splitScan);
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<ReduceOp, ReduceWindowOp>(op))
      ops.push_back(op);
  });
  return applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

} // namespace weir::fusion
