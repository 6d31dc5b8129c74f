//===- CostModel.cpp - What work costs on a machine -----------------------===//

#include "compiler/Cost/CostModel.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Dialects/Weir/Dequantize.h"

namespace weir {
namespace {

using namespace stablehlo;

double countOperations(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() == 0)
    return 0;
  double inputs = countElements(op->getOperand(0));
  double results = countElements(op->getResult(0));
  switch (fusion::getKind(op)) {
  case fusion::Kind::Contraction:
    return 2 * results * Contraction(op).getK();
  case fusion::Kind::Attention: {
    auto attention = cast<AttentionOp>(op);
    double keyWidth = shapeOf(attention.getKey()).back();
    return 2 * inputs / keyWidth * attention.getKeyCount() *
           (keyWidth + shapeOf(attention.getValue()).back());
  }
  case fusion::Kind::Window:
    return results * product(cast<ReduceWindowOp>(op).getWindowDimensions());
  case fusion::Kind::Scatter:
  case fusion::Kind::Phase:
    return countElements(op->getOperands().back());
  case fusion::Kind::Loop:
  case fusion::Kind::Update:
    return isElementwise(op) && !isa<ConvertOp>(op) ? results : 0;
  default:
    return inputs;
  }
}

int64_t countBytes(Value tensor, int64_t elements) {
  return elements * getElementBytes(typeOf(tensor).getElementType());
}

Cost getDispatchCost(fusion::DispatchOp dispatch) {
  Cost cost{.launches = 1};
  Block &body = dispatch.getBody().front();
  // How many elements of each value are needed. A gather or a slice needs no
  // more than it gives, and an update in place touches only what it changes.
  DenseMap<Value, int64_t> needed;
  for (Operation &outer : llvm::reverse(body)) {
    Operation *op = codegen::unwrapPhase(&outer);
    for (Value operand : op == &outer ? ValueRange() : outer.getOperands())
      needed[operand] = countElements(operand);
    bool isLazy =
        isElementwise(op) || isView(op) || isa<GatherOp, DynamicSliceOp>(op);
    int64_t given = isLazy ? needed[op->getResult(0)] : INT64_MAX / 2;
    if (Value result = isa<DequantizeOp>(op) ? op->getResult(0) : nullptr;
        result && countElements(result) > 0) {
      double share = double(needed[result]) / countElements(result);
      for (Value operand : op->getOperands())
        needed[operand] += std::ceil(share * countElements(operand));
      continue;
    }
    for (Value operand :
         op->getOperands().drop_front(getTiedOperands(op).size()))
      needed[operand] =
          std::min(needed.lookup(operand) + given, countElements(operand));
    cost.operations +=
        std::min<double>(countOperations(op), isLazy ? given : HUGE_VAL);
  }
  for (Value input : body.getArguments())
    cost.memoryBytes += countBytes(input, needed[input]);
  for (Value result : body.back().getOperands()) {
    Value written = result;
    Operation *op = codegen::unwrapPhase(result.getDefiningOp());
    if (auto update = dyn_cast_or_null<DynamicUpdateSliceOp>(op))
      written = update.getUpdate();
    else if (auto scatter = dyn_cast_or_null<ScatterOp>(op))
      written = scatter.getUpdates().front();
    cost.memoryBytes += countBytes(result, countElements(written));
  }
  return cost;
}

/// The bytes that one member receives, if the group forms a ring.
double countLinkBytes(spmd::CollectiveOp op) {
  double whole = std::max(fusion::getSizeBytes(op.getSource().getType()),
                          fusion::getSizeBytes(op.getType()));
  if (op.getKind() == spmd::CollectiveKind::Permute)
    return whole;
  double passes = op.getKind() == spmd::CollectiveKind::AllReduce ? 2 : 1;
  return passes * (whole - whole / op.getGroupSize());
}

} // namespace

Cost &Cost::operator+=(const Cost &other) {
  operations += other.operations;
  memoryBytes += other.memoryBytes;
  linkBytes += other.linkBytes;
  launches += other.launches;
  return *this;
}

double Cost::getSeconds(const Machine &machine) const {
  return std::max(operations / machine.operationsPerSecond,
                  memoryBytes / machine.memoryBytesPerSecond) +
         linkBytes / machine.linkBytesPerSecond +
         launches * machine.launchSeconds;
}

Cost getCost(Operation *op) {
  if (auto dispatch = dyn_cast<fusion::DispatchOp>(op))
    return getDispatchCost(dispatch);
  if (isComputation(op))
    return {.operations = countOperations(op)};
  if (isa<TransferOp, stream::TransferOp>(op))
    return {.linkBytes = 1.0 * fusion::getSizeBytes(op->getResultTypes()[0]),
            .launches = 1};
  if (auto collective = dyn_cast<spmd::CollectiveOp>(op))
    return {.linkBytes = countLinkBytes(collective), .launches = 1};
  Cost cost;
  for (Region &region : op->getRegions())
    for (Operation &nested : region.front())
      cost += getCost(&nested);
  double trips = isa<RepeatOp>(op) ? cast<RepeatOp>(op).getCount() : 1;
  return {cost.operations * trips, cost.memoryBytes * trips,
          cost.linkBytes * trips, cost.launches * trips};
}

size_t findCheapest(const Machine &machine, ArrayRef<double> costs,
                    uint64_t salt) {
  std::mt19937_64 random(machine.stressSeed.value_or(0) * 1001 + salt);
  SmallVector<std::pair<double, size_t>> valid;
  for (auto [position, cost] : llvm::enumerate(costs))
    if (std::isfinite(cost))
      valid.emplace_back(machine.stressSeed ? 1.0 * random() : cost, position);
  if (valid.empty())
    return 0;
  llvm::sort(valid);
  const char *rank = salt == 0 ? std::getenv("WEIR_CONFIG_RANK") : nullptr;
  size_t skipped = rank ? std::strtoull(rank, nullptr, 10) : 0;
  return valid[std::min(skipped, valid.size() - 1)].second;
}

double getIdleShare(const Machine &machine, int64_t workgroups) {
  return std::max(0.0, 1 - 1.0 * workgroups / machine.cores);
}

} // namespace weir
