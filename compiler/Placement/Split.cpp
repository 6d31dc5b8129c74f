//===- Split.cpp - Cut an unannotated model into pipeline stages ----------===//
// Lets a model run on several devices without being edited, by adding the
// transfers that a user would. The function with the most weights decides where
// each weight and each piece of state lives, and the others follow it.
//
// Expects: core ops, and no transfers.
// Ensures: `placeOnDevices` will use one device for each share. Each input has
// the device of the first op that reads it, or that of its piece of state.

#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Placement/LayerOrder.h"
#include "compiler/Placement/Passes.h"

#include <cmath>
#include <deque>
#include <map>

namespace weir::placement {
using namespace stablehlo;
namespace {

/// How far a stage may stray from its share, for a cheaper cut.
constexpr double kShareTolerance = 0.08;
/// An op with this many times the largest share makes the shares meaningless.
constexpr double kMaxOpShareRatio = 1.25;

/// The device of each op of a `LayerOrder`.
using Stages = std::vector<int64_t>;
/// The devices that hold each weight.
using WeightDevices = DenseMap<Weight, llvm::SmallSetVector<int64_t, 2>>;

size_t countWeightReaders(ArrayRef<OpInfo> ops) {
  return llvm::count_if(ops, [](auto &op) { return !op.weights.empty(); });
}

// Choosing stages

/// The bytes of the distinct weights of the first 0, 1, 2... ops.
template <typename Range>
std::vector<int64_t> accumulateWeights(Range &&ops) {
  std::vector<int64_t> totals = {0};
  DenseSet<Weight> seen;
  for (const OpInfo &info : ops) {
    totals.push_back(totals.back());
    for (const Weight &weight : info.weights)
      if (seen.insert(weight).second)
        totals.back() += countBytes(weight);
  }
  return totals;
}

/// How many of `ops` the stage with the first of `shares` gets. A weight used
/// on both sides of the cut, like a tied embedding, counts on both.
size_t chooseCut(ArrayRef<OpInfo> ops, ArrayRef<double> shares,
                 const Machine &machine) {
  std::vector<int64_t> before = accumulateWeights(ops);
  std::vector<int64_t> after = accumulateWeights(llvm::reverse(ops));
  std::reverse(after.begin(), after.end());
  double wanted = shares.front() / llvm::sum_of(shares);

  // Every stage gets some weights.
  SmallVector<std::pair<double, size_t>> errors;
  size_t taken = 0, spare = countWeightReaders(ops) - (shares.size() - 1);
  for (size_t cut = 1; cut < ops.size(); ++cut) {
    taken += !ops[cut - 1].weights.empty();
    if (taken == 0 || taken > spare)
      continue;
    double share = double(before[cut]) / double(before[cut] + after[cut]);
    errors.emplace_back(std::abs(share - wanted), cut);
  }
  double limit = llvm::min_element(errors)->first +
                 kShareTolerance * std::min(wanted, 1 - wanted);
  auto getSortKey = [&](std::pair<double, size_t> candidate) {
    auto [error, cut] = candidate;
    // A call reads the weights of both sides, and sends the live values.
    Cost cost{.memoryBytes = double(before[cut] + after[cut]),
              .linkBytes = double(ops[cut].liveBytes)};
    // Of equal cuts the last is best: an epilogue then stays with its product.
    return std::tuple(error > limit, cost.getSeconds(machine), error,
                      ops.size() - cut);
  };
  return std::ranges::min(errors, {}, getSortKey).second;
}

Stages cutByShares(ArrayRef<OpInfo> ops, ArrayRef<double> shares,
                   const Machine &machine) {
  Stages stages;
  for (size_t device = 0; device + 1 < shares.size(); ++device) {
    size_t count = chooseCut(ops.drop_front(stages.size()),
                             shares.drop_front(device), machine);
    stages.insert(stages.end(), count, device);
  }
  stages.resize(ops.size(), shares.size() - 1);
  return stages;
}

/// The device that already holds the op's largest weight. Of several such
/// devices, the next one from `current` on.
std::optional<int64_t> findWeightDevice(const OpInfo &info,
                                        const WeightDevices &devicesOf,
                                        int64_t current) {
  std::optional<Weight> largest;
  for (const Weight &weight : info.weights)
    if (devicesOf.contains(weight) &&
        (!largest || countBytes(weight) > countBytes(*largest)))
      largest = weight;
  if (!largest)
    return std::nullopt;
  return std::ranges::min(devicesOf.at(*largest), {}, [&](int64_t device) {
    return std::pair(device < current, device);
  });
}

/// Puts each op where its weights already are. Between two ops on different
/// devices, cuts where the fewest bytes are live.
Stages followWeights(ArrayRef<OpInfo> ops, const WeightDevices &devicesOf) {
  Stages stages;
  int64_t current = 0;
  for (auto [index, info] : llvm::enumerate(ops)) {
    std::optional<int64_t> device = findWeightDevice(info, devicesOf, current);
    if (!device)
      continue;
    const OpInfo *cut = &*llvm::min_element(
        llvm::reverse(ops.take_front(index + 1).drop_front(stages.size())),
        [](auto &a, auto &b) { return a.liveBytes < b.liveBytes; });
    stages.resize(cut - ops.begin(), current);
    stages.resize(index + 1, current = *device);
  }
  stages.resize(ops.size(), current);
  return stages;
}

/// A function is cut on its own only if most of its weights are new, and even
/// then the others stay where they are.
Stages chooseStages(const LayerOrder &order, ArrayRef<double> shares,
                    const Machine &machine, WeightDevices &devicesOf) {
  int64_t placedBytes = 0;
  for (const Weight &weight : order.weights)
    placedBytes += devicesOf.contains(weight) ? countBytes(weight) : 0;
  bool hasNewWeights = 2 * placedBytes < countBytes(order.weights) &&
                       countWeightReaders(order.ops) >= shares.size();
  Stages stages;
  if (hasNewWeights) {
    stages = cutByShares(order.ops, shares, machine);
    DenseSet<Weight> placed(llvm::from_range,
                            llvm::make_first_range(devicesOf));
    for (auto [info, stage] : llvm::zip(order.ops, stages))
      if (llvm::none_of(info.weights,
                        [&](auto &each) { return placed.contains(each); }))
        for (const Weight &weight : info.weights)
          devicesOf[weight].insert(stage);
  }
  if (!hasNewWeights || placedBytes > 0)
    stages = followWeights(order.ops, devicesOf);
  for (auto [info, stage] : llvm::zip(order.ops, stages))
    for (const Weight &weight : info.weights)
      devicesOf[weight].insert(stage);
  return stages;
}

// Adding transfers

/// The device of each piece of state, by its name.
using PieceDevices = DenseMap<Attribute, int64_t>;

/// State, and what is updated in place, stays on its first device, even if
/// later stages use it, as when all layers share one stacked cache. An op
/// without weights then runs where the state is, because the state is much
/// larger than what the op exchanges with its stage.
class TransferInserter {
public:
  TransferInserter(func::FuncOp function, PieceDevices &pieceDevices)
      : function(function), pieceDevices(pieceDevices),
        builder(function.getContext()) {}

  void moveToStage(const OpInfo &info, int64_t stage) {
    Operation *op = info.op;
    std::optional<int64_t> state = findState(info.inputs, stage);
    bool joinsState = state && info.weights.empty();
    int64_t device = joinsState ? *state : stage;
    if (joinsState || isa<DynamicUpdateSliceOp, ScatterOp>(op))
      for (Value result : op->getResults())
        stateDevices[result] = device;
    for (Value input : info.inputs)
      if (isa<BlockArgument>(input))
        inputDevices.try_emplace(input, stateDevices.lookup_or(input, device));

    builder.setInsertionPoint(op);
    DenseSet<Value> inputs(llvm::from_range, info.inputs);
    DenseMap<Value, Value> fetched;
    for (Value used : getUsedValues(op))
      if (inputs.contains(getSentValue(used)))
        fetched[used] = fetch(used, device);
    op->walk([&](Operation *user) {
      for (OpOperand &use : user->getOpOperands())
        use.set(fetched.lookup_or(use.get(), use.get()));
    });
  }

  /// Last, since a later function may be the first to read a piece of state.
  void placeInputs() {
    PortAttributes ports(function);
    for (auto [input, attributes] :
         llvm::zip(function.getArguments(), ports.arguments))
      attributes.set(
          kDeviceAttr,
          builder.getI64IntegerAttr(inputDevices.lookup_or(
              input, pieceDevices.lookup(attributes.get(kStateAttr)))));
    ports.writeTo(function);
  }

private:
  /// The device of the largest of `inputs`, if that input is state.
  std::optional<int64_t> findState(ArrayRef<Value> inputs, int64_t stage) {
    for (Value input : inputs) {
      auto argument = dyn_cast<BlockArgument>(input);
      if (!argument)
        continue;
      if (auto name = function.getArgAttr(argument.getArgNumber(), kStateAttr))
        stateDevices[input] =
            pieceDevices.try_emplace(name, stage).first->second;
      else if (getDonatedResult(input))
        stateDevices.try_emplace(input, stage);
    }
    auto getSortKey = [&](Value value) {
      return std::pair(fusion::getSizeBytes(value.getType()),
                       !stateDevices.contains(value));
    };
    auto found = stateDevices.find(std::ranges::max(inputs, {}, getSortKey));
    return found == stateDevices.end() ? std::nullopt
                                       : std::optional(found->second);
  }

  /// Sends `value`, or what it is remade from, to `device`. Placement later
  /// removes the transfers that move nothing, and merges equal ones.
  Value fetch(Value value, int64_t device) {
    // Only in the flat shape do extents tell the live part of a dense input.
    if (Operation *op = value.getDefiningOp();
        isRemade(op) && !flattensInput(op)) {
      Value operand = fetch(op->getOperand(0), device);
      Operation *copy = builder.clone(*op);
      copy->setOperand(0, operand);
      return copy->getResult(0);
    }
    return TransferOp::create(builder, builder.getInsertionPoint()->getLoc(),
                              value, device);
  }

  func::FuncOp function;
  PieceDevices &pieceDevices;
  OpBuilder builder;
  /// The device of each piece of state, and of the results computed beside it.
  DenseMap<Value, int64_t> stateDevices;
  DenseMap<Value, int64_t> inputDevices;
};

// Programs that cannot be split

InFlightDiagnostic refuse(Location location, size_t deviceCount) {
  return emitError(location)
         << "cannot split the program over " << deviceCount << " devices: ";
}

LogicalResult checkDivisible(const LayerOrder &order, ArrayRef<double> shares) {
  Location location = order.function->getLoc();
  if (order.weights.empty()) {
    InFlightDiagnostic error = refuse(location, shares.size());
    error << "it reads no weights, by whose bytes stages are measured";
    error.attachNote() << "name the model's weights with --weights";
    return error;
  }
  const OpInfo &heaviest = *llvm::max_element(order.ops, [](auto &a, auto &b) {
    return countBytes(a.weights) < countBytes(b.weights);
  });
  double held =
      double(countBytes(heaviest.weights)) / countBytes(order.weights);
  bool isOversize = held > kMaxOpShareRatio * *llvm::max_element(shares) /
                               llvm::sum_of(shares);
  int64_t percent = std::lround(100 * held);
  if (isOversize && isControlFlow(heaviest.op)) {
    InFlightDiagnostic error = refuse(heaviest.op->getLoc(), shares.size());
    error << "this " << (isLoop(heaviest.op) ? "loop" : "branch") << " reads "
          << percent << "% of the weights, and a stage cannot end inside it";
    error.attachNote() << "unroll a scan over stacked layers, or cut it into "
                          "one scan for each device; of a loop over tokens or "
                          "steps, export only the body";
    return error;
  }
  if (size_t count = countWeightReaders(order.ops); count < shares.size())
    return refuse(location, shares.size())
           << "each needs an op that reads weights, and there "
           << (count == 1 ? "is" : "are") << " only " << count;
  if (isOversize)
    emitWarning(heaviest.op->getLoc())
        << "one op reads " << percent
        << "% of the weights, so its device gets more than its share";
  return success();
}

} // namespace

LogicalResult split(ModuleOp module, ArrayRef<double> shares,
                    const Machine &machine) {
  if (shares.size() < 2)
    return success();
  if (int64_t size = spmd::getMeshSize(module); size > 1)
    return emitError(module.getLoc()) << "--split needs a program for one "
                                         "device, but this one is sharded over "
                                      << size;
  WalkResult walk = module.walk([&](TransferOp transfer) -> WalkResult {
    return refuse(transfer.getLoc(), shares.size())
           << "it places work by hand, with a transfer";
  });
  if (walk.wasInterrupted())
    return failure();
  std::multimap<int64_t, LayerOrder, std::greater<>> ordersByBytes;
  for (auto function : module.getOps<func::FuncOp>()) {
    LayerOrder order = getLayerOrder(function);
    int64_t bytes = countBytes(order.weights);
    ordersByBytes.emplace(bytes, std::move(order));
  }

  WeightDevices devicesOf;
  PieceDevices pieceDevices;
  std::deque<TransferInserter> inserters;
  for (const LayerOrder &order : llvm::make_second_range(ordersByBytes)) {
    if (devicesOf.empty() && failed(checkDivisible(order, shares)))
      return failure();
    TransferInserter &inserter =
        inserters.emplace_back(order.function, pieceDevices);
    Stages stages = chooseStages(order, shares, machine, devicesOf);
    for (auto [info, stage] : llvm::zip(order.ops, stages))
      inserter.moveToStage(info, stage);
  }
  for (TransferInserter &inserter : inserters)
    inserter.placeInputs();
  return success();
}

} // namespace weir::placement
