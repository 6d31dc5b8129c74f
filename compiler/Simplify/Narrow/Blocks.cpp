//===- Blocks.cpp - The blocks in which a tensor repeats one element ------===//
// However a program spreads its scales over its codes, by a broadcast, a repeat
// or a lookup, this finds the size of the groups.

#include "compiler/Simplify/Narrow/Blocks.h"

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Indexing.h"
#include "compiler/Simplify/Narrow/Ranges.h"
#include "compiler/Simplify/Narrow/Readers.h"

#include <numeric>

namespace weir::simplifier {
using namespace stablehlo;

void intersectBlocks(Shape &blocks, ArrayRef<int64_t> others) {
  for (auto [block, other] : llvm::zip_equal(blocks, others))
    block = std::gcd(block, other);
}

Shape countBlocks(ArrayRef<int64_t> shape, ArrayRef<int64_t> blocks) {
  Shape counts;
  for (auto [size, block] : llvm::zip_equal(shape, blocks))
    counts.push_back(block == 0 ? 1 : llvm::divideCeilSigned(size, block));
  return counts;
}

/// Takes each group of dimensions that the reshape mixes as one long row.
static Shape reshapeBlocks(ArrayRef<int64_t> blocks, ArrayRef<int64_t> from,
                           ArrayRef<int64_t> to) {
  Shape result(to.size());
  size_t i = from.size(), j = to.size();
  for (int64_t rest = product(from); rest > 1;) {
    size_t fromEnd = i, toEnd = j;
    int64_t left = 1, right = 1, run = 1;
    while (left != right || left == 1) {
      if (left <= right)
        left *= from[--i];
      else
        right *= to[--j];
    }
    rest /= left;
    // Only the outermost dimension of a group may end in a short block.
    for (size_t dim : llvm::reverse(llvm::seq(i, fromEnd))) {
      run *= dim == i && blocks[dim] != 0 ? blocks[dim]
                                          : std::gcd(blocks[dim], from[dim]);
      if (blocks[dim] != 0)
        break;
    }
    for (size_t dim : llvm::reverse(llvm::seq(j, toEnd))) {
      result[dim] = dim == j ? run : std::gcd(run, to[dim]);
      run = run % to[dim] == 0 ? run / to[dim] : 1;
    }
  }
  return result;
}

/// A number that divides the start of a dynamic slice.
static int64_t getDivisor(Value start) {
  auto perDevice = start.getDefiningOp<spmd::PerDeviceOp>();
  if (!perDevice)
    return 1;
  int64_t divisor = 0;
  for (const APInt &value : perDevice.getValues())
    divisor = std::gcd(divisor, value.getSExtValue());
  return divisor;
}

/// Gives nothing if an index is not known.
static std::optional<int64_t> findRuns(Value indices,
                                       std::optional<int64_t> device) {
  int64_t runs = 0;
  std::optional<double> last;
  for (int64_t i = 0; runs != 1 && i < countElements(indices); ++i) {
    std::optional<double> index = Range::at(indices, i, device);
    if (!index)
      return std::nullopt;
    if (std::exchange(last, index) != index)
      runs = std::gcd(runs, i);
  }
  return runs;
}

int64_t BlockAnalysis::getRuns(Value indices) {
  auto [entry, isNew] = knownRuns.try_emplace(indices, 0);
  int64_t &runs = entry->second;
  if (!isNew)
    return runs;
  if (std::optional<int64_t> common = findRuns(indices, std::nullopt))
    return runs = *common;
  // A shard of an iota starts elsewhere on each device.
  auto module = indices.getParentRegion()->getParentOfType<ModuleOp>();
  for (int64_t device : llvm::seq<int64_t>(spmd::getMeshSize(module)))
    runs = std::gcd(runs, findRuns(indices, device).value_or(1));
  return runs;
}

Shape BlockAnalysis::get(Value value, int depth) {
  constexpr int kMaxDepth = 64;
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  Shape blocks = op && depth < kMaxDepth && countElements(value) > 1
                     ? derive(op, depth + 1)
                     : Shape(rankOf(value), 1);
  for (auto [block, size] : llvm::zip_equal(blocks, shapeOf(value)))
    block = block >= size ? 0 : block;
  return known[value] = blocks;
}

Shape BlockAnalysis::derive(Operation *op, int depth) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  Shape blocks(shape.size());
  if (isSplat(op))
    return blocks;
  if (auto iota = dyn_cast<IotaOp>(op)) {
    blocks[iota.getIotaDimension()] = 1;
    return blocks;
  }
  if (isElementwise(op) || isAnnotation(op) || isa<ConcatenateOp>(op)) {
    auto concatenate = dyn_cast<ConcatenateOp>(op);
    for (int64_t start = 0; Value operand : op->getOperands()) {
      intersectBlocks(blocks, get(operand, depth));
      if (!concatenate)
        continue;
      int64_t dim = concatenate.getDimension();
      blocks[dim] = std::gcd(blocks[dim], start);
      start += shapeOf(operand)[dim];
    }
    return blocks;
  }
  if (!isa<BroadcastInDimOp, TransposeOp, ReshapeOp, SliceOp, DynamicSliceOp,
           GatherOp>(op))
    return Shape(shape.size(), 1);

  ArrayRef<int64_t> from = shapeOf(op->getOperand(0));
  Shape source = get(op->getOperand(0), depth);
  if (isa<ReshapeOp>(op))
    return reshapeBlocks(source, from, shape);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return pick(source, transpose.getPermutation());
  if (auto broadcast = dyn_cast<BroadcastInDimOp>(op)) {
    for (auto [dim, to] : llvm::enumerate(broadcast.getBroadcastDimensions()))
      blocks[to] = source[dim];
    return blocks;
  }
  if (isa<GatherOp>(op)) {
    Indexing indexing(op);
    for (auto [block, size, along] :
         llvm::zip_equal(blocks, shape, indexing.getSources()))
      if (along.isWindow)
        block = size == from[along.dim] ? source[along.dim] : 1;
      else if (size == countElements(indexing.indices) &&
               indexing.indexBatchDims.empty())
        block = getRuns(indexing.indices);
      else
        block = 1;
    return blocks;
  }
  auto slice = dyn_cast<SliceOp>(op);
  for (auto [dim, block] : llvm::enumerate(source)) {
    if (block == 0 || shape[dim] == from[dim])
      continue;
    int64_t start = !slice ? std::gcd(getDivisor(op->getOperand(1 + dim)),
                                      from[dim] - shape[dim])
                    : slice.getStrides()[dim] == 1
                        ? slice.getStartIndices()[dim]
                        : 1;
    block = std::gcd(block, start);
  }
  return source;
}

} // namespace weir::simplifier
