//===- Choose.cpp - The cheapest way to run one op ------------------------===//
// Where an op's tensors disagree, some must move. Each gets a turn at having
// its way first, and the outcomes are compared by bytes moved and work
// repeated.

#include "compiler/Spmd/Choose.h"

#include "compiler/Dialects/Stablehlo/Reducers.h"
#include "compiler/Spmd/LocalOps.h"

namespace weir::spmd {
namespace {

/// How many steps of an op's loops cost as much as a byte from another device.
constexpr int64_t kStepsPerByte = 64;
/// An op with many operands need not give each a turn.
constexpr size_t kMostLeaders = 4;

class Chooser {
public:
  Chooser(Operation *op, const Rule &rule, const Mesh &mesh,
          ArrayRef<Sharding> shardings,
          function_ref<int64_t(unsigned, const Sharding &)> getOperandCost)
      : op(op), rule(rule), mesh(mesh), shardings(shardings),
        getOperandCost(getOperandCost), isReached(rule.factors.size()) {
    for (const Reach &reach : rule.reaches)
      isReached.set(rule.getFactor(reach));
  }

  Assignment run() &&;

private:
  bool needsNoExchange(unsigned factor) const {
    return !rule.factors[factor].isReduced && !isReached[factor];
  }

  void consider(const Assignment &assignment);
  void considerOrder(ArrayRef<unsigned> tensors,
                     function_ref<bool(unsigned)> admits);
  Assignment spill(Assignment assignment) const;
  std::optional<double> getCost(const Assignment &assignment) const;
  double getResultCost(const Assignment &assignment, OpResult result) const;

  Operation *op;
  const Rule &rule;
  const Mesh &mesh;
  ArrayRef<Sharding> shardings;
  function_ref<int64_t(unsigned, const Sharding &)> getOperandCost;
  /// For each factor, whether one of the rule's reaches is along it.
  BitVector isReached;
  std::vector<Assignment> seen;
  Assignment best;
  double leastCost = std::numeric_limits<double>::infinity();
};

double Chooser::getResultCost(const Assignment &assignment,
                              OpResult result) const {
  unsigned tensor = op->getNumOperands() + result.getResultNumber();
  Sharding made = rule.project(assignment, tensor);
  Axes reduced = rule.getReducedAxes(assignment);
  RankedTensorType partial = typeOf(result);
  if (isa<stablehlo::DotGeneralOp, stablehlo::ConvolutionOp>(op) &&
      isNarrowFloat(result))
    partial = partial.clone(Float32Type::get(op->getContext()));
  int64_t cost = reduced.empty() ? 0 : getTileBytes(mesh, partial, made);
  return static_cast<double>(
      cost + Route::find(mesh, typeOf(result), made, shardings[tensor]).cost);
}

std::optional<double> Chooser::getCost(const Assignment &assignment) const {
  double steps = 1, cost = 0;
  for (auto [factor, axes] : llvm::zip_equal(rule.factors, assignment))
    steps *= static_cast<double>(mesh.getTileSize(factor.size, axes));
  for (unsigned operand : llvm::seq(op->getNumOperands()))
    cost += static_cast<double>(
        getOperandCost(operand, rule.project(assignment, operand)));
  for (OpResult result : op->getResults())
    cost += getResultCost(assignment, result);
  for (const Reach &reach : rule.reaches) {
    if (assignment[rule.getFactor(reach)].empty())
      continue;
    std::optional<Halo> halo = findHalo(op, rule, assignment, reach, mesh);
    if (!halo)
      return std::nullopt;
    int64_t bytes = getTileBytes(mesh, typeOf(op->getOperand(reach.operand)),
                                 rule.project(assignment, reach.operand)) /
                    (halo->tileSize / reach.dilation);
    for (const Halo::Round &round : halo->rounds)
      cost += static_cast<double>(bytes * Halo::getLongest(round));
  }
  return cost + steps / kStepsPerByte;
}

void Chooser::consider(const Assignment &assignment) {
  if (llvm::is_contained(seen, assignment))
    return;
  seen.push_back(assignment);
  if (std::optional<double> cost = getCost(assignment);
      cost && *cost < leastCost)
    std::tie(best, leastCost) = std::pair(assignment, *cost);
}

/// Gives the axes that the op cannot keep where they are to other factors: an
/// all-to-all moves far less than a gather.
Assignment Chooser::spill(Assignment assignment) const {
  for (const Sharding &sharding : shardings.take_front(op->getNumOperands()))
    for (Axis axis : getUsedAxes(sharding))
      for (auto [factor, axes] : llvm::enumerate(assignment))
        if (needsNoExchange(factor) &&
            rule.factors[factor].size %
                    (mesh.countTiles(axes) * mesh.countTiles(axis)) ==
                0 &&
            rule.canAdd(assignment, factor, axis, mesh))
          axes.push_back(axis);
  return assignment;
}

void Chooser::considerOrder(ArrayRef<unsigned> tensors,
                            function_ref<bool(unsigned)> admits) {
  SmallVector<Assignment> stages;
  Assignment assignment = rule.start();
  for (unsigned tensor : tensors) {
    rule.extend(assignment, tensor, shardings[tensor], mesh, admits);
    stages.push_back(assignment);
  }
  for (const Assignment &stage : llvm::reverse(stages))
    consider(stage);
  consider(spill(assignment));
}

Assignment Chooser::run() && {
  // Results come first, since the first of equal choices wins.
  SmallVector<unsigned> order;
  for (unsigned tensor : llvm::reverse(llvm::seq<unsigned>(shardings.size())))
    if (!getUsedAxes(shardings[tensor]).empty())
      order.push_back(tensor);
  if (order.empty())
    return rule.start();
  auto places =
      llvm::to_vector(llvm::seq(std::min(order.size(), kMostLeaders)));
  do {
    SmallVector<unsigned> tensors = order;
    for (auto [tensor, place] : llvm::zip(tensors, places))
      tensor = order[place];
    considerOrder(tensors, [](unsigned) { return true; });
    considerOrder(tensors,
                  [&](unsigned factor) { return needsNoExchange(factor); });
  } while (std::ranges::next_permutation(places).found);
  consider(rule.start());
  return std::move(best);
}

} // namespace

Assignment
chooseAssignment(Operation *op, const Rule &rule, const Mesh &mesh,
                 ArrayRef<Sharding> shardings,
                 function_ref<int64_t(unsigned, const Sharding &)> getCost) {
  return Chooser(op, rule, mesh, shardings, getCost).run();
}

} // namespace weir::spmd
