//===- Propagation.cpp - From a few shardings to one for every value ------===//
// Each op gives its tensors the axes that its other tensors have, forward and
// backward. A sharding only gains axes, at the minor end of its open
// dimensions, so this reaches a fixed point. In a conflict the first axis
// stays, and partitioning reshards.

#include "compiler/Spmd/Propagation.h"

#include "compiler/Analysis/OpKinds.h"
#include "compiler/Analysis/Values.h"

namespace weir::spmd {
using namespace stablehlo;

ConstrainOp getOnlyConstraint(Value value) {
  return value.hasOneUse() ? dyn_cast<ConstrainOp>(*value.user_begin())
                           : nullptr;
}

Propagation::Propagation(func::FuncOp function, const Mesh &mesh,
                         const CutAnalysis &cuts)
    : mesh(mesh), cuts(cuts) {
  addOps(function.front());
  for (BlockArgument argument : function.getArguments())
    if (OpOperand *result = getDonatedResult(argument);
        result && shapeOf(result->get()) == shapeOf(argument))
      links.push_back({Rule::elementwise({argument, result->get()}, mesh)});

  for (bool onlyPassThrough : {true, false}) {
    auto sweep = [&](auto &&range) {
      bool changed = false;
      for (const Link &link : range)
        if (link.isPassThrough || !onlyPassThrough)
          changed |= apply(link.rule);
      return changed;
    };
    for (bool changed = true; changed;) {
      changed = sweep(links);
      changed |= sweep(llvm::reverse(links));
    }
  }
}

Sharding Propagation::get(Value value) const {
  auto found = states.find(getLoopResult(value));
  return found == states.end() ? Sharding(rankOf(value))
                               : found->second.sharding;
}

Propagation::State &Propagation::getState(Value value) {
  auto [entry, isNew] = states.try_emplace(getLoopResult(value));
  if (isNew) {
    entry->second.sharding.resize(rankOf(value));
    entry->second.isOpen.assign(rankOf(value),
                                !isGenerated(value) &&
                                    !value.getDefiningOp<ConstantOp>());
  }
  return entry->second;
}

void Propagation::seed(Value value, TilingAttr tiling) {
  State &state = getState(value);
  state.sharding = mesh.getSharding(tiling);
  for (int64_t dim : llvm::seq(rankOf(value)))
    state.isOpen[dim] =
        llvm::is_contained(tiling.getOpen(), dim) && mesh.expresses(tiling);
}

void Propagation::addControlFlow(Operation *op) {
  for (Region &region : op->getRegions())
    addOps(region.front());
  for (OpResult result : op->getResults())
    links.push_back({Rule::ofControlFlow(result, mesh)});
}

void Propagation::addOps(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (weir::isControlFlow(&op)) {
      addControlFlow(&op);
      continue;
    }
    Value result = op.getResult(0);
    if (auto constraint = dyn_cast<ConstrainOp>(op)) {
      seed(result, constraint.getTiling());
      Value source = constraint.getSource();
      Operation *owner = source.getDefiningOp();
      if (getOnlyConstraint(source) &&
          (owner ? isa<WeightOp>(owner) : getLoopResult(source) == source))
        seed(source, constraint.getTiling());
    }
    auto constant = dyn_cast<ConstantOp>(op);
    if (rankOf(result) > 0 &&
        (constant ? isa<SplatElementsAttr>(constant.getValue())
                  : isElementwise(&op) ||
                        isa<IotaOp, BroadcastInDimOp, MaskOp>(op)) &&
        llvm::all_of(op.getOperands(), [&](Value operand) {
          return rankOf(operand) == 0 || isGenerated(operand);
        })) {
      generated.insert(result);
      continue;
    }
    bool isPassThrough =
        isElementwise(&op) || isa<ConstrainOp, ReshapeOp, TransposeOp, EnterOp,
                                  LeaveOp, MaskOp, RegroupOp>(op);
    if (Rule rule = cuts.getRule(&op); !rule.factors.empty())
      links.push_back({std::move(rule), isPassThrough});
  }
}

bool Propagation::apply(const Rule &rule) {
  // The largest tensor costs most to reshard, so its axes go first.
  auto order = llvm::to_vector(llvm::seq<unsigned>(rule.values.size()));
  std::ranges::sort(order, {}, [&](unsigned tensor) {
    Value source = lookThrough<BroadcastInDimOp>(rule.values[tensor]);
    return std::pair(-countElements(source), tensor);
  });
  // An axis on a reduced factor costs an all-reduce, so those factors go last.
  Assignment assignment = rule.getInitialAssignment();
  for (bool reduced : {false, true})
    for (unsigned tensor : order)
      rule.extend(
          assignment, tensor, getState(rule.values[tensor]).sharding,
          [&](unsigned i) { return rule.factors[i].isReduced == reduced; });
  bool changed = false;
  for (auto [tensor, value] : llvm::enumerate(rule.values)) {
    // Shards of a fixed size would not line up with those of a varying one.
    Sharding wanted = rule.project(assignment, tensor);
    for (auto [dim, cut] : llvm::enumerate(rule.cuts[tensor]))
      if (cut.varies() && cuts.isFixed(value, dim))
        wanted[dim].clear();
    changed |= addAxes(value, wanted);
  }
  return changed;
}

bool Propagation::addAxes(Value value, const Sharding &wanted) {
  State &state = getState(value);
  bool changed = false;
  for (auto [axes, more, isOpen, size] :
       llvm::zip_equal(state.sharding, wanted, state.isOpen, shapeOf(value))) {
    if (!isOpen || !isPrefix(axes, more))
      continue;
    for (Axis axis : llvm::drop_begin(more, axes.size())) {
      if (usesAxis(state.sharding, axis) ||
          mesh.countShards(axes) * mesh.countShards(axis) > size)
        break;
      axes.push_back(axis);
      changed = true;
    }
  }
  return changed;
}

} // namespace weir::spmd
