//===- SplitReductions.cpp - Turn long reductions into trees --------------===//
// A long reduce with few results would run on one core, and pile up rounding
// errors. A kernel folds a window one element after another, so a large window
// would pile up errors too, and a running sum written as a window would take
// quadratic time. These become trees, with one op for each level:
//   reduce(x[65536])  =>  reduce(reduce(reshape(x, [8, 8192]), dim 1))
// The rewrites of windows keep elements in order, so bodies need not commute.
// Expects: core ops, whose initial values may be applied any number of times.
// Ensures: no level is longer than the limits below allow.

#include "compiler/Analysis/Scans.h"
#include "compiler/Simplify/Passes.h"
#include "compiler/Simplify/Rewrites.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numeric>
#include <ranges>

namespace weir::simplifier {
namespace {

using namespace stablehlo;

/// A row is summed in many vector lanes at once, so its blocks can be longer.
constexpr int64_t kRowBlock = 8192, kColumnBlock = 256;
/// With this many rows there is work for every core, and a softmax or a norm
/// is better left as one dispatch, unless its rows are very long.
constexpr int64_t kEnoughRows = 4, kVeryLongRow = 1 << 18;
constexpr int64_t kMaxWindow = 256, kScanBlock = 16;
/// The sizes that the first level of an overlapping window may have.
constexpr int64_t kMinLevel = 8, kMaxLevel = 32;

/// Builds the levels that replace a reduce or a reduce_window. A method takes
/// one tensor for each input of that op, and uses its body and initial values.
struct Levels {
  /// If `op` sums narrow floats, it is widened, and all levels work in f32.
  Levels(ImplicitLocOpBuilder &b, Operation *op)
      : b(b), body(op->getRegion(0)), types(op->getResultTypes()),
        extents(getMaskedExtents(op).value_or(
            getWhole(shapeOf(op->getOperand(0))))) {
    widenAccumulators(op);
    inputs = op->getOperands().take_front(types.size());
    inits = op->getOperands().take_back(types.size());
  }

  /// Converts the last level's results to the op's original types.
  Values finish(Values results) {
    for (auto [result, type] : llvm::zip_equal(results, types))
      result = Expr(b, result).convert(getElementTypeOrSelf(type));
    return results;
  }

  /// Elements `start` to `limit` along `dim`, padded where that range
  /// overhangs.
  Values take(Values tensors, int64_t dim, int64_t start, int64_t limit) {
    Shape zeros(rankOf(tensors[0])), low = zeros, high = zeros;
    low[dim] = -start;
    high[dim] = limit - shapeOf(tensors[0])[dim];
    for (auto [x, init] : llvm::zip_equal(tensors, inits))
      x = low[dim] > 0 || high[dim] > 0
              ? PadOp::create(b, x, init, low, high, zeros)
              : Expr(b, x).slice(dim, start, limit).get();
    return tensors;
  }

  /// Pads dimension `dim`, and reshapes it to [count, `block`].
  Values cutIntoBlocks(Values tensors, int64_t dim, int64_t block) {
    Shape shape(shapeOf(tensors[0]));
    int64_t count = llvm::divideCeilSigned(shape[dim], block);
    tensors = take(tensors, dim, 0, count * block);
    shape[dim] = block;
    shape.insert(shape.begin() + dim, count);
    for (Value &x : tensors)
      x = Expr(b, x).reshape(shape);
    return tensors;
  }

  /// Says again, for a later level, that only initial values lie past `live`.
  Values maskAgain(Values tensors, ArrayRef<Size> live) {
    for (auto [x, init] : llvm::zip_equal(tensors, inits))
      x = mask(b, x, live, init);
    return tensors;
  }

  Values addBody(Operation *level) {
    b.cloneRegionBefore(body, level->getRegion(0), level->getRegion(0).end());
    return level->getResults();
  }
  Values reduce(ValueRange tensors, ArrayRef<int64_t> dims) {
    return addBody(ReduceOp::create(b, tensors, inits, dims));
  }
  Values slide(ValueRange tensors, const Window &window) {
    return addBody(createReduceWindow(b, tensors, inits, window));
  }
  Values scan(ValueRange tensors, int64_t dim, bool isReverse) {
    return slide(tensors, getScanWindow(shapeOf(tensors[0]), dim, isReverse));
  }
  /// Applies the body to the elements of `left` and `right`, pair by pair.
  Values combine(Values left, const Values &right) {
    left.append(right);
    return inlineBody(b, body, left);
  }

  ImplicitLocOpBuilder &b;
  Region &body;
  SmallVector<Type> types;
  /// The part of the inputs that is not masked.
  Extents extents;
  Values inputs, inits;
};

/// A divisor of `size` near `limit`, which needs no padding, or else `limit`.
int64_t chooseBlock(int64_t size, int64_t limit) {
  for (int64_t block = limit; block * 2 >= limit; --block)
    if (size % block == 0)
      return block;
  return limit;
}

Replacement splitReduce(ImplicitLocOpBuilder &b, ReduceOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  auto dims = llvm::to_vector(op.getDimensions());
  llvm::sort(dims);
  int64_t length = product(pick(shape, dims));
  bool isRow = getRowSize(op) != 0;
  int64_t limit = isRow ? kRowBlock : kColumnBlock;
  if (length <= 4 * limit || product(shape) == 0 ||
      (isRow && countElements(op.getResult(0)) >= kEnoughRows &&
       length <= kVeryLongRow))
    return {};

  // The first level reduces whole inner dimensions, and blocks of one more.
  int64_t inner = 1;
  size_t cut = dims.size() - 1;
  while (inner * shape[dims[cut]] <= 2 * limit)
    inner *= shape[dims[cut--]];
  int64_t block =
      chooseBlock(shape[dims[cut]], std::max<int64_t>(limit / inner, 1));
  Shape firstDims = llvm::map_to_vector(ArrayRef(dims).drop_front(cut),
                                        [](int64_t dim) { return dim + 1; });

  Levels levels(b, op);
  Values blocks = levels.cutIntoBlocks(levels.inputs, dims[cut], block);
  Extents live = levels.extents, inBlocks = getWhole(shapeOf(blocks[0]));
  live[dims[cut]] = divideCeil(live[dims[cut]], block);
  live.insert(live.begin() + dims[cut] + 1, block);
  for (int64_t dim : firstDims)
    inBlocks[dim] = live[dim];
  Values partials = levels.maskAgain(
      levels.reduce(levels.maskAgain(blocks, inBlocks), firstDims),
      pick(live, getOtherDims(std::ssize(live), firstDims)));
  return levels.finish(
      levels.reduce(partials, ArrayRef(dims).take_front(cut + 1)));
}

/// Scans each block, then the blocks' totals, and combines the two.
Values splitScan(Levels &levels, int64_t dim, bool isReverse) {
  Values blocks = levels.cutIntoBlocks(levels.inputs, dim, kScanBlock);
  Values within = levels.scan(blocks, dim + 1, isReverse);
  ArrayRef<int64_t> shape = shapeOf(within.front());
  int64_t end = isReverse ? 0 : kScanBlock - 1, shift = isReverse ? 1 : -1;
  Values totals = levels.take(within, dim + 1, end, end + 1);
  Extents live = getWhole(shapeOf(totals[0]));
  live[dim] = divideCeil(levels.extents[dim], kScanBlock);
  totals = levels.scan(levels.maskAgain(totals, live), dim, isReverse);
  // Each block starts from the total of the blocks before it.
  Values carries = levels.take(totals, dim, shift, shape[dim] + shift);
  for (Value &carry : carries)
    carry = Expr(levels.b, carry)
                .broadcast(shape, llvm::to_vector(llvm::seq(rankOf(carry))));
  Values combined = isReverse ? levels.combine(within, carries)
                              : levels.combine(carries, within);
  if (getIdentity(levels.body)) {
    Operation *last = combined[0].getDefiningOp();
    last->setAttr(kEndsScanAttr, levels.b.getI64IntegerAttr(
                                     last->getOperand(0) == within[0] ? 0 : 1));
  }

  Shape flat(shapeOf(levels.inputs[0]));
  int64_t size = std::exchange(flat[dim], shape[dim] * kScanBlock);
  for (Value &result : combined)
    result = Expr(levels.b, result).reshape(flat);
  return levels.take(combined, dim, 0, size);
}

/// `count` windows that start every `period` elements along `dim`, and do not
/// overlap, are the rows of a plain reduce.
Values splitDisjoint(Levels &levels, const Window &window, int64_t dim,
                     int64_t count, int64_t period) {
  int64_t start = -window.low[dim];
  Values rows = levels.cutIntoBlocks(
      levels.take(levels.inputs, dim, start, start + count * period), dim,
      period);
  Shape limits(shapeOf(rows[0])), zeros(limits.size()), steps(limits.size(), 1);
  limits[dim + 1] = (window.sizes[dim] - 1) * window.dilations[dim] + 1;
  steps[dim + 1] = window.dilations[dim];
  for (Value &row : rows)
    row = SliceOp::create(levels.b, row, zeros, limits, steps);
  return levels.reduce(rows, dim + 1);
}

/// Splits `count` overlapping windows along `dim`. A window of 803 elements
/// becomes a window over 100 partial results of 8 elements each, and a window
/// of 3. Neighbouring windows share the partial results, so there are no more
/// partial results than input elements.
Values splitOverlapping(Levels &levels, const Window &window, int64_t dim,
                        int64_t count) {
  int64_t size = window.sizes[dim], stride = window.strides[dim];
  int64_t dilation = window.dilations[dim], lastStart = (count - 1) * stride;
  // The part of the input that elements `first` to `limit` of the windows read.
  auto cover = [&](int64_t first, int64_t limit) {
    return levels.take(levels.inputs, dim, first * dilation - window.low[dim],
                       lastStart + (limit - 1) * dilation + 1 -
                           window.low[dim]);
  };
  auto slide = [&](ValueRange tensors, int64_t length, int64_t step,
                   int64_t gap) {
    Window level = getUnitWindow(std::ssize(window.sizes));
    level.sizes[dim] = length;
    level.strides[dim] = step;
    level.dilations[dim] = gap;
    return levels.slide(tensors, level);
  };
  auto getSpacing = [&](int64_t block) {
    return std::gcd(stride, block * dilation);
  };
  auto getCost = [&](int64_t block) {
    return std::pair(double(block) / getSpacing(block), size % block != 0);
  };
  int64_t block =
      std::ranges::min(std::views::iota(kMinLevel, kMaxLevel + 1), {}, getCost);
  int64_t spacing = getSpacing(block), rest = size % block;

  Values partials = slide(cover(0, size - rest), block, spacing, dilation);
  Values results = slide(partials, size / block, stride / spacing,
                         block * dilation / spacing);
  if (rest == 0)
    return results;
  return levels.combine(
      results, slide(cover(size - rest, size), rest, stride, dilation));
}

Values splitLargeWindow(Levels &levels, Window inner,
                        ArrayRef<int64_t> resultShape) {
  // `outer` takes the window's outermost dimension, and `inner` keeps the rest.
  Window unit = getUnitWindow(std::ssize(inner.sizes)), outer = unit;
  int64_t dim = llvm::find_if(inner.sizes, [](int64_t n) { return n > 1; }) -
                inner.sizes.begin();
  bool hasOneDim = true;
  for (Shape Window::*field :
       {&Window::sizes, &Window::strides, &Window::dilations, &Window::low,
        &Window::high}) {
    std::swap((inner.*field)[dim], (outer.*field)[dim]);
    hasOneDim &= inner.*field == unit.*field;
  }
  if (!hasOneDim)
    return levels.slide(levels.slide(levels.inputs, inner), outer);

  int64_t extent = (outer.sizes[dim] - 1) * outer.dilations[dim] + 1;
  int64_t count = resultShape[dim],
          period = count == 1 ? extent : outer.strides[dim];
  return period >= extent ? splitDisjoint(levels, outer, dim, count, period)
                          : splitOverlapping(levels, outer, dim, count);
}

/// The dimension along which `op` is a running reduction, in either direction.
std::optional<int64_t> getScanDim(ReduceWindowOp op, const Window &window) {
  ArrayRef<int64_t> shape = shapeOf(op.getInputs().front());
  Shape ones(shape.size(), 1);
  if (shape != shapeOf(op.getResult(0)) || window.strides != ones ||
      window.dilations != ones)
    return std::nullopt;
  for (auto [dim, size] : llvm::enumerate(window.sizes))
    if (size == product(window.sizes) && size == shape[dim] &&
        (window.low[dim] == 0 || window.high[dim] == 0))
      return dim;
  return std::nullopt;
}

Replacement splitWindow(ImplicitLocOpBuilder &b, ReduceWindowOp op) {
  Window window = getWindow(op);
  std::optional<int64_t> scanDim = getScanDim(op, window);
  int64_t size = 1;
  for (int64_t length : window.sizes)
    size = std::min(size * length, kMaxWindow + 1);
  if (size <= (scanDim ? 2 * kScanBlock : kMaxWindow) ||
      countElements(op.getOperand(0)) == 0 ||
      countElements(op.getResult(0)) == 0)
    return {};
  Levels levels(b, op);
  return levels.finish(
      scanDim ? splitScan(levels, *scanDim, window.low[*scanDim] == 0)
              : splitLargeWindow(levels, window, shapeOf(op.getResult(0))));
}

} // namespace

LogicalResult splitReductions(ModuleOp module) {
  Rewrites rewrites;
  rewrites.add<ReduceOp>(splitReduce);
  rewrites.add<ReduceWindowOp>(splitWindow);
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<ReduceOp, ReduceWindowOp>(op))
      ops.push_back(op);
  });
  return applyOpPatternsGreedily(
      ops, rewrites.getPatterns(module.getContext()),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

} // namespace weir::simplifier
