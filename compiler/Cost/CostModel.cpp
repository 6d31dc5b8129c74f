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

/// Gives the operations of `dispatch`, and adds to `needed` how many elements
/// of each of its values are needed. A gather or a slice needs no more than it
/// gives, and an update in place touches only what it changes.
double countNeeded(fusion::DispatchOp dispatch,
                   DenseMap<Value, int64_t> &needed) {
  double operations = 0;
  Block &body = dispatch.getBody().front();
  if (auto merged = dyn_cast<codegen::MergedOp>(body.front())) {
    for (fusion::DispatchOp member : merged.getOps<fusion::DispatchOp>()) {
      operations += countNeeded(member, needed);
      for (auto [operand, input] :
           llvm::zip_equal(member.getInputs(), member.getBody().getArguments()))
        needed[operand] =
            std::min(needed.lookup(operand) + needed.lookup(input),
                     countElements(input));
    }
    return operations;
  }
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
    operations +=
        std::min<double>(countOperations(op), isLazy ? given : HUGE_VAL);
  }
  return operations;
}

/// The elements that are stored for a value that a dispatch yields.
int64_t countWritten(Value value) {
  Operation *op = codegen::unwrapPhase(value.getDefiningOp());
  if (isa_and_present<codegen::MergedOp, fusion::DispatchOp>(op))
    return countWritten(op->getRegion(0).front().back().getOperand(
        cast<OpResult>(value).getResultNumber()));
  if (auto update = dyn_cast_or_null<DynamicUpdateSliceOp>(op))
    return countElements(update.getUpdate());
  auto scatter = dyn_cast_or_null<ScatterOp>(op);
  return countElements(scatter ? scatter.getUpdates().front() : value);
}

Cost getDispatchCost(fusion::DispatchOp dispatch) {
  DenseMap<Value, int64_t> needed;
  Cost cost{.operations = countNeeded(dispatch, needed), .launches = 1};
  Block &body = dispatch.getBody().front();
  for (Value input : body.getArguments())
    cost.memoryBytes += countBytes(input, needed[input]);
  for (Value result : body.back().getOperands())
    cost.memoryBytes += countBytes(result, countWritten(result));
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
