//===- ChooseAssignment.cpp - The cheapest way to shard one op ------------===//
// Where the shardings of an op's tensors disagree, some must be resharded. Try
// each tensor's sharding as the op's, with the other tensors' axes added where
// they fit, and keep the one whose communication and arithmetic cost least.

#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Spmd/Resharding.h"

namespace weir::spmd {
namespace {

/// Every order of this many tensors is tried. Any others keep their places.
constexpr size_t kMaxPermutedTensors = 4;

/// For each factor, whether it can be sharded with no reduction and no halo.
BitVector findParallelFactors(const Rule &rule) {
  BitVector isParallel;
  for (const Factor &factor : rule.factors)
    isParallel.push_back(!factor.isReduced);
  for (const Stencil &stencil : rule.stencils)
    isParallel.reset(rule.getFactor(stencil));
  return isParallel;
}

std::vector<Assignment> listCandidates(Operation *op, const Rule &rule,
                                       ArrayRef<Sharding> shardings) {
  BitVector isParallel = findParallelFactors(rule);
  std::vector<Assignment> candidates;
  auto add = [&](const Assignment &assignment) {
    if (!llvm::is_contained(candidates, assignment))
      candidates.push_back(assignment);
  };
  // Gives the operands' axes that the op cannot keep in place to other factors:
  // an all-to-all moves far less than an all-gather.
  auto addWithSpareAxes = [&](Assignment assignment) {
    for (const Sharding &sharding : shardings.take_front(op->getNumOperands()))
      for (Axis axis : getUsedAxes(sharding))
        for (unsigned factor : isParallel.set_bits()) {
          int64_t count = rule.mesh.countShards(assignment[factor]) *
                          rule.mesh.countShards(axis);
          if (rule.factors[factor].size % count == 0 &&
              rule.canAdd(assignment, factor, axis))
            assignment[factor].push_back(axis);
        }
    add(assignment);
  };
  auto addOrder = [&](ArrayRef<unsigned> tensors, bool onlyParallel) {
    SmallVector<Assignment> prefixes;
    Assignment assignment = rule.getInitialAssignment();
    for (unsigned tensor : tensors) {
      rule.extend(assignment, tensor, shardings[tensor], [&](unsigned factor) {
        return !onlyParallel || isParallel[factor];
      });
      prefixes.push_back(assignment);
    }
    llvm::for_each(llvm::reverse(prefixes), add);
    addWithSpareAxes(assignment);
  };

  // Results come first, since the first of equally cheap candidates wins.
  SmallVector<unsigned> order;
  for (unsigned tensor : llvm::reverse(llvm::seq<unsigned>(shardings.size())))
    if (!getUsedAxes(shardings[tensor]).empty())
      order.push_back(tensor);
  auto permuted = MutableArrayRef(order).take_front(kMaxPermutedTensors);
  do {
    addOrder(order, /*onlyParallel=*/false);
    addOrder(order, /*onlyParallel=*/true);
  } while (std::ranges::prev_permutation(permuted).found);
  add(rule.getInitialAssignment());
  return candidates;
}

/// The bytes to combine a result's partial values, and reshard it to `wanted`.
int64_t getResultBytes(const Rule &rule, const Assignment &assignment,
                       unsigned tensor, const Sharding &wanted) {
  Value result = rule.values[tensor];
  Sharding made = rule.project(assignment, tensor);
  RankedTensorType type = typeOf(result);
  int64_t bytes =
      ReshardPlan::find(rule.mesh, type, made, wanted, rule.cuts[tensor])
          .linkBytes;
  if (rule.getReducedAxes(assignment).empty())
    return bytes;
  if (isa<stablehlo::DotGeneralOp, stablehlo::ConvolutionOp>(
          result.getDefiningOp()) &&
      isNarrowFloat(result))
    type = type.clone(Float32Type::get(result.getContext()));
  return bytes + getShardBytes(rule.mesh, type, made);
}

/// The bytes of the halo exchanges, or infinity if one takes too many rounds.
double getHaloBytes(const Rule &rule, const Assignment &assignment) {
  double bytes = 0;
  for (const Stencil &stencil : rule.stencils) {
    if (assignment[rule.getFactor(stencil)].empty())
      continue;
    std::optional<Halo> halo = Halo::find(rule, assignment, stencil);
    if (!halo)
      return HUGE_VAL;
    int64_t rowBytes =
        getShardBytes(rule.mesh, typeOf(rule.values[stencil.operand]),
                      rule.project(assignment, stencil.operand)) /
        (halo->shardSize / stencil.dilation);
    for (const Halo::Round &round : halo->rounds)
      bytes += rowBytes * Halo::getLongest(round);
  }
  return bytes;
}

} // namespace

Assignment chooseAssignment(
    Operation *op, const Rule &rule, ArrayRef<Sharding> shardings,
    const Machine &machine,
    function_ref<int64_t(unsigned, const Sharding &)> getReshardBytes) {
  auto getSeconds = [&](const Assignment &assignment) {
    // Each iteration of the op's loops on one device counts as a multiply-add.
    Cost cost{.operations = 2, .linkBytes = getHaloBytes(rule, assignment)};
    for (auto [factor, axes] : llvm::zip_equal(rule.factors, assignment))
      cost.operations *= rule.mesh.getShardSize(factor.size, axes);
    for (auto [tensor, sharding] : llvm::enumerate(shardings))
      cost.linkBytes +=
          tensor < op->getNumOperands()
              ? getReshardBytes(tensor, rule.project(assignment, tensor))
              : getResultBytes(rule, assignment, tensor, sharding);
    return cost.getSeconds(machine);
  };
  return chooseCheapest(machine, listCandidates(op, rule, shardings),
                        getSeconds);
}

} // namespace weir::spmd
