//===- Propagate.cpp - From a few shardings to one for every value --------===//
// Each op offers its tensors the axes that the others have. A sharding only
// ever gains axes, at the minor end of its open dimensions, so this comes to
// rest. Where offers conflict, the first one stands, and partitioning reshards.

#include "compiler/Spmd/Propagate.h"

#include "compiler/Dialects/Stablehlo/ControlFlow.h"

namespace weir::spmd {
using namespace stablehlo;

ConstrainOp getOnlyConstraint(Value value) {
  return value.hasOneUse() ? dyn_cast<ConstrainOp>(*value.user_begin())
                           : nullptr;
}

/// A loop's result stands for its arguments at the same position.
static Value getKey(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *owner = argument ? argument.getOwner()->getParentOp() : nullptr;
  return owner && isLoop(owner) ? owner->getResult(argument.getArgNumber())
                                : value;
}

Propagation::Propagation(func::FuncOp function, const Mesh &mesh) : mesh(mesh) {
  addOps(function.front());
  for (BlockArgument argument : function.getArguments()) {
    auto donated = function.getArgAttrOfType<IntegerAttr>(
        argument.getArgNumber(), kDonatedAttr);
    Value result = donated
                       ? function.front().back().getOperand(donated.getInt())
                       : nullptr;
    if (result && shapeOf(result) == shapeOf(argument))
      tie({argument, result});
  }

  for (bool onlyPassThrough : {true, false}) {
    auto sweep = [&](auto &&range) {
      bool changed = false;
      for (const Link &link : range)
        if (link.passesThrough || !onlyPassThrough)
          changed |= apply(link);
      return changed;
    };
    for (bool changed = true; changed;) {
      changed = sweep(links);
      changed |= sweep(llvm::reverse(links));
    }
  }
}

Sharding Propagation::get(Value value) const {
  auto found = states.find(getKey(value));
  return found == states.end() ? Sharding(rankOf(value))
                               : found->second.sharding;
}

Propagation::State &Propagation::getState(Value value) {
  auto [entry, isNew] = states.try_emplace(getKey(value));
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

void Propagation::tie(ArrayRef<Value> values) {
  links.push_back({Rule::alike(values), SmallVector<Value, 3>(values), true});
}

void Propagation::addControlFlow(Operation *op) {
  for (Region &region : op->getRegions())
    addOps(region.front());
  for (OpResult result : op->getResults()) {
    unsigned index = result.getResultNumber();
    SmallVector<Value> values = {result};
    if (isLoop(op))
      values.append({op->getOperand(index), getYield(op)->getOperand(index)});
    else
      for (Region &branch : op->getRegions())
        values.push_back(branch.front().back().getOperand(index));
    tie(values);
  }
}

void Propagation::addOps(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (weir::isControlFlow(&op)) {
      addControlFlow(&op);
      continue;
    }
    Value result = op.getResult(0);
    bool isElementwise = op.hasTrait<OpTrait::Elementwise>();
    if (auto constraint = dyn_cast<ConstrainOp>(op)) {
      seed(result, constraint.getTiling());
      Value source = constraint.getSource();
      Operation *owner = source.getDefiningOp();
      if (getOnlyConstraint(source) &&
          (owner ? isa<WeightOp>(owner) : getKey(source) == source))
        seed(source, constraint.getTiling());
    }
    auto constant = dyn_cast<ConstantOp>(op);
    if (rankOf(result) > 0 &&
        (constant ? isa<SplatElementsAttr>(constant.getValue())
                  : isElementwise || isa<IotaOp, BroadcastInDimOp>(op)) &&
        llvm::all_of(op.getOperands(), [&](Value operand) {
          return rankOf(operand) == 0 || isGenerated(operand);
        })) {
      generated.insert(result);
      continue;
    }
    Link link{
        Rule::of(&op, mesh), op.getOperands(),
        isElementwise ||
            isa<ConstrainOp, ReshapeOp, TransposeOp, EnterOp, LeaveOp>(op)};
    llvm::append_range(link.values, op.getResults());
    if (!link.rule.factors.empty())
      links.push_back(std::move(link));
  }
}

/// How much it would cost to move `value`.
static int64_t getWeight(Value value) {
  while (auto broadcast = value.getDefiningOp<BroadcastInDimOp>())
    value = broadcast.getOperand();
  return typeOf(value).getNumElements();
}

bool Propagation::apply(const Link &link) {
  auto order = llvm::to_vector(llvm::seq<unsigned>(link.values.size()));
  llvm::sort(order, [&](unsigned a, unsigned b) {
    return std::pair(getWeight(link.values[b]), a) <
           std::pair(getWeight(link.values[a]), b);
  });
  // An axis does more good in a result than in a dimension that is summed.
  Assignment assignment = link.rule.start();
  for (bool reduced : {false, true})
    for (unsigned tensor : order)
      link.rule.extend(assignment, tensor,
                       getState(link.values[tensor]).sharding, mesh,
                       [&](unsigned factor) {
                         return link.rule.factors[factor].isReduced == reduced;
                       });
  bool changed = false;
  for (auto [tensor, value] : llvm::enumerate(link.values))
    changed |= widen(value, link.rule.project(assignment, tensor));
  return changed;
}

bool Propagation::widen(Value value, const Sharding &wanted) {
  State &state = getState(value);
  bool changed = false;
  for (auto [axes, more, isOpen, size] :
       llvm::zip_equal(state.sharding, wanted, state.isOpen, shapeOf(value))) {
    if (!isOpen || !isPrefix(axes, more))
      continue;
    for (Axis axis : llvm::drop_begin(more, axes.size())) {
      if (llvm::is_contained(getUsedAxes(state.sharding), axis) ||
          mesh.countTiles(axes) * mesh.countTiles(axis) > size)
        break;
      axes.push_back(axis);
      changed = true;
    }
  }
  return changed;
}

} // namespace weir::spmd
