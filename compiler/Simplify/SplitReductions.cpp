//===- SplitReductions.cpp - Cut long reductions into short ones ----------===//
// A long reduction with few results would run on one core and pile up rounding
// errors. SplitWindows.cpp does the same for large windows and running sums.
// Expects: core ops. Ensures: those are done in blocks, level by level.

#include "compiler/Dialects/Stablehlo/Reducers.h"
#include "compiler/Simplify/Levels.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace weir::simplifier {

using namespace stablehlo;

Value takeAlong(ImplicitLocOpBuilder &b, Value input, int64_t dim,
                int64_t start, int64_t limit, Value filler) {
  Shape limits(shapeOf(input)), zeros(limits.size()), starts = zeros;
  if (start < 0 || limit > limits[dim]) {
    Shape low = zeros, high = zeros;
    low[dim] = -start;
    high[dim] = limit - limits[dim];
    return PadOp::create(b, input, filler, low, high, zeros);
  }
  if (limit - start == limits[dim])
    return input;
  starts[dim] = start;
  limits[dim] = limit;
  return SliceOp::create(b, input, starts, limits, Shape(limits.size(), 1));
}

Value cutIntoBlocks(ImplicitLocOpBuilder &b, Value input, int64_t dim,
                    int64_t block, Value filler) {
  Shape shape(shapeOf(input));
  int64_t blocks = llvm::divideCeilSigned(shape[dim], block);
  input = takeAlong(b, input, dim, 0, blocks * block, filler);
  shape[dim] = block;
  shape.insert(shape.begin() + dim, blocks);
  return ReshapeOp::create(b, typeOf(input).clone(shape), input);
}

void replaceByLevels(Operation *op, PatternRewriter &rewriter,
                     function_ref<SmallVector<Value>()> buildLevels) {
  SmallVector<Type> types(op->getResultTypes());
  widenAccumulators(op);
  SmallVector<Value> results = buildLevels();
  for (auto [result, type] : llvm::zip_equal(results, types))
    if (result.getType() != type)
      result = ConvertOp::create(rewriter, op->getLoc(), result,
                                 cast<ShapedType>(type).getElementType());
  rewriter.replaceOp(op, results);
}

namespace {

/// A row is summed in many lanes at once, so its blocks can be longer.
constexpr int64_t kRowBlock = 8192, kColumnBlock = 256;
/// With this many rows there is work for every core, and a softmax or a norm
/// is better left as one dispatch, unless its rows are very long.
constexpr int64_t kEnoughRows = 4, kVeryLongRow = 1 << 18;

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
  auto reduce = [&](ValueRange inputs, ArrayRef<int64_t> over) {
    auto level = ReduceOp::create(b, inputs, op.getInitValues(), over);
    b.cloneRegionBefore(op.getBody(), level.getBody(), level.getBody().end());
    return SmallVector<Value>(level.getResults());
  };
  replaceByLevels(op, rewriter, [&] {
    SmallVector<Value> blocks;
    for (auto [input, init] :
         llvm::zip_equal(op.getInputs(), op.getInitValues()))
      blocks.push_back(cutIntoBlocks(b, input, dims[cut], block, init));
    return reduce(reduce(blocks, firstDims),
                  ArrayRef(dims).take_front(cut + 1));
  });
  return success();
}

} // namespace

LogicalResult splitReductions(ModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  patterns.add(splitReduce).add(splitWindow);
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

} // namespace weir::simplifier
