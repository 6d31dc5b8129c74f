//===- SplitLine.cpp - A function as a line that can be cut into stages ---===//

#include "compiler/Placement/SplitLine.h"

#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"

namespace weir::placement {
namespace {

/// Smaller constants are tables of indices and the like, not parameters.
constexpr int64_t kLeastConstantBytes = 4096;

/// The weight that `op` is, if any. Slices count on their own, since a device
/// keeps only its slices of a weight that stacks many layers.
std::optional<Weight> asWeight(Operation *op) {
  if (!isa_and_present<WeightOp, stablehlo::ConstantOp, stablehlo::SliceOp>(op))
    return std::nullopt;
  int64_t bytes = fusion::getSizeBytes(op->getResult(0).getType());
  if (bytes == 0)
    return std::nullopt;
  if (auto weight = dyn_cast<WeightOp>(op))
    return Weight(weight.getKeyAttr(), {}, bytes);
  if (auto constant = dyn_cast<stablehlo::ConstantOp>(op)) {
    if (constant.getValue().isSplat() || bytes < kLeastConstantBytes)
      return std::nullopt;
    return Weight(constant.getValue(), {}, bytes);
  }
  if (auto whole = op->getOperand(0).getDefiningOp<WeightOp>())
    return Weight(whole.getKeyAttr(), op->getAttrDictionary(), bytes);
  return std::nullopt;
}

std::vector<Station> findStations(Block &block) {
  std::vector<Station> stations;
  // For each op that depends on no input, what it is made from.
  DenseMap<Operation *, Weights> madeFrom;
  for (Operation &op : block.without_terminator()) {
    Station station{&op};
    for (Value used : getUsedValues(&op)) {
      auto found = madeFrom.find(used.getDefiningOp());
      if (found == madeFrom.end())
        station.inputs.push_back(skipBroadcasts(used));
      else
        station.weights.insert_range(found->second);
    }
    if (asWeight(&op))
      station.weights.clear();
    op.walk([&](Operation *nested) {
      if (std::optional<Weight> weight = asWeight(nested))
        station.weights.insert(*weight);
    });
    if (station.inputs.empty())
      madeFrom[&op] = std::move(station.weights);
    else if (!isa<stablehlo::BroadcastInDimOp>(op))
      stations.push_back(std::move(station));
  }
  return stations;
}

/// The order of the source will not do: it may run each micro-batch through all
/// layers in turn, or prepare every layer's input at the start. So an op goes
/// as late as the chain of weights still ahead of it allows, and one with none
/// ahead, such as the update of a cache, goes with its operands.
void sortIntoLayers(std::vector<Station> &stations) {
  DenseMap<Operation *, int64_t> weightsAhead, rank;
  for (const Station &station : llvm::reverse(stations)) {
    int64_t ahead = weightsAhead[station.op] += !station.weights.empty();
    for (Value input : station.inputs) {
      int64_t &earlier = weightsAhead[input.getDefiningOp()];
      earlier = std::max(earlier, ahead);
    }
  }
  for (const Station &station : stations) {
    int64_t own = -2 * weightsAhead[station.op] + !station.weights.empty();
    if (own == 0) {
      own = std::numeric_limits<int64_t>::min();
      for (Value input : station.inputs)
        own = std::max(own, rank.lookup_or(input.getDefiningOp(), own));
    }
    rank[station.op] = own;
  }
  llvm::sort(stations, [&](const Station &a, const Station &b) {
    int64_t first = rank.at(a.op), second = rank.at(b.op);
    return first == second ? a.op->isBeforeInBlock(b.op) : first < second;
  });
}

void countCrossingBytes(std::vector<Station> &stations) {
  // The first and the last station that each value must reach.
  DenseMap<Value, std::pair<size_t, size_t>> spans;
  for (auto [index, station] : llvm::enumerate(stations)) {
    for (Value input : station.inputs) {
      // Inputs start on device 0, but donated ones where they are first used.
      size_t first = isDonatedInput(input) ? index + 1 : 0;
      spans.try_emplace(input, first, 0).first->second.second = index;
    }
    for (Value result : station.op->getResults())
      spans[result] = {index + 1, index};
  }
  std::vector<int64_t> changes(stations.size() + 1);
  for (auto [value, span] : spans) {
    changes[span.first] += fusion::getSizeBytes(value.getType());
    changes[span.second + 1] -= fusion::getSizeBytes(value.getType());
  }
  int64_t bytes = 0;
  for (auto [station, change] : llvm::zip(stations, changes))
    station.crossingBytes = bytes += change;
}

} // namespace

int64_t countBytes(const Weights &weights) {
  int64_t bytes = 0;
  for (const Weight &weight : weights)
    bytes += countBytes(weight);
  return bytes;
}

Value skipBroadcasts(Value value) {
  while (auto broadcast = value.getDefiningOp<stablehlo::BroadcastInDimOp>())
    value = broadcast.getOperand();
  return value;
}

bool isDonatedInput(Value value) {
  auto input = dyn_cast<BlockArgument>(value);
  return input && cast<func::FuncOp>(input.getOwner()->getParentOp())
                      .getArgAttr(input.getArgNumber(), kDonatedAttr);
}

Line makeLine(func::FuncOp function) {
  Line line{function, findStations(function.front())};
  sortIntoLayers(line.stations);
  countCrossingBytes(line.stations);
  for (const Station &station : line.stations)
    line.weights.insert_range(station.weights);
  return line;
}

} // namespace weir::placement
