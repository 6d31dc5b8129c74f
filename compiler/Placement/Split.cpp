//===- Split.cpp - Cut an unannotated model into stages -------------------===//
// Lets a model run on several devices without being edited, by adding the
// transfers that a user would. The function with the most weights decides where
// each weight lives, and the others follow it.
//
// Expects: core ops, and no transfers.
// Ensures: `placeOnDevices` will use one device for each share.

#include "compiler/Dialects/Fusion/FusionOps.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Placement/Passes.h"
#include "compiler/Placement/SplitLine.h"
#include "mlir/IR/PatternMatch.h"

#include <cmath>
#include <map>
#include <numeric>

namespace weir::placement {
namespace {

/// How far a stage may stray from its share, for a cut that sends less.
constexpr double kSlack = 0.08;
/// An op with this many times the largest share makes the shares meaningless.
constexpr double kOversize = 1.25;

/// The device of each station of a line.
using Stages = std::vector<int64_t>;
/// The devices that hold each weight.
using Homes = DenseMap<Weight, llvm::SmallSetVector<int64_t, 2>>;

double sum(ArrayRef<double> shares) {
  return std::accumulate(shares.begin(), shares.end(), 0.0);
}

size_t countWeighted(ArrayRef<Station> stations) {
  return llvm::count_if(stations, [](const Station &station) {
    return !station.weights.empty();
  });
}

//===----------------------------------------------------------------------===//
// Choosing stages
//===----------------------------------------------------------------------===//

/// The bytes of the distinct weights of the first 0, 1, 2... stations.
template <typename Range>
std::vector<int64_t> accumulateWeights(Range &&stations) {
  std::vector<int64_t> totals = {0};
  DenseSet<Weight> seen;
  for (const Station &station : stations) {
    totals.push_back(totals.back());
    for (const Weight &weight : station.weights)
      if (seen.insert(weight).second)
        totals.back() += countBytes(weight);
  }
  return totals;
}

/// How many of `stations` the stage with the first of `shares` gets. A weight
/// used on both sides, like a tied embedding, counts on both.
size_t chooseCut(ArrayRef<Station> stations, ArrayRef<double> shares) {
  std::vector<int64_t> before = accumulateWeights(stations);
  std::vector<int64_t> after = accumulateWeights(llvm::reverse(stations));
  std::reverse(after.begin(), after.end());
  double wanted = shares.front() / sum(shares);

  // Every stage gets some weights.
  SmallVector<std::pair<double, size_t>> errors;
  size_t taken = 0, spare = countWeighted(stations) - (shares.size() - 1);
  for (size_t cut = 1; cut < stations.size(); ++cut) {
    taken += !stations[cut - 1].weights.empty();
    if (taken == 0 || taken > spare)
      continue;
    double share = double(before[cut]) / double(before[cut] + after[cut]);
    errors.emplace_back(std::abs(share - wanted), cut);
  }
  double limit =
      llvm::min_element(errors)->first + kSlack * std::min(wanted, 1 - wanted);
  auto getCost = [&](std::pair<double, size_t> candidate) {
    auto [error, cut] = candidate;
    int64_t bytes = stations[cut].crossingBytes + before[cut] + after[cut];
    // Of equal cuts the last is best: what follows a product stays with it.
    return std::tuple(error > limit, bytes, error, stations.size() - cut);
  };
  return llvm::min_element(
             errors, [&](auto a, auto b) { return getCost(a) < getCost(b); })
      ->second;
}

Stages cutByShares(ArrayRef<Station> stations, ArrayRef<double> shares) {
  Stages stages;
  for (size_t device = 0; device + 1 < shares.size(); ++device)
    stages.insert(stages.end(),
                  chooseCut(stations.drop_front(stages.size()),
                            shares.drop_front(device)),
                  device);
  stages.resize(stations.size(), shares.size() - 1);
  return stages;
}

/// Where the station's largest weight already is. Of several such devices, the
/// next one from `current` on.
std::optional<int64_t> findHome(const Station &station, const Homes &homes,
                                int64_t current) {
  std::optional<Weight> largest;
  for (const Weight &weight : station.weights)
    if (homes.contains(weight) &&
        (!largest || countBytes(weight) > countBytes(*largest)))
      largest = weight;
  if (!largest)
    return std::nullopt;
  return *llvm::min_element(homes.at(*largest), [&](int64_t a, int64_t b) {
    return std::pair(a < current, a) < std::pair(b < current, b);
  });
}

/// Between two stations with different homes, cuts where the least crosses.
Stages followHomes(ArrayRef<Station> stations, const Homes &homes) {
  Stages stages;
  int64_t current = 0;
  for (auto [index, station] : llvm::enumerate(stations)) {
    std::optional<int64_t> home = findHome(station, homes, current);
    if (!home)
      continue;
    const Station *cut = &*llvm::min_element(
        llvm::reverse(stations.take_front(index + 1).drop_front(stages.size())),
        [](auto &a, auto &b) { return a.crossingBytes < b.crossingBytes; });
    stages.resize(cut - stations.begin(), current);
    stages.resize(index + 1, current = *home);
  }
  stages.resize(stations.size(), current);
  return stages;
}

/// A function is cut on its own only if most of its weights are new.
Stages chooseStages(const Line &line, ArrayRef<double> shares, Homes &homes) {
  int64_t housedBytes = 0;
  for (const Weight &weight : line.weights)
    housedBytes += homes.contains(weight) ? countBytes(weight) : 0;
  bool leads = 2 * housedBytes < countBytes(line.weights) &&
               countWeighted(line.stations) >= shares.size();
  Stages stages = leads ? cutByShares(line.stations, shares)
                        : followHomes(line.stations, homes);
  for (auto [station, stage] : llvm::zip(line.stations, stages))
    for (const Weight &weight : station.weights)
      homes[weight].insert(stage);
  return stages;
}

//===----------------------------------------------------------------------===//
// Adding transfers
//===----------------------------------------------------------------------===//

/// State that is donated or updated in place stays on its first device, even if
/// later stages use it, as when all layers share one stacked cache. Ops without
/// weights then go to the state, which is much larger than what they exchange
/// with their stage.
class Mover {
public:
  explicit Mover(func::FuncOp function)
      : function(function), rewriter(function.getContext()) {}

  void moveToStage(const Station &station, int64_t stage);

  /// Leaves each donated input no use but the transfer to its device.
  void settleDonatedInputs() {
    for (auto [input, resident] : residents)
      input.replaceAllUsesExcept(resident, resident.getDefiningOp());
  }

private:
  std::optional<int64_t> findState(ArrayRef<Value> inputs, int64_t stage);
  Value fetch(Value value, int64_t device);

  func::FuncOp function;
  IRRewriter rewriter;
  /// The device of state, and of what was computed beside it.
  DenseMap<Value, int64_t> anchors;
  /// For each donated input, the transfer that makes it live on its device.
  DenseMap<Value, Value> residents;
};

/// The device of the largest input, if that is anchored.
std::optional<int64_t> Mover::findState(ArrayRef<Value> inputs, int64_t stage) {
  for (Value input : inputs) {
    if (!isDonatedInput(input) || !anchors.try_emplace(input, stage).second)
      continue;
    rewriter.setInsertionPointToStart(&function.front());
    residents[input] =
        TransferOp::create(rewriter, input.getLoc(), input, stage);
  }
  auto getPull = [&](Value value) {
    return std::pair(fusion::getSizeBytes(value.getType()),
                     !anchors.contains(value));
  };
  auto found = anchors.find(*llvm::max_element(
      inputs, [&](Value a, Value b) { return getPull(a) < getPull(b); }));
  return found == anchors.end() ? std::nullopt : std::optional(found->second);
}

/// Placement removes the transfers that move nothing, and merges equal ones.
Value Mover::fetch(Value value, int64_t device) {
  if (auto broadcast = value.getDefiningOp<stablehlo::BroadcastInDimOp>()) {
    Value operand = fetch(broadcast.getOperand(), device);
    Operation *copy = rewriter.clone(*broadcast);
    copy->setOperand(0, operand);
    return copy->getResult(0);
  }
  return TransferOp::create(rewriter, rewriter.getInsertionPoint()->getLoc(),
                            value, device);
}

void Mover::moveToStage(const Station &station, int64_t stage) {
  Operation *op = station.op;
  std::optional<int64_t> state = findState(station.inputs, stage);
  bool joinsState = state && station.weights.empty();
  int64_t device = joinsState ? *state : stage;
  if (joinsState ||
      isa<stablehlo::DynamicUpdateSliceOp, stablehlo::ScatterOp>(op))
    for (Value result : op->getResults())
      anchors[result] = device;

  rewriter.setInsertionPoint(op);
  DenseSet<Value> inputs(llvm::from_range, station.inputs);
  DenseMap<Value, Value> fetched;
  for (Value used : getUsedValues(op))
    if (inputs.contains(skipBroadcasts(used)))
      fetched[used] = fetch(used, device);
  op->walk([&](Operation *user) {
    for (OpOperand &use : user->getOpOperands())
      use.set(fetched.lookup_or(use.get(), use.get()));
  });
}

//===----------------------------------------------------------------------===//
// Programs that cannot be split
//===----------------------------------------------------------------------===//

InFlightDiagnostic refuse(Location location, size_t deviceCount) {
  return emitError(location)
         << "cannot split the program over " << deviceCount << " devices: ";
}

LogicalResult checkUnplaced(ModuleOp module, size_t deviceCount) {
  WalkResult walk = module.walk([&](TransferOp transfer) -> WalkResult {
    return refuse(transfer.getLoc(), deviceCount)
           << "it places work by hand, with a transfer";
  });
  return failure(walk.wasInterrupted());
}

LogicalResult checkDivisible(const Line &line, ArrayRef<double> shares) {
  Location location = line.function->getLoc();
  if (line.weights.empty()) {
    InFlightDiagnostic error = refuse(location, shares.size());
    error << "it reads no weights, by whose bytes stages are measured";
    error.attachNote() << "name the model's weights with --weights";
    return error;
  }
  const Station &heaviest =
      *llvm::max_element(line.stations, [](auto &a, auto &b) {
        return countBytes(a.weights) < countBytes(b.weights);
      });
  double held = double(countBytes(heaviest.weights)) / countBytes(line.weights);
  bool isOversize = held > kOversize * *llvm::max_element(shares) / sum(shares);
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
  if (size_t count = countWeighted(line.stations); count < shares.size())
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

LogicalResult splitOverDevices(ModuleOp module, ArrayRef<double> shares) {
  if (shares.size() < 2)
    return success();
  if (int64_t size = spmd::getMeshSize(module); size > 1)
    return emitError(module.getLoc()) << "--split needs a program for one "
                                         "device, but this one is sharded over "
                                      << size;
  if (failed(checkUnplaced(module, shares.size())))
    return failure();
  std::multimap<int64_t, Line, std::greater<>> linesByBytes;
  for (auto function : module.getOps<func::FuncOp>()) {
    Line line = makeLine(function);
    int64_t bytes = countBytes(line.weights);
    linesByBytes.emplace(bytes, std::move(line));
  }

  Homes homes;
  for (const Line &line : llvm::make_second_range(linesByBytes)) {
    if (homes.empty() && failed(checkDivisible(line, shares)))
      return failure();
    Mover mover(line.function);
    Stages stages = chooseStages(line, shares, homes);
    for (auto [station, stage] : llvm::zip(line.stations, stages))
      mover.moveToStage(station, stage);
    mover.settleDonatedInputs();
  }
  return success();
}

} // namespace weir::placement
