//===- SplitWindows.cpp - Cut large windows into levels of small ones -----===//
// A kernel folds a window one element after another. A large window would pile
// up rounding errors, and a running sum written as a window would take
// quadratic time. Every rewrite here keeps the elements in order, so the body
// need not commute.

#include "compiler/Dialects/Stablehlo/Reducers.h"
#include "compiler/Simplify/Levels.h"

#include <numeric>
#include <ranges>

namespace weir::simplifier {
namespace {

using namespace stablehlo;
using Tensors = SmallVector<Value>;

constexpr int64_t kLargestWindow = 256, kScanBlock = 16;
/// The sizes that the first level of an overlapping window may have.
constexpr int64_t kSmallestLevel = 8, kLargestLevel = 32;

/// A window of one element, which gives its input back.
Window getTrivialWindow(int64_t rank) {
  Shape ones(rank, 1), zeros(rank, 0);
  return {ones, ones, ones, ones, zeros, zeros};
}

/// Builds the levels of a window, with its body and its initial values.
class LevelBuilder : public ImplicitLocOpBuilder {
public:
  LevelBuilder(ReduceWindowOp op, OpBuilder &builder)
      : ImplicitLocOpBuilder(op.getLoc(), builder), op(op) {}

  Tensors splitScan(int64_t dim);
  Tensors split();

private:
  Tensors splitDisjoint(int64_t dim, int64_t period);
  Tensors splitOverlapping(int64_t dim);

  Tensors slide(ValueRange inputs, const Window &window);
  Tensors slide(ValueRange inputs, int64_t dim, int64_t size, int64_t stride,
                int64_t dilation);
  Tensors scan(ValueRange inputs, int64_t dim, bool backward);
  /// Elements `start` to `limit` along `dim`, which may overhang either end.
  Tensors take(ValueRange inputs, int64_t dim, int64_t start, int64_t limit);
  /// `function(input, its initial value)` for each of `inputs`.
  Tensors map(ValueRange inputs, function_ref<Value(Value, Value)> function);

  ReduceWindowOp op;
};

Tensors LevelBuilder::map(ValueRange inputs,
                          function_ref<Value(Value, Value)> function) {
  Tensors results;
  for (auto [input, init] : llvm::zip_equal(inputs, op.getInitValues()))
    results.push_back(function(input, init));
  return results;
}

Tensors LevelBuilder::take(ValueRange inputs, int64_t dim, int64_t start,
                           int64_t limit) {
  return map(inputs, [&](Value input, Value init) {
    return takeAlong(*this, input, dim, start, limit, init);
  });
}

Tensors LevelBuilder::slide(ValueRange inputs, const Window &window) {
  Shape shape = window.getPositions(shapeOf(inputs.front())), padding;
  for (auto [low, high] : llvm::zip_equal(window.low, window.high))
    padding.append({low, high});
  auto level = ReduceWindowOp::create(
      *this,
      llvm::map_to_vector(
          inputs,
          [&](Value input) { return Type(typeOf(input).clone(shape)); }),
      inputs, op.getInitValues(), getDenseI64ArrayAttr(window.sizes),
      getDenseI64ArrayAttr(window.strides),
      getDenseI64ArrayAttr(window.inputDilations),
      getDenseI64ArrayAttr(window.dilations),
      DenseIntElementsAttr::get(
          RankedTensorType::get({std::ssize(shape), 2}, getI64Type()),
          padding));
  cloneRegionBefore(op.getBody(), level.getBody(), level.getBody().end());
  return level.getResults();
}

Tensors LevelBuilder::slide(ValueRange inputs, int64_t dim, int64_t size,
                            int64_t stride, int64_t dilation) {
  Window window = getTrivialWindow(rankOf(inputs.front()));
  window.sizes[dim] = size;
  window.strides[dim] = stride;
  window.dilations[dim] = dilation;
  return slide(inputs, window);
}

Tensors LevelBuilder::scan(ValueRange inputs, int64_t dim, bool backward) {
  Window window = getTrivialWindow(rankOf(inputs.front()));
  window.sizes[dim] = shapeOf(inputs.front())[dim];
  (backward ? window.high : window.low)[dim] = window.sizes[dim] - 1;
  return slide(inputs, window);
}

/// Scans each block, then the blocks' totals, and combines the two.
Tensors LevelBuilder::splitScan(int64_t dim) {
  bool backward = op.getLowPadding()[dim] == 0;
  Tensors blocks = map(op.getInputs(), [&](Value input, Value init) {
    return cutIntoBlocks(*this, input, dim, kScanBlock, init);
  });
  Tensors within = scan(blocks, dim + 1, backward);
  ArrayRef<int64_t> shape = shapeOf(within.front());
  int64_t end = backward ? 0 : kScanBlock - 1, shift = backward ? 1 : -1;
  Tensors totals = scan(take(within, dim + 1, end, end + 1), dim, backward);
  // Each block starts from the totals of those before it.
  Tensors carries = take(totals, dim, shift, shape[dim] + shift);
  for (Value &carry : carries)
    carry = BroadcastInDimOp::create(*this, typeOf(carry).clone(shape), carry,
                                     llvm::to_vector(llvm::seq(rankOf(carry))));
  Tensors combined =
      applyToTensors(*this, op.getBody(), backward ? within : carries,
                     backward ? carries : within);

  Shape flat(shapeOf(op.getResult(0)));
  int64_t size = std::exchange(flat[dim], shape[dim] * kScanBlock);
  for (Value &result : combined)
    result = ReshapeOp::create(*this, typeOf(result).clone(flat), result);
  return take(combined, dim, 0, size);
}

/// Windows that start every `period` elements, and end before the next starts,
/// are the rows of a plain reduction.
Tensors LevelBuilder::splitDisjoint(int64_t dim, int64_t period) {
  Window window = getWindow(op);
  int64_t start = -window.low[dim];
  int64_t limit = start + shapeOf(op.getResult(0))[dim] * period;
  Tensors rows = map(
      take(op.getInputs(), dim, start, limit), [&](Value input, Value init) {
        Value blocks = cutIntoBlocks(*this, input, dim, period, init);
        Shape limits(shapeOf(blocks)), zeros(limits.size()),
            steps(limits.size(), 1);
        limits[dim + 1] = (window.sizes[dim] - 1) * window.dilations[dim] + 1;
        steps[dim + 1] = window.dilations[dim];
        return SliceOp::create(*this, blocks, zeros, limits, steps);
      });
  auto reduce = ReduceOp::create(*this, rows, op.getInitValues(), dim + 1);
  cloneRegionBefore(op.getBody(), reduce.getBody(), reduce.getBody().end());
  return reduce.getResults();
}

/// A window of 803 elements is a window over 100 partial results, 8 apart, of
/// 8 elements each; and then a window of 3. Neighbours share the partial
/// results, so there are no more of those than input elements.
Tensors LevelBuilder::splitOverlapping(int64_t dim) {
  Window window = getWindow(op);
  int64_t size = window.sizes[dim], stride = window.strides[dim];
  int64_t dilation = window.dilations[dim];
  int64_t lastStart = (shapeOf(op.getResult(0))[dim] - 1) * stride;
  // The input that elements `first` to `limit` of all the windows cover.
  auto cover = [&](int64_t first, int64_t limit) {
    return take(op.getInputs(), dim, first * dilation - window.low[dim],
                lastStart + (limit - 1) * dilation + 1 - window.low[dim]);
  };
  auto getSpacing = [&](int64_t block) {
    return std::gcd(stride, block * dilation);
  };
  auto getCost = [&](int64_t block) {
    return std::pair(double(block) / getSpacing(block), size % block != 0);
  };
  int64_t block = std::ranges::min(
      std::views::iota(kSmallestLevel, kLargestLevel + 1), {}, getCost);
  int64_t spacing = getSpacing(block), rest = size % block;

  Tensors partials =
      slide(cover(0, size - rest), dim, block, spacing, dilation);
  Tensors results = slide(partials, dim, size / block, stride / spacing,
                          block * dilation / spacing);
  if (rest == 0)
    return results;
  return applyToTensors(
      *this, op.getBody(), results,
      slide(cover(size - rest, size), dim, rest, stride, dilation));
}

Tensors LevelBuilder::split() {
  // The window's outermost dimension, and all the others.
  Window inner = getWindow(op), outer = getTrivialWindow(inner.sizes.size());
  int64_t dim = llvm::find_if(inner.sizes, [](int64_t n) { return n > 1; }) -
                inner.sizes.begin();
  bool hasOneDim = true;
  for (Shape Window::*field :
       {&Window::sizes, &Window::strides, &Window::dilations, &Window::low,
        &Window::high}) {
    std::swap((inner.*field)[dim], (outer.*field)[dim]);
    hasOneDim &= inner.*field == getTrivialWindow(inner.sizes.size()).*field;
  }
  if (!hasOneDim)
    return slide(slide(op.getInputs(), inner), outer);

  int64_t extent = (outer.sizes[dim] - 1) * outer.dilations[dim] + 1;
  int64_t period =
      shapeOf(op.getResult(0))[dim] == 1 ? extent : outer.strides[dim];
  return period >= extent ? splitDisjoint(dim, period) : splitOverlapping(dim);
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

} // namespace

LogicalResult splitWindow(ReduceWindowOp op, PatternRewriter &rewriter) {
  std::optional<int64_t> scanDim = getScanDim(op);
  int64_t size = 1;
  for (int64_t length : op.getWindowDimensions())
    size = std::min(size * length, kLargestWindow + 1);
  if (size <= (scanDim ? 2 * kScanBlock : kLargestWindow) ||
      countElements(op.getOperand(0)) == 0 ||
      countElements(op.getResult(0)) == 0)
    return failure();
  replaceByLevels(op, rewriter, [&] {
    LevelBuilder levels(op, rewriter);
    return scanDim ? levels.splitScan(*scanDim) : levels.split();
  });
  return success();
}

} // namespace weir::simplifier
