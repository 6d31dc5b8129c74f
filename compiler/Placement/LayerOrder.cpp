//===- LayerOrder.cpp - A function's ops in the order of its layers -------===//

#include "compiler/Placement/LayerOrder.h"

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Weir/Dequantize.h"

namespace weir::placement {
using namespace stablehlo;
namespace {

/// Smaller constants are tables of indices and the like, not parameters.
constexpr int64_t kMinConstantBytes = 4096;

/// The weight that `op` defines, if any. A slice counts on its own, since a
/// device keeps only its slices of a weight that stacks many layers.
std::optional<Weight> asWeight(Operation *op) {
  if (!isa_and_present<WeightOp, ConstantOp, SliceOp>(op))
    return std::nullopt;
  int64_t bytes = fusion::getSizeBytes(op->getResult(0).getType());
  if (bytes == 0)
    return std::nullopt;
  if (auto weight = dyn_cast<WeightOp>(op))
    return Weight(weight.getKeyAttr(), {}, bytes);
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    if (constant.getValue().isSplat() || bytes < kMinConstantBytes)
      return std::nullopt;
    return Weight(constant.getValue(), {}, bytes);
  }
  if (auto whole = op->getOperand(0).getDefiningOp<WeightOp>())
    return Weight(whole.getKeyAttr(), op->getAttrDictionary(), bytes);
  return std::nullopt;
}

/// The parts of `weights` that go into a slice of words that are made at load.
Weights getShares(const Weights &weights, SliceOp slice) {
  Weights shares;
  double part =
      double(countElements(slice)) / countElements(slice.getOperand());
  for (const auto &[whole, bounds, bytes] : weights)
    shares.insert({whole, slice->getAttrDictionary(), std::ceil(bytes * part)});
  return shares;
}

bool takesOneTensor(Operation *op) {
  return llvm::all_of(llvm::drop_begin(op->getOperands()), [](Value operand) {
    return getSplatElement(lookThrough<ConvertOp, BroadcastInDimOp>(operand));
  });
}

/// Whether `op` unpacks a dense input, or is among the first cheap ops after
/// that. Its result would otherwise be packed by a dispatch of its own, which a
/// later stage would have to wait for.
bool followsDenseInput(Operation *op) {
  constexpr int kMaxCheapOps = 6;
  for (int count = 0; op && count <= kMaxCheapOps; ++count) {
    if (isa<RegroupOp>(op)) {
      Value source = lookThrough<ReshapeOp>(op->getOperand(0));
      return isa<BlockArgument>(source) &&
             (count == 0 || !getDonatedResult(source));
    }
    bool isCheap = isElementwise(op) ||
                   isa<ReshapeOp, TransposeOp, BroadcastInDimOp, MaskOp>(op);
    if (!isCheap || !takesOneTensor(op))
      return false;
    op = op->getOperand(0).getDefiningOp();
  }
  return false;
}

std::vector<OpInfo> collectOps(Block &block) {
  std::vector<OpInfo> ops;
  // For each op that depends on no input, the weights that it is made from.
  DenseMap<Operation *, Weights> madeFrom;
  for (Operation &op : block.without_terminator()) {
    OpInfo info{&op};
    for (Value used : getUsedValues(&op)) {
      auto found = madeFrom.find(used.getDefiningOp());
      if (found == madeFrom.end())
        info.inputs.push_back(getSentValue(used));
      else
        info.weights.insert_range(found->second);
    }
    if (asWeight(&op))
      info.weights.clear();
    else if (isa<SliceOp>(op) && info.inputs.empty() &&
             llvm::all_of(op.getUsers(), llvm::IsaPred<DequantizeOp>))
      info.weights = getShares(info.weights, cast<SliceOp>(op));
    op.walk([&](Operation *nested) {
      if (std::optional<Weight> weight = asWeight(nested))
        info.weights.insert(*weight);
    });
    if (info.inputs.empty())
      madeFrom[&op] = std::move(info.weights);
    else if (!isRemade(&op))
      ops.push_back(std::move(info));
  }
  return ops;
}

/// The written order will not do: it may run each micro-batch through all
/// layers in turn, or prepare every layer's input at the start. So ops are
/// sorted by the largest number of weight-reading ops on any path from them to
/// a result. An op with none ahead, such as the update of a cache, follows its
/// operands, or with none behind either, comes just before its first user.
void sortIntoLayers(std::vector<OpInfo> &ops) {
  constexpr int64_t kNoLayer = std::numeric_limits<int64_t>::min();
  DenseMap<Operation *, int64_t> weightsAhead, sortKeys, firstUsers;
  for (const OpInfo &info : llvm::reverse(ops)) {
    int64_t ahead = weightsAhead[info.op] += !info.weights.empty();
    for (Value input : info.inputs) {
      int64_t &earlier = weightsAhead[input.getDefiningOp()];
      earlier = std::max(earlier, ahead);
    }
  }
  for (const OpInfo &info : ops) {
    // An op without weights comes just before the next op that has some.
    int64_t key = -2 * weightsAhead[info.op] + !info.weights.empty();
    if (key == 0) {
      key = kNoLayer;
      for (Value input : info.inputs)
        key = std::max(key, sortKeys.lookup_or(input.getDefiningOp(), key));
    }
    sortKeys[info.op] = key;
  }
  for (const OpInfo &info : llvm::reverse(ops)) {
    int64_t &key = sortKeys[info.op];
    if (key == kNoLayer)
      key = firstUsers.lookup_or(info.op, key);
    for (Value input : info.inputs) {
      int64_t &first =
          firstUsers.try_emplace(input.getDefiningOp(), key).first->second;
      first = std::min(first, key);
    }
  }
  llvm::sort(ops, [&](const OpInfo &a, const OpInfo &b) {
    int64_t first = sortKeys.at(a.op), second = sortKeys.at(b.op);
    return first == second ? a.op->isBeforeInBlock(b.op) : first < second;
  });
}

void countLiveBytes(std::vector<OpInfo> &ops) {
  // Each value's live range: the first and the last op before which it is live.
  DenseMap<Value, std::pair<size_t, size_t>> liveRanges;
  for (auto [index, info] : llvm::enumerate(ops)) {
    for (Value input : info.inputs) {
      // An input of the function starts where it is first used.
      liveRanges.try_emplace(input, index + 1, 0).first->second.second = index;
    }
    for (Value result : info.op->getResults())
      liveRanges[result] = {index + 1, index};
  }
  std::vector<int64_t> changes(ops.size() + 1);
  for (auto [value, range] : liveRanges) {
    changes[range.first] += fusion::getSizeBytes(value.getType());
    changes[range.second + 1] -= fusion::getSizeBytes(value.getType());
  }
  int64_t bytes = 0;
  for (auto [info, change] : llvm::zip(ops, changes))
    info.liveBytes = bytes += change;
}

} // namespace

bool flattensInput(Operation *op) {
  return isa<ReshapeOp>(op) && isa<BlockArgument>(op->getOperand(0)) &&
         llvm::any_of(op->getUsers(), llvm::IsaPred<RegroupOp>);
}

bool isRemade(Operation *op) {
  return op &&
         (isa<BroadcastInDimOp>(op) || flattensInput(op) ||
          (isa<MaskOp>(op) && takesOneTensor(op)) || followsDenseInput(op));
}

Value getSentValue(Value value) {
  while (isRemade(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

int64_t countBytes(const Weights &weights) {
  int64_t bytes = 0;
  for (const Weight &weight : weights)
    bytes += countBytes(weight);
  return bytes;
}

LayerOrder getLayerOrder(func::FuncOp function) {
  LayerOrder order{function, collectOps(function.front())};
  sortIntoLayers(order.ops);
  countLiveBytes(order.ops);
  for (const OpInfo &info : order.ops)
    order.weights.insert_range(info.weights);
  return order;
}

} // namespace weir::placement
